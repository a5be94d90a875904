"""Means and their precision when rows are weighted, or share a person."""

from dataclasses import dataclass

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.rates import divide

# An estimated variance gives 5% wrong passes only in the limit, and a little more before it.
VARIANCE_MARGIN = 1.1


@dataclass(frozen=True)
class Means:
    mean: Array
    variance: Array  # of the mean
    units: Array  # independent people, by Kish's formula
    rows: Array  # rows, by Kish's formula: the most that they can be worth


def group_means(
    values: Array, codes: Array, groups: int, weights: Array | None = None, clusters: Array | None = None
) -> Means:
    """Return each group's weighted mean, its variance and its effective sample size.

    The variance is the linearised (sandwich) one, over clusters where there are any. A large cluster draws
    the mean to itself and so hides its own residual, which the jackknife puts right.
    """
    weights = np.ones(len(values)) if weights is None else weights
    total = np.bincount(codes, weights, groups)
    mean = divide(np.bincount(codes, weights * values, groups), total)
    residuals = weights * (values - mean[codes])
    rows = divide(total**2, np.bincount(codes, weights**2, groups))
    if clusters is not None:
        _, codes, (residuals, weights) = unit_sums(clusters, codes, groups, residuals, weights)
    units = divide(total**2, np.bincount(codes, weights**2, groups))
    variance = divide(np.bincount(codes, residuals**2, groups), total**2) * divide(units, units - 1)
    if clusters is not None:
        moves = divide(residuals, total[codes] - weights)
        variance = np.maximum(variance, np.bincount(codes, moves**2, groups) * (1 - 1 / units))
    return Means(mean, VARIANCE_MARGIN * variance, units, rows)


def unit_sums(clusters: Array, codes: Array, size: int, *columns: Array) -> tuple[Array, Array, list[Array]]:
    """Return each combination of cluster and code that occurs, and each column's sum in it."""
    pairs, unit = np.unique(clusters.astype(np.int64) * size + codes, return_inverse=True)
    return pairs // size, pairs % size, [np.bincount(unit, column, len(pairs)) for column in columns]


def student(z: float, units: Array) -> Array:
    """Student's quantile with the tail of the normal quantile z."""
    from scipy.special import ndtr, stdtrit

    return stdtrit(np.maximum(units - 1, 0.5), ndtr(z))


def effective_trials(means: Means) -> Array:
    """How many independent, equal rows would give a proportion this precision (Korn and Graubard 1998).

    That can be fewer than Kish's formula says, where heavy weights or large clusters go with one outcome.
    """
    matched = divide(means.mean * (1 - means.mean), means.variance) * (1.96 / student(1.96, means.units)) ** 2
    # Rounding leaves a trace of variance where there is none.
    measurable = means.variance > 1e-24
    return np.nan_to_num(np.where(measurable, np.minimum(matched, means.rows), means.units))
