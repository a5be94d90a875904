"""Gives each row a key, and from it a side and a fold that it keeps as the data grows."""

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError, listing
from fairness_lib.tables.values import distinct, is_among, is_numeric, spread
from fairness_lib.text import match_key

FOLDS = 5
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def mix(keys: Array, more: Array | int) -> Array:
    """Return new hashes that depend on both the keys and `more`."""
    return pd.util.hash_array(keys * _MULTIPLIER + np.asarray(more).astype(np.uint64))


def uniform(keys: Array, purpose: int) -> Array:
    """A number from 0 to 1 for each key; another purpose gives an independent one."""
    return (mix(keys, purpose) >> np.uint64(11)) / 2.0**53


def hash_numbers(values: Array) -> Array:
    return pd.util.hash_array(np.where(np.isnan(values), np.inf, values.astype(float) + 0.0))


def id_keys(column: pd.Series) -> Array:
    """Return a key for each row, hashed from its id without regard to case."""
    codes, values = distinct(column)
    if (codes < 0).any():
        raise InputError(
            f"column {column.name!r} is an id, and row {column.index[codes.argmin()] + 1:,} has none."
        )
    return pd.util.hash_array(values.astype("str").str.lower().to_numpy(object), categorize=False)[codes]


def content_keys(features: pd.DataFrame) -> Array:
    """Return a key for each row, hashed from its features and the number of equal rows before it."""
    keys = np.zeros(len(features), np.uint64)
    for name in sorted(features, key=match_key):
        if is_numeric(column := features[name]):
            keys = mix(keys, hash_numbers(column.to_numpy()))
        else:
            codes, values = distinct(column)
            keys = mix(
                keys, spread(pd.util.hash_array(np.array(list(map(match_key, values)), object)), codes, 0)
            )
    copies, repeated = np.zeros(len(keys), np.int64), pd.Series(keys).duplicated().to_numpy()
    copies[repeated] = pd.Series(keys[repeated]).groupby(keys[repeated], sort=False).cumcount() + 1
    return mix(keys, copies)


def folds_of(keys: Array) -> Array:
    return (uniform(keys, 2) * FOLDS).astype(np.int8)


def by_hash(keys: Array, share: float) -> Array:
    return uniform(keys, 1) < share


def by_column(column: pd.Series, keys: Array) -> Array:
    """Return a mask of the rows that a column of "train" and "test" marks for testing."""
    test = is_among(column, ["test"])
    if (stray := ~test & ~is_among(column, ["train"])).any():
        raise InputError(
            f'column {column.name!r} must hold "train" or "test", and has {listing(column[stray].unique())}.'
        )
    if np.isin(keys[test], keys[~test]).any():
        raise InputError(
            f"column {column.name!r} puts rows of one id on both sides. A person's rows stay together."
        )
    return test


def by_time(days: Array, share: float) -> Array:
    """Return a mask of the latest `share` of the rows. Those of one moment stay together."""
    edge = np.quantile(days, 1 - share, method="higher")
    return days > edge if edge == days.min() else days >= edge
