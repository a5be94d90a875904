"""Reads an ONNX model: which columns it takes, and which of its outputs is the score."""

from dataclasses import replace
from typing import Any

import numpy as np

from fairness_lib.data.features import ModelInput, Schema
from fairness_lib.errors import Damaged, InputError, listing
from fairness_lib.models.fitted.reader import Reader, category, several_scores, spellings
from fairness_lib.models.scorers.foreign import Graph, Tensor, class_labels
from fairness_lib.models.scorers.library import UNSEEN
from fairness_lib.models.scorers.onnx_graph import require_self_contained

_TEXT = "object"
_VOCABULARIES = ("cats_strings", "keys_strings")
_RESHAPING = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


class OnnxFile(Reader):
    def __init__(self, content: bytes) -> None:
        import onnx

        try:
            require_self_contained(content)
        except Damaged as error:
            raise InputError(
                f"{error} Export it with standard operators. To take in data from another file:\n"
                '  onnx.save(onnx.load("champion.onnx"), "whole.onnx")'
            ) from None
        graph = onnx.ModelProto.FromString(content).graph
        constants = {each.name: each for each in graph.initializer}
        fed = [each for each in graph.input if each.name not in constants]
        tensors = [_tensor(each) for each in fed]
        owners = [tensor for tensor in tensors for _ in range(tensor.width)]
        lists = _vocabularies(graph, tensors, constants)
        self.named = len(owners) == len(tensors) > 1
        self.inputs = [
            category(each.name, filter(None, lists[at]))
            if each.dtype == _TEXT
            else ModelInput(each.name, "number")
            for at, each in enumerate(owners)
        ]
        self.classes = class_labels(content) or None
        singly = any(each.type.tensor_type.shape.dim[0].dim_value == 1 for each in fed)
        # One row shows how many columns the answer has, and whether they are the chances of two classes.
        texts = [[*each.categories, UNSEEN] if each.kind == "category" else None for each in self.inputs]
        names, answer = [each.name for each in owners], _answer(graph)
        trial = Graph(content, tensors, names, texts, answer, False, singly)
        if len(row := trial.answers(np.zeros((1, len(owners))))[0]) > 2:
            raise several_scores(len(row))
        if (
            len(row) == 2
            and not (shares := row.min() >= 0 and abs(row.sum() - 1) < 1e-4)
            and not self.classes
        ):
            raise several_scores(len(row))
        self._graph = replace(
            trial, chances=bool(shares if len(row) == 2 else _ends_in_sigmoid(graph, answer))
        )

    def native(self, schema: Schema) -> Graph:
        texts = [
            [*spellings(own.categories, feature), UNSEEN, "nan" if "nan" in own.categories else ""]
            if own.kind == "category"
            else None
            for own, feature in zip(self.inputs, schema.features, strict=True)
        ]
        return replace(self._graph, names=schema.names, texts=texts)


def _tensor(value: Any) -> Tensor:
    from onnx import helper

    tensor = value.type.tensor_type
    sizes = [each.dim_value for each in tensor.shape.dim]
    if len(sizes) not in (1, 2) or sizes[0] > 1 or 0 in sizes[1:]:
        raise InputError(
            f"its input {value.name!r} is not a table of any number of rows and a fixed number of columns. "
            "Export it with the shape [None, number of features]."
        )
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return Tensor(value.name, dtype, sizes[1] if sizes[1:] else 1, len(sizes) == 1)


def _answer(graph: Any) -> str:
    """Return the name of the output that holds scores, and not labels."""
    from onnx import TensorProto

    floats = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
    scores = [
        each.name
        for each in graph.output
        if each.type.HasField("sequence_type") or each.type.tensor_type.elem_type in floats
    ]
    if len(scores := [name for name in scores if "prob" in name.lower()] or scores) != 1:
        raise InputError(
            f"its outputs are {listing(each.name for each in graph.output)}, and exactly one must hold "
            "scores. Export it with one output of chances or numbers."
        )
    return scores[0]


def _ends_in_sigmoid(graph: Any, output: str) -> bool:
    for node in reversed(graph.node):
        if output in node.output:
            if node.op_type not in _RESHAPING:
                return node.op_type == "Sigmoid" or any(each.s == b"LOGISTIC" for each in node.attribute)
            output = node.input[0]
    return False


def _vocabularies(graph: Any, tensors: list[Tensor], constants: dict[str, Any]) -> list[list[str]]:
    """Return the texts that each feature is compared with, by following its column through the graph."""
    from onnx import numpy_helper

    found: list[dict[str, None]] = []
    # For each tensor of text, the features in its columns.
    held: dict[str, list[int]] = {}
    for tensor in tensors:
        if tensor.dtype == _TEXT:
            held[tensor.name] = list(range(len(found), len(found) + tensor.width))
        found += [{} for _ in range(tensor.width)]
    for node in graph.node:
        if not (features := [at for name in node.input for at in held.get(name, ())]):
            continue
        texts = [
            text.decode() for each in node.attribute if each.name in _VOCABULARIES for text in each.strings
        ]
        for at in features:
            found[at] |= dict.fromkeys(texts)
        if node.op_type in ("Gather", "ArrayFeatureExtractor") and node.input[1] in constants:
            picked = numpy_helper.to_array(constants[node.input[1]]).ravel()
            features = [features[at] for at in picked if at < len(features)]
        if not texts:
            held |= {name: list(dict.fromkeys(features)) for name in node.output}
    return [list(each) for each in found]
