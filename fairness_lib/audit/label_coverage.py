"""Finds labels that are known more often after one decision than after the other."""

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.intervals import wilson, z_of
from fairness_lib.audit.rates import FN, FP, REFUSED_UNLABELLED, SELECTED_UNLABELLED, TN, TP, divide

# Labels are one-sided when one decision has under this share of the other's coverage.
EVEN_COVERAGE = 0.9
FALSE_ALARMS = 0.01
ONE_SIDED = "Labels are known more often after one decision than after the other, which distorts error rates."


def one_sided(counts: Array) -> bool:
    """Return whether labels are one-sided, for everyone or in any group. Counts are indexed [group, cell].

    A lender learns who repays only among those it lent to; every true positive rate is then 1.
    """
    return _uneven(counts.sum(0, keepdims=True)) or _uneven(counts)


def _uneven(cells: Array) -> bool:
    labelled = cells[:, [TN, FP]] + cells[:, [FN, TP]]
    rows = labelled + cells[:, [REFUSED_UNLABELLED, SELECTED_UNLABELLED]]
    coverage = divide(labelled, rows)
    order = coverage.argsort(1)
    coverage, rows = (np.take_along_axis(table, order, 1) for table in (coverage, rows))
    low, high = wilson(coverage, rows, -z_of(FALSE_ALARMS / 2 / len(cells)))
    fewer, more = coverage.T
    clear = more - fewer > np.hypot(more - low[:, 1], high[:, 0] - fewer)
    none_on_one_side = len(cells) == 1 and fewer[0] == 0 < more[0]
    return bool(none_on_one_side or (clear & (fewer < EVEN_COVERAGE * more)).any())
