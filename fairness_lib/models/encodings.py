"""The ways in which features become the numbers that a model reads."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.scorer import ModelPart

MOST_CATEGORIES = 64
FURTHEST = 20
_CHUNK_ROWS = 2**13


class Design(ModelPart):
    """Turns features into standard numbers. Column k reads feature `source[k]`, in the way `role[k]` says."""

    source: Array
    role: Array
    # A value is centred on `low` and divided by `span`; a ramp is also held from 0 to 1.
    low: Array
    span: Array

    VALUE, RAMP, EQUALS, MISSING = range(4)

    def apply(self, matrix: Array) -> Array:
        columns = np.empty((len(matrix), len(self.role)))
        for role, places in self._by_role.items():
            values, low = matrix.take(self.source[places], 1), self.low[places]
            if role == self.MISSING:
                columns[:, places] = np.isnan(values)
            elif role == self.EQUALS:
                columns[:, places] = values == low
            else:
                values = (values - low) / self.span[places]
                values[np.isnan(values)] = 0
                columns[:, places] = values.clip(*((0, 1) if role == self.RAMP else (-FURTHEST, FURTHEST)))
        return columns

    @cached_property
    def _by_role(self) -> dict[int, Array]:
        return {role: np.flatnonzero(self.role == role) for role in set(self.role.tolist())}


def learn_design(matrix: Array, levels: list[int], *, ramps: int = 0) -> Design:
    """Return the design that standardises these rows. `levels` has each feature's number of categories.

    With `ramps`, a number is also cut at its quantiles, which lets a small network bend where it must.
    """
    columns: list[tuple[int, int, float, float]] = []
    for position, size in enumerate(levels):
        values = matrix[:, position].astype(float)
        present = values[~np.isnan(values)]
        if len(present) < len(values):
            columns.append((position, Design.MISSING, 0, 1))
        if size:
            sizes = np.bincount(present.astype(int), minlength=1)
            common = np.argsort(-sizes, kind="stable")[: min(MOST_CATEGORIES, np.count_nonzero(sizes))]
            columns += [(position, Design.EQUALS, code, 1) for code in common]
        elif len(present):
            columns.append((position, Design.VALUE, present.mean(), present.std() or 1))
            knots = np.unique(np.quantile(np.unique(present), np.linspace(0, 1, ramps + 1), method="lower"))
            columns += [(position, Design.RAMP, *ramp) for ramp in zip(knots, np.diff(knots), strict=False)]
    source, role, low, span = np.array(columns, float).T
    return Design(source.astype(np.int64), role.astype(np.int64), low.copy(), span.copy())


class Columns(ModelPart):
    """What a pipeline makes of each feature. Column k reads feature `source[k]` and no other.

    A category's code is looked up in `tables[k]`, whose last entry is for a missing value.
    A number has an empty table, and becomes `slope * value + intercept`, or `fill` if it is missing.
    """

    source: Array
    tables: list[Array]
    slope: Array
    intercept: Array
    fill: Array

    def apply(self, matrix: Array) -> Array:
        raw = matrix[:, self.source]
        values = np.where(np.isnan(raw), self.fill, self.slope * raw + self.intercept)
        for column, table in enumerate(self.tables):
            if len(table):
                values[:, column] = table[np.fmin(raw[:, column], len(table) - 1).astype(np.intp)]
        return values


def recoding(tables: Sequence[Sequence[float] | None]) -> Columns:
    """Return columns that pass numbers on, and give each category its entry in its feature's table.

    A number's table is None. An unseen category is read as missing.
    """
    size = len(tables)
    full = [np.array([] if table is None else [*table, np.nan], float) for table in tables]
    return Columns(np.arange(size), full, np.ones(size), np.zeros(size), np.full(size, np.nan))


class Ranks(ModelPart):
    """Replaces each category's code by its rank in mean label. A number has an empty table."""

    tables: list[Array]

    def apply(self, matrix: Array) -> Array:
        ranked = np.array(matrix, np.float32, order="C")
        positions, starts, lasts, ranks = self._joined
        for at in range(0, len(ranked) if len(positions) else 0, _CHUNK_ROWS):
            rows = ranked[at : at + _CHUNK_ROWS]
            # A missing value takes its table's last entry.
            rows[:, positions] = ranks[starts + np.fmin(rows[:, positions], lasts).astype(np.intp)]
        return ranked

    @cached_property
    def _joined(self) -> tuple[Array, Array, Array, Array]:
        """The categories' positions, where each one's table starts, its last code, and all tables in one."""
        sizes = np.array([len(table) for table in self.tables])
        positions = np.flatnonzero(sizes)
        starts, lasts = (np.cumsum(sizes) - sizes)[positions], (sizes[positions] - 1).astype(np.float32)
        return positions, starts, lasts, np.concatenate(self.tables)


def learn_ranks(matrix: Array, levels: list[int], labels: Array, weights: Array) -> Ranks:
    prior_rows, mean, tables = 20, np.average(labels, weights=weights), []
    weights = weights / weights.mean()
    for position, size in enumerate(levels):
        table = np.empty(0, np.float32)
        if size:
            codes = np.nan_to_num(matrix[:, position], nan=size).astype(np.intp)
            sums = np.bincount(codes, weights * (labels - mean), size + 1)
            means = sums / (np.bincount(codes, weights, size + 1) + prior_rows)
            table = np.unique(means.round(9), return_inverse=True)[1].astype(np.float32)
        tables.append(table)
    return Ranks(tables)
