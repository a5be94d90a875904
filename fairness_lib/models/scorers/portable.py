"""A user's own estimator as arrays and an ONNX graph, which need neither its library nor its version."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError
from fairness_lib.models.scorer import Part, Scorer, expit, log_odds
from fairness_lib.models.scorers.dense import Design
from fairness_lib.models.scorers.onnx_graph import RunsGraph

CHUNK_CELLS = 2**22
# What a graph gives: the margin itself or its logarithm; the favourable label's chance or its log-odds.
Answer = Literal["margin", "logarithm", "chance", "log-odds"]


@dataclass(frozen=True)
class Columns(Part):
    """What a pipeline makes of each feature. Column k reads feature `source[k]` and no other.

    A category's code is looked up in `tables[k]`, whose last entry is for a missing value.
    A number has an empty table, and becomes `slope * value + intercept`, or `fill` if it is missing.
    """

    kind = "columns"
    since = 2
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


@dataclass(frozen=True)
class Required(Part):
    """A feature that the estimator could not do without. `known` is its number of categories, if any."""

    kind = "required"
    since = 2
    name: str
    position: int
    known: int | None

    def check(self, matrix: Array) -> None:
        if not (matrix[:, self.position] < (np.inf if self.known is None else self.known)).all():
            what = "missing" if self.known is None else "missing or unknown"
            raise InputError(
                f"column {self.name!r} has a {what} value, which the model's estimator cannot take. "
                "Fill it in, or retrain with a pipeline that imputes it."
            )


@dataclass(frozen=True)
class Portable(RunsGraph, Scorer):
    """A converted estimator. Its answer is `offset` plus what the graph makes of the columns."""

    kind = "portable"
    since = 2
    suffix = "onnx"
    graph: bytes
    columns: Columns | Design
    required: list[Required]
    offset: float
    answer: Answer

    def margin(self, matrix: Array, groups: Array) -> Array:
        for feature in self.required:
            feature.check(matrix)
        step = max(1, CHUNK_CELLS // len(self.columns.source))
        chunks = (self.columns.apply(matrix[at : at + step]) for at in range(0, len(matrix), step))
        found = self.offset + np.concatenate([[], *map(self.run, chunks)])
        match self.answer:
            case "margin":
                return found
            case "logarithm":
                return np.exp(found)
            case "chance":
                return log_odds(found)
            case "log-odds":
                return log_odds(expit(found))
