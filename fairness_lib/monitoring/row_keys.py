"""Gives a window's rows the hashes by which a later window knows them again."""

import math

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.features import Feature, Schema
from fairness_lib.data.repeated_people import People
from fairness_lib.data.splits import content_keys, id_keys, mix
from fairness_lib.data.tables.reading import Table
from fairness_lib.monitoring.pool import RowKeys
from fairness_lib.policy.inputs import Data

# With fewer possible rows than this, strangers are too often alike to be known by their values.
_DISTINCTIVE = 1e8


def row_keys(
    table: Table, data: Data, schema: Schema, matrix: Array, groups: pd.DataFrame, people: People | None
) -> RowKeys:
    """Return each row's key, from its values and any id, and the keys of its person and cluster.

    The values count too, since some files number their rows from 1 each day.
    """
    values = schema.decode(matrix)
    for name, column in groups.items():
        values[f"group of {name}"] = column.array
    ids = [id_keys(table[name]) for name in (data.id, data.row_id) if name and name in table]
    if ids:
        # Two halves, since a float holds no 64-bit hash.
        values["id, high"], values["id, low"] = np.array(np.divmod(ids[-1], np.uint64(2**32)), float)
    keys = content_keys(values)
    if not ids and not is_distinctive(schema):
        # A row is then known by all that comes before it, which still finds a file that has only grown.
        keys = mix(np.cumsum(keys), np.arange(len(keys)))
    units = {"person": people.keys if people else ids[0] if ids else _unnumbered(values, keys, schema)}
    if data.cluster:
        units["cluster"] = id_keys(table[data.cluster])
    return RowKeys(keys, units, named=bool(ids) or not is_distinctive(schema))


def is_distinctive(schema: Schema) -> bool:
    """Return whether the model's features take enough values to tell one person from another."""
    return sum(math.log(_values(each)) for each in schema.features) >= math.log(_DISTINCTIVE)


def _unnumbered(values: pd.DataFrame, keys: Array, schema: Schema) -> Array:
    """Return keys that equal rows share, where being equal says anything."""
    return pd.util.hash_pandas_object(values, index=False).to_numpy() if is_distinctive(schema) else keys


def _values(feature: Feature) -> float:
    if feature.kind == "category":
        return max(len(feature.categories), 1)
    if (seen := feature.seen) is None or seen.low is None or seen.high is None:
        return 1000
    return float((seen.high - seen.low) * 10**seen.places + 1)
