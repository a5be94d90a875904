"""Runs a bundle's ONNX graph, which may hold nothing but numbers and standard operators."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from fairness_lib.arrays import Array
from fairness_lib.errors import Damaged

# The standard operators, in versions that are old enough for any runtime.
OPERATOR_SETS = {"": 17, "ai.onnx.ml": 3}


class RunsGraph:
    """A part that has a graph with one input, `features`, and whose first output has a column to read."""

    graph: bytes

    def run(self, features: Array) -> Array:
        """Return the last column of the first output."""
        answers = self._session.run(None, {"features": features})[0]
        return answers.reshape(len(features), -1)[:, -1].astype(float)

    @cached_property
    def _session(self) -> Any:
        threads = os.environ.get("OMP_NUM_THREADS", "")
        return start_session(self.graph, threads=int(threads) if threads.isdigit() else 0)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_session"}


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


def serialized(graph: Any) -> bytes:
    from onnx import helper

    sets = [helper.make_opsetid(*each) for each in OPERATOR_SETS.items()]
    return helper.make_model(graph, opset_imports=sets, ir_version=8).SerializeToString()


def require_self_contained(graph: bytes) -> None:
    """Refuse a graph that reads other files, which no hash covers, or that brings code of its own."""
    import onnx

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


def _messages(message: Any) -> Iterator[Any]:
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(inner)
