"""Finds each person's nearest twin, for the individual metric."""

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array

MOST_ROWS = 20_000
MOST_LEVELS = 30


def nearest_neighbours(features: pd.DataFrame, tiebreak: Array | None = None) -> Array:
    """Each row's nearest other row, or -1 where large data was sampled.

    Numbers count in standard deviations, and another category counts as one.
    """
    from sklearn.neighbors import NearestNeighbors

    neighbours = np.full(len(features), -1)
    if len(features) < 2 or not features.shape[1]:
        return neighbours
    # Ordered by content, so that neither the sample nor a tie depends on the order of the file.
    content = pd.util.hash_pandas_object(features, index=False).to_numpy()
    order = np.argsort(content) if tiebreak is None else np.lexsort((tiebreak, content))
    repeat = np.arange(len(order)) - np.searchsorted(content[order], content[order])
    # Equal rows are then shuffled: sorted by their decision, they would look more alike than they are.
    sample = order[np.argsort(pd.util.hash_array(content[order] + repeat.astype(np.uint64)))[:MOST_ROWS]]
    points = np.column_stack([_coordinates(features[column].iloc[sample]) for column in features])
    found = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(points).kneighbors(return_distance=False)
    neighbours[sample] = sample[found[:, 0]]
    return neighbours


def _coordinates(column: pd.Series) -> Array:
    if pd.api.types.is_numeric_dtype(column):
        values = column.astype(float)
        return ((values - values.mean()) / (values.std() or 1)).fillna(0).to_numpy()
    codes, _ = pd.factorize(column, use_na_sentinel=False)
    common = np.argsort(-np.bincount(codes), kind="stable")[:MOST_LEVELS]
    return (codes[:, None] == common[None, :]) / np.sqrt(2)
