"""Means and their precision when rows are weighted, or share a person."""

from dataclasses import dataclass, replace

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
    values: Array,
    codes: Array,
    groups: int,
    weights: Array | None = None,
    clusters: Array | None = None,
    repeats: Array | int = 1,
    copies: Array | None = None,
) -> Means:
    """Return each group's weighted mean, its variance and its effective sample size.

    The variance is the linearised (sandwich) one, over clusters where there are any. A large cluster draws
    the mean to itself and so hides its own residual, which the jackknife puts right.
    `repeats` and `copies` are as in `AuditRows`.
    """
    weights = (np.ones(len(values)) if weights is None else weights) * repeats
    total = np.bincount(codes, weights, groups)
    mean = divide(np.bincount(codes, weights * values, groups), total)
    residuals, alike = weights * (values - mean[codes]), repeats
    rows = divide(total**2, np.bincount(codes, weights**2 / alike, groups))
    if clusters is not None:
        own, codes, (residuals, weights) = unit_sums(clusters, codes, groups, residuals, weights)
        alike = 1 if copies is None else copies[own]
    units = divide(total**2, np.bincount(codes, weights**2 / alike, groups))
    variance = divide(np.bincount(codes, residuals**2 / alike, groups), total**2) * divide(units, units - 1)
    if clusters is not None:
        moves = divide(residuals, total[codes] - weights / alike)
        variance = np.maximum(variance, np.bincount(codes, moves**2 / alike, groups) * (1 - 1 / units))
    return Means(mean, VARIANCE_MARGIN * variance, units, rows)


def sums_by(keys: Array, *columns: Array | None) -> tuple[Array, list[Array]]:
    """Return the keys that occur, in order, and each column's sum under each. None counts the rows."""
    if keys.max(initial=0) > 4 * len(keys):
        found, keys = np.unique(keys, return_inverse=True)
        return found, [np.bincount(keys, column) for column in columns]
    # Counting is several times as fast as sorting.
    found = np.flatnonzero((rows := np.bincount(keys)) > 0)
    return found, [(rows if column is None else np.bincount(keys, column))[found] for column in columns]


def unit_sums(
    clusters: Array, codes: Array, size: int, *columns: Array | None
) -> tuple[Array, Array, list[Array]]:
    """Return each combination of cluster and code that occurs, and each column's sum in it."""
    pairs, sums = sums_by(np.int64(size) * clusters + codes, *columns)
    return (own := pairs // size), pairs - own * size, sums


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


@dataclass(frozen=True)
class Covariance:
    """The covariance of groups' figures, and the number of independent units in each group."""

    matrix: Array
    units: Array
    # Each figure's variance if rows were independent. Without it, no interval is ever made narrower.
    independent: Array | None = None

    def scaled(self, slopes: Array) -> "Covariance":
        """Return the covariance of functions of the figures that have these slopes."""
        independent = None if self.independent is None else self.independent * slopes**2
        return replace(self, matrix=self.matrix * np.outer(slopes, slopes), independent=independent)

    def stretch(self, z: float, reach: Array, slope: Array | float = 1.0) -> Array:
        """Return the factor for `reach`, the distance to a bound on slope × figure i − figure j.

        The result is never under Student's bound over the units, nor under that for independent rows.
        """
        measured = np.diag(self.matrix)
        least = measured if self.independent is None else self.independent

        def added(variances: Array) -> Array:
            return slope**2 * variances[:, None] + variances[None, :]

        with np.errstate(invalid="ignore"):
            apart, shared = added(np.fmax(measured, least)), 2 * slope * self.matrix
            factor = np.sqrt(divide(np.maximum(apart - shared, added(least)), apart))
            spread = np.sqrt(VARIANCE_MARGIN * np.maximum(added(measured) - shared, 0))
            direct = divide(student(z, np.minimum.outer(self.units, self.units)) * spread, reach)
        return np.fmax(np.nan_to_num(factor, nan=1), direct)


def covariance_of(
    totals: Array,
    weights: Array,
    clusters: Array,
    codes: Array,
    groups: int,
    mix: Array | None = None,
    copies: Array | None = None,
) -> Covariance:
    """Return the jackknife covariance of groups' means, from rows' weighted values and weights.

    With `mix`, a figure is the mean of a group's strata at those shares, and `codes` index [stratum, group].
    """
    shares = np.ones(groups) if mix is None else mix.ravel()
    mass = np.bincount(codes, weights, len(shares))
    residuals = totals - weights * divide(np.bincount(codes, totals, len(shares)), mass)[codes]
    clusters, codes, (residuals, weights) = unit_sums(clusters, codes, len(shares), residuals, weights)
    alike = 1 if copies is None else copies[clusters]
    residuals, weights, slopes = residuals / alike, weights / alike, shares[codes] * np.sqrt(alike)
    # How far the figure moves when the unit is left out.
    moves = np.nan_to_num(divide(residuals, (mass[codes] - weights) * (weights < mass[codes] * (1 - 1e-9))))
    parts = np.nan_to_num(divide(weights, mass[codes]))
    matrix, sizes = (_products(each * slopes, clusters, codes % groups, groups) for each in (moves, parts))
    units = np.nan_to_num(divide(np.ones(groups), np.diag(sizes)), nan=1)
    return Covariance(matrix, units).scaled(np.sqrt(np.maximum(1 - 1 / units, 0)))


def overlap(weights: Array, clusters: Array, codes: Array, groups: int) -> Array:
    """Return how far each two groups rest on the same units, from 0 to 1. It limits their correlation."""
    products = _products(weights, clusters, codes, groups)
    return np.nan_to_num(divide(products, np.sqrt(np.outer(np.diag(products), np.diag(products)))))


def _products(values: Array, clusters: Array, codes: Array, groups: int) -> Array:
    """Sum each unit's values by group, and return each two groups' products, summed over units."""
    from scipy.sparse import csr_array

    table = csr_array((values, (clusters, codes)), shape=(clusters.max(initial=0) + 1, groups))
    return (table.T @ table).toarray()
