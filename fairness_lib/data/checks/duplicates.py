"""Tells copied rows, as from oversampling or a bad join, from people who happen to be alike."""

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.splits import mix

MAX_COPIED_SHARE = 0.05
# People who are only alike differ in their labels more often than this share of what strangers do.
ALIKE_DISAGREEMENT = 0.05


def copied_share(dataset: Dataset) -> float:
    """The share of rows that repeat another person's, beyond what shuffled columns give."""
    labels = dataset.targets["label"]
    columns = [column for table in (dataset.features, dataset.groups) for _, column in table.items()]
    inputs = _keys(columns)
    whole = mix(inputs, _keys([labels]))
    rows: Array | slice = slice(None)
    if "person" in dataset.context:
        rows = ~pd.Index(mix(whole, dataset.context["person"].to_numpy())).duplicated()
    copies = _repeats(whole[rows])
    strangers_differ = 1 - (labels.value_counts(normalize=True) ** 2).sum()
    if not copies or _repeats(inputs[rows]) - copies > ALIKE_DISAGREEMENT * strangers_differ * copies:
        return 0.0
    by_chance = _repeats(_keys([*columns, labels], rows, np.random.default_rng(0)))
    return max(copies - by_chance, 0) / len(dataset)


def _keys(
    columns: list[pd.Series], rows: Array | slice = slice(None), shuffler: np.random.Generator | None = None
) -> Array:
    keys = np.zeros(1, np.uint64)
    for column in columns:
        hashes = pd.util.hash_pandas_object(column, index=False).to_numpy()[rows]
        # Sorted first, so that the order of the rows changes nothing.
        keys = mix(keys, hashes if shuffler is None else shuffler.permutation(np.sort(hashes)))
    return keys


def _repeats(keys: Array) -> int:
    return len(keys) - len(pd.unique(keys))
