"""Gives each row a key, and from it a side and a fold that it keeps as the data grows."""

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.tables.values import distinct, is_among, is_numeric, spread
from fairness_lib.errors import InputError, listing
from fairness_lib.text import stable_key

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
    for name in sorted(features, key=stable_key):
        if is_numeric(column := features[name]):
            keys = mix(keys, hash_numbers(column.to_numpy()))
        else:
            codes, values = distinct(column)
            keys = mix(
                keys, spread(pd.util.hash_array(np.array(list(map(stable_key, values)), object)), codes, 0)
            )
    copies, repeated = np.zeros(len(keys), np.int64), pd.Series(keys).duplicated().to_numpy()
    copies[repeated] = pd.Series(keys[repeated]).groupby(keys[repeated], sort=False).cumcount() + 1
    return mix(keys, copies)


def folds_of(keys: Array) -> Array:
    return (uniform(keys, 2) * FOLDS).astype(np.int8)


def by_hash(keys: Array, share: float) -> Array:
    return uniform(keys, 1) < share


def by_column(column: pd.Series, keys: Array, stated: Array) -> Array:
    """Return the test rows that a column names. Rows that are not `stated` are drawn at the same share."""
    test = is_among(column, ["test"])
    if (stray := stated & ~test & ~is_among(column, ["train"])).any():
        raise InputError(
            f'column {column.name!r} must hold "train" or "test", and has {listing(column[stray].unique())}.'
        )
    if np.isin(keys[test], keys[stated & ~test]).any():
        raise InputError(
            f"column {column.name!r} puts rows of one id on both sides. A person's rows stay together."
        )
    if stated.all() or not stated.any():
        return test
    # The same share keeps the mix of labelled and unlabelled rows among the test rows.
    drawn = by_hash(keys, test[stated].mean())
    return np.where(np.isin(keys, keys[stated]), np.isin(keys, keys[test]), drawn)


def unit_keys(keys: Array, units: Array | None) -> Array:
    """Give all rows of a unit one key: the least of theirs, so that it does not depend on their order."""
    return keys if units is None else pd.Series(keys).groupby(units).transform("min").to_numpy()


def by_time(days: Array, share: float, labelled: Array) -> Array:
    """Return the latest rows: that share of the labelled ones, and all others since. A moment stays whole."""
    known = days[labelled] if labelled.any() else days
    edge = np.quantile(known, 1 - share, method="higher")
    return days > edge if edge == known.min() else days >= edge
