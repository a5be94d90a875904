"""Linear models and networks as plain arrays, scored without torch."""

from dataclasses import dataclass

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.scorer import Part, Scorer

MOST_CATEGORIES = 64
CHUNK_ROWS = 2**15
FURTHEST = 20


@dataclass(frozen=True)
class Design(Part):
    """Turns features into standard numbers. Column k reads feature `source[k]`, in the way `role[k]` says."""

    kind = "design"
    source: Array
    role: Array
    # A value is centred on `low` and divided by `span`; a ramp is also held from 0 to 1.
    low: Array
    span: Array

    VALUE, RAMP, EQUALS, MISSING = range(4)

    def apply(self, matrix: Array) -> Array:
        values = matrix[:, self.source].astype(float)
        missing = np.isnan(values)
        values = (values - self.low) / self.span
        values = np.select(
            [self.role == self.VALUE, self.role == self.RAMP, self.role == self.EQUALS],
            [np.clip(values, -FURTHEST, FURTHEST), np.clip(values, 0, 1), values == 0],
            missing,
        )
        return np.nan_to_num(values, copy=False)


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


@dataclass(frozen=True)
class Dense(Scorer):
    kind = "dense"
    design: Design
    weights: list[Array]
    biases: list[Array]

    def layers(self, matrix: Array) -> tuple[Array, Array]:
        """The last hidden layer, and the margin."""
        hidden = self.design.apply(matrix)
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            hidden = np.maximum(hidden @ weight + bias, 0)
        return hidden, (hidden @ self.weights[-1] + self.biases[-1])[:, 0]

    def margin(self, matrix: Array, groups: Array) -> Array:
        starts = range(0, len(matrix), CHUNK_ROWS)
        return np.concatenate([[], *(self.layers(matrix[at : at + CHUNK_ROWS])[1] for at in starts)])
