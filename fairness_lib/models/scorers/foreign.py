"""ONNX graphs and scikit-learn estimators that were made elsewhere, scored as their libraries score them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError
from fairness_lib.models.scorer import Part
from fairness_lib.models.scorers.library import LoadsOnUse, Texts, cannot_score, library, spelled
from fairness_lib.models.scorers.native import Native
from fairness_lib.models.scorers.onnx_graph import start_session
from fairness_lib.models.scorers.portable import Columns
from fairness_lib.models.scorers.skops_estimator import load_archive, running_estimator


@dataclass(frozen=True)
class Tensor(Part):
    """An input of a graph, which takes the next `width` features. A `flat` one has no second axis."""

    kind = "tensor"
    since = 3
    name: str
    dtype: str
    width: int
    flat: bool


@dataclass(frozen=True)
class Graph(LoadsOnUse, Native):
    """An ONNX model, whose output is the last column of `answer`.

    `texts` spells each feature's categories, then an unseen and a missing value. A number has None.
    """

    kind = "graph"
    suffix = "onnx"
    content: bytes
    tensors: list[Tensor]
    names: list[str]
    texts: Texts
    answer: str
    chances: bool
    # Whether the graph was exported for batches of exactly one row.
    singly: bool

    @property
    def gives_chances(self) -> bool:
        return self.chances

    @cached_property
    def _session(self) -> Any:
        # With more threads, the order of a sum of trees would depend on the size of the batch.
        return start_session(self.content, threads=1)

    def output(self, matrix: Array) -> Array:
        if not len(matrix):
            return np.empty(0)
        found = self.answers(matrix)[:, -1]
        if (lost := ~np.isfinite(found)).any():
            raise cannot_score("its answer is not a number", self.names, matrix[lost])
        return found

    def answers(self, matrix: Array) -> Array:
        """Return every column of the answer."""
        return np.concatenate([self._run(rows) for rows in (matrix[:, None] if self.singly else [matrix])])

    def _run(self, matrix: Array) -> Array:
        session, feed, start = self._session, {}, 0
        for tensor in self.tensors:
            own = [self._column(matrix, start + at, tensor.dtype) for at in range(tensor.width)]
            feed[tensor.name] = own[0] if tensor.flat else np.column_stack(own)
            start += tensor.width
        try:
            (found,) = session.run([self.answer], feed)
        except Exception as error:  # The runtime's errors share no other base.
            raise cannot_score(error, self.names, matrix) from None
        if isinstance(found, list):
            found = np.array([[row[label] for label in self._labels] for row in found], np.float32)
        return found.reshape(len(matrix), -1)

    @cached_property
    def _labels(self) -> list[int | str]:
        """The keys of a ZipMap's answer, in the order of the classes. The runtime sorts them."""
        return class_labels(self.content)

    def _column(self, matrix: Array, position: int, dtype: str) -> Array:
        values = matrix[:, position]
        if (texts := self.texts[position]) is not None:
            return spelled(values, texts)
        if np.dtype(dtype).kind == "f":
            return values.astype(dtype)
        with np.errstate(invalid="ignore"):
            whole = values.astype(dtype)
        if (wrong := whole != values).any():
            what = "a missing value" if np.isnan(first := values[wrong][0]) else f"the value {first:.15g}"
            raise InputError(
                f"column {self.names[position]!r} has {what}, and the model reads it as {dtype}. "
                "Correct it, or export the model with a float input."
            )
        return whole


def class_labels(graph: bytes) -> list[int | str]:
    """Return the labels that a graph's last classifier or ZipMap lists."""
    import onnx

    for node in reversed(onnx.ModelProto.FromString(graph).graph.node):
        for each in node.attribute:
            if each.name.startswith("classlabels_") and (each.ints or each.strings):
                return [*each.ints, *(label.decode() for label in each.strings)]
    return []


@dataclass(frozen=True)
class Estimator(LoadsOnUse, Native):
    """A scikit-learn estimator in a skops archive, whose output is what `method` gives.

    `names` are its own for its columns, and it is given a frame if it was fitted on one. `texts` spells
    each feature's categories and then an unseen value. It has None for those that `columns` gives as numbers.
    """

    kind = "estimator"
    suffix = "skops"
    content: bytes
    method: str
    names: list[str]
    framed: bool
    columns: Columns
    texts: Texts
    # The features whose encoders know a missing value as None, and not as NaN.
    with_none: list[int]
    # Where a booster reads a feature as pandas' categories, those. `columns` then gives positions in them.
    levels: list[list[Any] | None]

    @property
    def gives_chances(self) -> bool:
        return self.method == "predict_proba"

    @cached_property
    def _model(self) -> Any:
        return load_archive(self.content)

    def output(self, matrix: Array) -> Array:
        if not len(matrix):
            return np.empty(0)
        method, inputs = getattr(self._model, self.method), self._inputs(matrix)
        try:
            # With threads, a forest adds up its trees in the order in which they finish.
            with running_estimator(), library("joblib").parallel_config("sequential"):
                found = np.asarray(method(inputs)).reshape(len(matrix), -1)
        except (ValueError, TypeError, KeyError) as error:
            raise cannot_score(error, self.names, matrix) from None
        if found.shape[1] != 1 + self.gives_chances:
            raise InputError(f"the model gives {found.shape[1]} scores for a row, and a decision needs one.")
        if (lost := ~np.isfinite(found[:, -1])).any():
            raise cannot_score("its answer is not a number", self.names, matrix[lost])
        return found[:, -1]

    def _inputs(self, matrix: Array) -> Any:
        numbers = self.columns.apply(matrix)
        if not (self.framed or any(self.texts)):
            return numbers
        columns: dict[str, Any] = {}
        for at, (name, texts) in enumerate(zip(self.names, self.texts, strict=True)):
            if levels := self.levels[at]:
                codes = np.nan_to_num(numbers[:, at], nan=-1).astype(int)
                columns[name] = pd.Categorical.from_codes(codes, levels)
            elif texts is None:
                columns[name] = numbers[:, at]
            elif at in self.with_none:
                columns[name] = pd.Series(spelled(matrix[:, at], [*texts, None]), dtype=object)
            else:
                columns[name] = pd.Categorical(spelled(matrix[:, at], [*texts, np.nan]))
        frame = pd.DataFrame(columns)
        return frame if self.framed else frame.to_numpy(object)
