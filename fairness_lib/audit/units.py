"""Finds the independent units among rows that share a person, a cluster or both."""

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array


def joined_units(*keys: Array | None) -> Array | None:
    """Return a code from 0 for each set of rows that any of the keys link, or None if they link no two."""
    units: Array | None = None
    for key in keys:
        if key is not None and len(key):
            codes = pd.factorize(key)[0]
            units = codes if units is None else _components(units, codes)
    return None if units is None or units.max() + 1 == len(units) else units


def _components(first: Array, second: Array) -> Array:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    offset = first.max() + 1
    size = offset + second.max() + 1
    links = coo_array((np.ones(len(first), bool), (first, second + offset)), shape=(size, size))
    return pd.factorize(connected_components(links, directed=False)[1][first])[0]
