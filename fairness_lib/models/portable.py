"""Scorers that outlive the library that trained them: plain arrays, and ONNX graphs.

A bundle's graph may hold nothing but numbers and standard operators.
"""

import os
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from importlib import machinery, util
from typing import Any, Literal

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.errors import Damaged, InputError
from fairness_lib.models.encodings import Columns, Design, Ranks
from fairness_lib.models.scorer import ModelPart, Scorer, expit, log_odds

# The standard operators, in versions that are old enough for any runtime.
OPERATOR_SETS = {"": 17, "ai.onnx.ml": 3}
CHUNK_ROWS = 2**15
CHUNK_CELLS = 2**22
# What a graph gives: the margin itself or its logarithm; the favourable label's chance or its log-odds.
GraphOutput = Literal["margin", "logarithm", "chance", "log-odds"]
_TO_MARGIN: dict[GraphOutput, Callable[[Array], Array]] = {
    "margin": np.asarray,
    "logarithm": np.exp,
    "chance": log_odds,
    "log-odds": lambda found: log_odds(expit(found)),
}


class Dense(Scorer):
    """A linear model or a network, scored without torch."""

    design: Design
    weights: list[Array]
    biases: list[Array]

    def margin(self, matrix: Array, groups: Array) -> Array:
        return _in_chunks(self._forward, matrix, CHUNK_ROWS)

    def _forward(self, matrix: Array) -> Array:
        hidden = self.design.apply(matrix)
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            hidden = np.maximum(hidden @ weight + bias, 0)
        return (hidden @ self.weights[-1] + self.biases[-1])[:, 0]


class _GraphScorer(Scorer):
    """Has a graph with one input, `features`, whose first output has a column to read."""

    suffix = "onnx"
    graph: bytes

    def run(self, features: Array) -> Array:
        """Return the last column of the first output."""
        answers = self._session.run(None, {"features": features})[0]
        return answers.reshape(len(features), -1)[:, -1].astype(float)

    @cached_property
    def _session(self) -> Any:
        threads = os.environ.get("OMP_NUM_THREADS", "")
        return start_session(self.graph, threads=int(threads) if threads.isdigit() else 0)


class Trees(_GraphScorer):
    """The boosted trees of the default learner."""

    ranks: Ranks
    offset: float
    scale: float

    def margin(self, matrix: Array, groups: Array) -> Array:
        if not len(matrix):
            return np.empty(0)
        return self.offset + self.scale * self.run(self.ranks.apply(matrix))


class Required(ModelPart):
    """A feature that the estimator could not do without. `known` is its number of categories, if any."""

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


class Portable(_GraphScorer):
    """A user's estimator, converted. Its answer is `offset` plus what the graph makes of the columns."""

    columns: Columns | Design
    required: list[Required]
    offset: float
    answer: GraphOutput

    def margin(self, matrix: Array, groups: Array) -> Array:
        for feature in self.required:
            feature.check(matrix)
        step = max(1, CHUNK_CELLS // len(self.columns.source))
        found = self.offset + _in_chunks(lambda rows: self.run(self.columns.apply(rows)), matrix, step)
        return _TO_MARGIN[self.answer](found)


def start_session(graph: bytes, *, threads: int) -> Any:
    """Check a graph, and return the runtime's session for it. With 0 threads, the runtime chooses."""
    require_self_contained(graph)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Otherwise the same bytes could be read in the runtime's own format, which was not checked.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def require_self_contained(graph: bytes) -> None:
    """Refuse a graph that reads other files, which no hash covers, or that brings code of its own."""
    onnx = _onnx_messages()
    for each in _messages(onnx.ModelProto.FromString(graph)):
        found = None
        if isinstance(each, onnx.TensorProto) and (each.external_data or each.data_location):
            found = "data from another file"
        elif isinstance(each, onnx.NodeProto) and each.domain not in OPERATOR_SETS:
            found = f"the custom operator {each.op_type[:80]!r}"
        elif isinstance(each, onnx.FunctionProto):
            found = "a function of its own"
        elif isinstance(each, onnx.AttributeProto) and (each.HasField("g") or each.graphs):
            found = "a loop or a branch"
        if found:
            raise Damaged(f"the model's ONNX graph uses {found}, so it was not loaded.")


@cache
def _onnx_messages() -> Any:
    """Return ONNX's protobuf classes without the rest of its package, which takes 0.6 s to import."""
    package: Any = util.find_spec("onnx")
    spec: Any = machinery.PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    spec.loader.exec_module(module := util.module_from_spec(spec))
    return module


def _in_chunks(score: Callable[[Array], Array], matrix: Array, rows: int) -> Array:
    return np.concatenate([[], *(score(matrix[at : at + rows]) for at in range(0, len(matrix), rows))])


def _messages(message: Any) -> Iterator[Any]:
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(inner)
