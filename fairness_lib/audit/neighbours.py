"""Finds each person's nearest twins, for the individual metric."""

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.rates import divide
from fairness_lib.errors import needing

MOST_POINTS = 20_000
MOST_LEVELS = 30
NOT_SAMPLED = -1


@needing("comparing each person with their twins")
def nearest_neighbours(features: pd.DataFrame) -> Array:
    """Find each row's twins: the rows with the same features or, failing those, the nearest.

    Returns two columns: each row's point, which equal rows share, and the point at which its twins are.
    In large data the nearest point is sought in a sample. Numbers count in standard deviations, and
    another category counts as one.
    """
    from sklearn.neighbors import NearestNeighbors

    if len(features) < 2 or not features.shape[1]:
        return np.column_stack([np.arange(len(features)), np.full(len(features), NOT_SAMPLED)])
    # Points are numbered by their hash, so neither the sample nor a tie depends on the order of rows.
    content = pd.util.hash_pandas_object(features, index=False).to_numpy()
    _, first, point, sizes = np.unique(content, return_index=True, return_inverse=True, return_counts=True)
    nearest, sample = np.full(len(sizes), NOT_SAMPLED), first[:MOST_POINTS]
    if (sizes[:MOST_POINTS] == 1).any():
        places = np.column_stack([_coordinates(column.iloc[sample]) for _, column in features.items()])
        search = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(places)
        nearest[: len(sample)] = search.kneighbors(return_distance=False)[:, 0]
    return np.column_stack([point, np.where(sizes[point] > 1, point, nearest[point])])


def unlike_twins(neighbours: Array, decisions: Array) -> tuple[Array, Array]:
    """The share of each row's twins that got the other decision, or NaN; and the rows that it stands for."""
    point, twins = neighbours.T
    shared, measured = point == twins, twins != NOT_SAMPLED
    sizes, selected = np.bincount(point)[twins], np.bincount(point, decisions)[twins]
    unlike = divide(np.where(decisions, sizes - selected, selected), sizes - shared)
    sampled = max(int((measured & ~shared).sum()), 1) / max(int((~shared).sum()), 1)
    return np.where(measured, unlike, np.nan), np.where(shared, 1, 1 / sampled)


def dependence(neighbours: Array) -> float:
    """Return how many rows are worth one independent row.

    A decision counts for its own row, and again for all whose twin it is.
    """
    point, twins = neighbours[neighbours[:, 1] != NOT_SAMPLED].T
    if not len(point):
        return 1.0
    load = np.bincount(twins, minlength=point.max() + 1)[point] / np.bincount(point)[point]
    return max(float(np.mean((1 + load) ** 2)) / 2, 3.0)


def _coordinates(column: pd.Series) -> Array:
    if pd.api.types.is_numeric_dtype(column):
        values = column.astype(float).replace([np.inf, -np.inf], np.nan)
        return ((values - values.mean()) / (values.std() or 1)).fillna(0).to_numpy()
    codes, _ = pd.factorize(column, use_na_sentinel=False)
    common = np.argsort(-np.bincount(codes), kind="stable")[:MOST_LEVELS]
    return (codes[:, None] == common[None, :]) / np.sqrt(2)
