"""Learns what the steps before a model do to each feature, by changing one feature at a time.

Asking the steps themselves serves every encoder, imputer and scaler, and reads none of their attributes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.models.scorers.portable import Columns

PROBES = 17
_MOST_CELLS = 2**23


class NotPortable(Exception):
    """The estimator does something that this way of converting cannot express."""


@dataclass(frozen=True)
class Preparation:
    """`steps` turns encoded rows into the numbers that a model reads.

    `known` has each feature's number of categories, or None. `required` lists those that cannot be missing.
    """

    steps: Callable[[Array], Array]
    rows: Array
    known: list[int | None]
    required: list[int]

    @cached_property
    def columns(self) -> Columns:
        """The columns, exact for categories. For a number, they are the line through its extremes."""
        base = self.steps(self.rows[:1])[0]
        source, tables = np.full(len(base), -1), [np.empty(0)] * len(base)
        slope, intercept, fill = np.zeros(len(base)), base.copy(), base.copy()
        for position, known in enumerate(self.known):
            values = probes(self.rows[:, position], known)
            # After the categories come the code of a rare one, and a missing value.
            absent = [np.nan] if known is None else [known, np.nan]
            if position in self.required:
                absent = [values[0]] * len(absent)
            changed = np.repeat(self.rows[:1], len(values) + len(absent), axis=0)
            changed[:, position] = [*values, *absent]
            found = self.steps(changed)
            moved = ~np.isclose(found, base, rtol=1e-13, atol=0, equal_nan=True).all(0)
            if (source[moved] >= 0).any():
                raise NotPortable("a column mixes several features")
            source[moved] = position
            if known is not None:
                for column in np.flatnonzero(moved):
                    tables[column] = found[:, column].copy()
            else:
                slope[moved] = (found[-2] - found[0])[moved] / (values[-1] - values[0] or 1)
                intercept[moved] = found[0, moved] - slope[moved] * values[0]
                fill[moved] = found[-1, moved]
        return Columns(source.clip(min=0), tables, slope, intercept, fill)

    def edges(self, columns: Array, thresholds: Array) -> Array:
        """Return, for each column of numbers and threshold, the largest feature value at or below it.

        Halving among all floats finds it exactly, so no rounding can send a row the other way.
        A falling column is treated as a rising one of the negated feature.
        """
        positions, signs = self.columns.source[columns], np.copysign(1, self.columns.slope[columns])
        # One made-up row carries a question about each feature, so the steps are called less often.
        turns = pd.Series(positions).groupby(positions).cumcount().to_numpy()
        step = max(1, _MOST_CELLS // max(len(self.columns.source), len(self.known)))

        def below(values: Array) -> Array:
            found = np.empty(len(values))
            for start in range(0, turns.max(initial=-1) + 1, step):
                asked = (start <= turns) & (turns < start + step)
                places = turns[asked] - start
                rows = np.repeat(self.rows[:1].astype(float), places.max() + 1, axis=0)
                rows[places, positions[asked]] = (signs * values)[asked]
                found[asked] = self.steps(rows)[places, columns[asked]]
            return found <= thresholds

        extremes = np.nan_to_num([np.fmin.reduce(self.rows), np.fmax.reduce(self.rows)])
        least, most = np.sort(signs * extremes[:, positions], axis=0)
        low, high = _places(least), _places(most)
        while (low + 1 < high).any():
            # Their mean, rounded down. Their sum could overflow.
            middle = (low & high) + ((low ^ high) >> 1)
            stays = below(_values(middle))
            low, high = np.where(stays, middle, low), np.where(stays, high, middle)
        return np.select([below(most), below(least)], [np.inf, _values(low)], -np.inf)


def probes(values: Array, known: int | None) -> Array:
    """Return every code of a category, or some of a number's values in order, with its extremes."""
    if known is not None:
        return np.arange(known, dtype=float)
    present = np.unique(values[~np.isnan(values)]).astype(float)
    if not len(present):
        return np.zeros(1)
    return present[np.linspace(0, len(present) - 1, PROBES).round().astype(int)]


def _places(values: Array) -> Array:
    """Number the floats in their order."""
    return np.sign(values).astype(np.int64) * np.abs(values).astype(float).view(np.int64)


def _values(places: Array) -> Array:
    return np.sign(places) * np.abs(places).view(float)
