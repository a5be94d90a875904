"""Features as numbers: one column each for trees and Shapley values, and bins for tables."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array


@dataclass(frozen=True)
class Feature:
    """One feature's column as numbers, with NaN for missing.

    For a category, `values` are positions in `levels`, which has the commonest first.
    """

    name: str
    values: Array
    levels: tuple[object, ...] | None = None
    dtype: pd.CategoricalDtype | None = None

    @classmethod
    def of(cls, name: str, column: pd.Series) -> "Feature":
        if pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(dtype=float, na_value=np.nan)
            return cls(name, np.where(np.isfinite(values), values, np.nan))
        column = column.astype("category")
        levels, codes = commonest_first(column)
        return cls(name, np.where(codes < 0, np.nan, codes), levels, column.dtype)

    def restore(self, values: Array) -> Array | pd.Categorical:
        """Return values in the form in which the caller gave this feature."""
        if self.levels is None or self.dtype is None:
            return values
        original = np.append(self.dtype.categories.get_indexer(list(self.levels)), -1)
        return pd.Categorical.from_codes(
            original[np.nan_to_num(values, nan=-1).astype(int)], dtype=self.dtype
        )

    def edges(self, most: int) -> Array:
        """Return inclusive upper edges that cut a numeric feature into about `most` bins of equal size."""
        present = np.sort(self.values[~np.isnan(self.values)])
        distinct = np.unique(present)
        if len(distinct) <= most:
            return distinct[:-1]
        quantiles = present[np.arange(1, most) * len(present) // most]
        return np.unique(np.minimum(quantiles, distinct[-2]))

    def bins(self, most: int) -> tuple[Array, int]:
        """Return each row's bin and the number of bins. Each level has its own; the last is for missing."""
        if self.levels is None:
            edges = self.edges(most)
            position, missing = np.searchsorted(edges, self.values), len(edges) + 1
        else:
            position, missing = self.values, len(self.levels)
        return np.where(np.isnan(self.values), missing, position).astype(np.intp), missing + 1


def commonest_first(column: pd.Series) -> tuple[tuple[object, ...], Array]:
    """Return the levels that occur, commonest first, and each row's position among them (-1 if missing)."""
    categories, codes = list(column.cat.categories), column.cat.codes.to_numpy()
    counts = np.bincount(codes[codes >= 0], minlength=len(categories))
    order = sorted(np.flatnonzero(counts), key=lambda code: (-counts[code], str(categories[code])))
    position = np.full(len(categories) + 1, -1)
    position[order] = np.arange(len(order))
    return tuple(categories[code] for code in order), position[codes]
