"""Finds a kind of people that is clearly rarer among some rows than it should be."""

import numpy as np

from fairness_lib.audit.intervals import wilson, z_of

SURE = 0.999
# Shares wander from one extract to the next, so a third of the kind, and 1% of everyone, must be missing.
KEPT, NEGLIGIBLE = 2 / 3, 0.01


def falls_short(found: float, rows: float, expected: float, kept: float = KEPT) -> bool:
    """Return whether `found` of `rows` is clearly under the `expected` share, as if over 1 − `kept` had left.

    Odds are compared, since the others' number stays the same when people of one kind go missing.
    """
    if not rows or expected - (share := found / rows) < NEGLIGIBLE:
        return False
    high = wilson(np.array(share), np.array(rows), z_of(SURE))[1]
    return bool(high < expected and share * (1 - expected) < kept * expected * (1 - share))
