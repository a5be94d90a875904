"""An analysis of covariance: how groups' outcomes differ where some features are equal."""

from dataclasses import dataclass

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.design import invert, within_groups
from fairness_lib.diagnosis.sample import Attribute, Sample


@dataclass(frozen=True)
class EqualFactors:
    """The target less the factors' effect, and the variance that this adds to each gap between groups.

    `means` holds the factors' means, by group's code.
    """

    adjusted: Array
    variance: Array
    slopes: Array
    means: Array


def at_equal_factors(factors: Array, sample: Sample, attribute: Attribute) -> EqualFactors:
    """Take the effect of these columns out of the target.

    Slopes are fitted within groups, or the factors would take the credit for the group's own effect.
    """
    known = attribute.codes >= 0
    joint = np.column_stack([factors, sample.target - sample.target.mean()])
    means, within = within_groups(joint[known], attribute.codes[known])
    precision = invert(within[:-1, :-1])[0]
    slopes = precision @ within[:-1, -1]
    noise = (within[-1, -1] - slopes @ within[:-1, -1]) / known.sum()
    centres = means[attribute.comparable, :-1]
    products = centres @ precision @ centres.T
    distances = np.add.outer(np.diag(products), np.diag(products)) - 2 * products
    return EqualFactors(sample.target - factors @ slopes, noise * distances, slopes, means[:, :-1])
