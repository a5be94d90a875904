"""The tests that auditors of hiring and lending cite, for one group against a reference."""

import math

import numpy as np

from fairness_lib.records.audit import SignificanceTests


def against_reference(
    selected: int, size: int, reference_selected: int, reference_size: int
) -> SignificanceTests:
    """Return Fisher's exact test, the z test and the shortfall of one group against another."""
    pooled = (selected + reference_selected) / (size + reference_size)
    difference = selected / size - reference_selected / reference_size
    error = math.sqrt(pooled * (1 - pooled) * (1 / size + 1 / reference_size))
    z = difference / error if error else None
    return {
        "fisher_p": fisher_exact(selected, size, reference_selected, reference_size),
        "z": z,
        "z_p": None if z is None else math.erfc(abs(z) / math.sqrt(2)),
        # People short of the two groups' common rate, and of the reference group's rate.
        "shortfall": max(size * pooled - selected, 0.0),
        "shortfall_to_reference": max(-difference * size, 0.0),
    }


def fisher_exact(selected: int, size: int, other_selected: int, other_size: int) -> float:
    """Return the two-sided p-value of Fisher's exact test.

    It is written out because scipy's takes longer than the rest of a large audit.
    """
    total = selected + other_selected
    centre = size * total // (size + other_size)
    # Past 40 standard deviations the terms are below the smallest float.
    span = 40 + int(20 * math.sqrt(min(size, other_size)))
    first, last = max(0, total - other_size, centre - span), min(size, total, centre + span)
    if not first <= selected <= last:
        return 0.0
    k = np.arange(first, last, dtype=float)
    steps = np.log((size - k) * (total - k) / ((k + 1) * (other_size - total + k + 1)))
    logs = np.concatenate([[0.0], np.cumsum(steps)])
    chances = np.exp(logs - logs.max())
    return min(float(chances[logs <= logs[selected - first] + 1e-7].sum() / chances.sum()), 1.0)
