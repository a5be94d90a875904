"""The test that findings share: a difference between groups must be both significant and large."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.sample import Attribute

SIGNIFICANCE = 0.005
# In standard deviations of the target: 5 points for a label that half of all people have.
LEAST_EFFECT = 0.1


@dataclass(frozen=True)
class Gap:
    """Group codes, the difference of their means, and its p-value corrected for the comparisons made."""

    high: int
    low: int
    size: float
    p_value: float


def clearest_gap(
    values: Array, attribute: Attribute, *, least: float, tries: int = 1, extra_variance: Array | float = 0.0
) -> Gap | None:
    """Return the pair of groups surest to differ most, of those that differ significantly and by `least`.

    `tries` counts the other places where the caller looks. `extra_variance` is by pair of comparable groups.
    """
    groups = attribute.comparable
    if len(groups) == 0 or np.ptp(values) == 0:
        return None
    centred = values - values.mean()
    means = attribute.means(centred)[groups]
    own = attribute.means(centred**2)[groups] - means**2
    # A small group whose rows happen to agree is not thereby certain.
    noise = np.maximum(own, np.average(own, weights=attribute.sizes[groups])) / attribute.sizes[groups]
    error = np.sqrt(np.maximum(np.add.outer(noise, noise) + extra_variance, 1e-12 * values.var()))
    sizes = np.subtract.outer(means, means)
    comparisons = tries * len(groups) * (len(groups) - 1)
    at_least = np.where(sizes >= least, sizes + ndtri(SIGNIFICANCE / comparisons) * error, 0)
    high, low = np.unravel_index(np.argmax(at_least), sizes.shape)
    if at_least[high, low] <= 0:
        return None
    p_value = comparisons * ndtr(-sizes[high, low] / error[high, low])
    return Gap(int(groups[high]), int(groups[low]), float(sizes[high, low]), float(p_value))
