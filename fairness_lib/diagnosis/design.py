"""The design matrix of the linear fits, and the algebra that they share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.features import Feature

MAX_INDICATORS = 400
# Columns have a variance of at most 1, so a direction with less than this is rounding error.
NEGLIGIBLE_VARIANCE = 1e-9


@dataclass(frozen=True)
class Design:
    """The features as columns of numbers. `owners` names the feature that each column comes from.

    Numbers are standardised, with the mean where missing; levels and missingness are 0/1 columns.
    """

    matrix: Array
    owners: tuple[str, ...]
    labels: tuple[str, ...]
    scales: Array
    features_with_pooled_levels: tuple[str, ...]

    def columns_of(self, features: Iterable[str]) -> Array:
        """Return a mask of the columns that come from these features."""
        wanted = set(features)
        return np.array([owner in wanted for owner in self.owners], dtype=bool)


def build_design(features: Sequence[Feature]) -> Design:
    """Build the design matrix, pooling the rarest levels to keep within `MAX_INDICATORS` columns."""
    kept = _levels_to_keep([len(feature.levels) for feature in features if feature.levels])
    columns = [(feature.name, *column) for feature in features for column in _columns(feature, kept)]
    owners, labels, scales, values = zip(*columns, strict=True)
    pooled = tuple(feature.name for feature in features if len(feature.levels or ()) > kept + 1)
    return Design(np.array(values, dtype=float).T.copy(), owners, labels, np.array(scales), pooled)


def covariance(matrix: Array) -> Array:
    mean = matrix.mean(axis=0)
    return matrix.T @ matrix / len(matrix) - np.outer(mean, mean)


def invert(covariances: Array) -> tuple[Array, int]:
    """Return the pseudo-inverse and the rank, so that collinear and constant columns can stay in a fit."""
    variances, directions = np.linalg.eigh(covariances)
    real = variances > NEGLIGIBLE_VARIANCE
    return (directions[:, real] / variances[real]) @ directions[:, real].T, int(real.sum())


def within_groups(matrix: Array, codes: Array) -> tuple[Array, Array]:
    """Return the mean of each group, by code, and the covariance around those means."""
    means = np.zeros((codes.max() + 1, matrix.shape[1]))
    for code in np.unique(codes):
        means[code] = matrix[codes == code].mean(axis=0)
    return means, (matrix.T @ matrix - (means.T * np.bincount(codes)) @ means) / len(matrix)


def _levels_to_keep(level_counts: list[int]) -> int:
    """Return the most levels that one feature may have columns for, within the limit on all together."""
    caps = np.arange(1, MAX_INDICATORS + 1)
    return max(1, int((np.minimum.outer(caps, level_counts).sum(axis=1) <= MAX_INDICATORS).sum()))


def _columns(feature: Feature, kept: int) -> list[tuple[str, float, Array]]:
    missing = np.isnan(feature.values)
    columns = [(f"{feature.name} is missing", 1.0, missing)] if missing.any() else []
    if feature.levels is not None:
        for code, level in enumerate(feature.levels[:kept]):
            columns.append((f"{feature.name} = {level}", 1.0, feature.values == code))
    elif not missing.all():
        centred = np.nan_to_num(feature.values - np.nanmean(feature.values))
        varies = np.nanmin(feature.values) < np.nanmax(feature.values)
        scale = float(centred.std()) if varies else 1.0
        columns.append((feature.name, scale, centred / scale * varies))
    return columns
