"""Reads the trees of scikit-learn's and LightGBM's models into one table of nodes, and writes that as ONNX.

The makers' converters round thresholds to float32, and do not know scikit-learn's splits by category.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.models.portable import OPERATOR_SETS, GraphOutput

# A leaf has no column, which is written -1. A value at or below the threshold goes left.
NODE = np.dtype([
    ("column", int), ("threshold", float), ("left", int), ("right", int), ("missing_left", bool),
    ("value", float),
])  # fmt: skip
# Leaves on this grid add up exactly in float32, so a score does not depend on the order of the sum.
LEAF_STEP = 2.0**-16
_ENSEMBLE: dict[str, Any] = {
    "op_type": "TreeEnsembleRegressor", "domain": "ai.onnx.ml", "inputs": ["features"], "outputs": ["total"],
    "n_targets": 1,
}  # fmt: skip
_AVERAGED = ("DecisionTree", "ExtraTree", "RandomForest")
_LOGARITHMIC = ("gamma", "poisson", "tweedie")


@dataclass(frozen=True)
class Tree:
    """`members` has, for each node that splits by category, the values that go left."""

    nodes: Array
    members: dict[int, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Ensemble:
    """Trees whose leaves add up, with `offset`, to the answer. `reads` gives what they compare."""

    trees: list[Tree]
    reads: Callable[[Any], Array]
    offset: float
    answer: GraphOutput


def ensemble_of(model: Any, *, regression: bool) -> Ensemble:
    """Return the trees of a model. Raise NotImplementedError for one that cannot be expressed here."""
    name = type(model).__name__
    boosted: GraphOutput = "margin" if regression else "log-odds"
    if (getattr(model, "loss", None) or getattr(model, "objective", None)) in _LOGARITHMIC:
        boosted = "logarithm"
    if name.startswith("HistGradientBoosting"):
        trees = [histogram_tree(each[0]) for each in model._predictors]
        offset = model._baseline_prediction.item()
        return Ensemble(trees, lambda rows: model._preprocess_X(rows, reset=False), offset, boosted)
    if name.startswith("LGBM"):
        dumped = model.booster_.dump_model()
        share = 1 / len(dumped["tree_info"]) if dumped["average_output"] else 1
        trees = [_lightgbm_tree(each["tree_structure"], share) for each in dumped["tree_info"]]
        return Ensemble(trees, categories_as_numbers, 0, boosted)
    if name.startswith("GradientBoosting"):
        trees = [_plain_tree(each.tree_, model.learning_rate) for each in model.estimators_[:, 0]]
        offset = model._raw_predict_init(np.zeros((1, model.n_features_in_))).item()
        return Ensemble(trees, _as_float32, offset, boosted)
    if name.startswith(_AVERAGED):
        grown = getattr(model, "estimators_", [model])
        trees = [_plain_tree(each.tree_, 1 / len(grown)) for each in grown]
        return Ensemble(trees, _as_float32, 0, "margin" if regression else "chance")
    raise NotImplementedError("it is not made of trees")


def histogram_tree(predictor: Any) -> Tree:
    own = predictor.nodes
    column = np.where(own["is_leaf"], -1, own["feature_idx"])
    bits = (predictor.raw_left_cat_bitsets[:, :, None] >> np.arange(32)) & 1
    members = {
        int(node): np.flatnonzero(bits[own["bitset_idx"][node]])
        for node in np.flatnonzero(own["is_categorical"] & (column >= 0))
    }
    rest = (own[name] for name in ("num_threshold", "left", "right", "missing_go_to_left", "value"))
    return Tree(_nodes(column, *rest), members)


def as_numbers(rows: Any) -> Array:
    return np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows, float)


def categories_as_numbers(rows: Any) -> Array:
    """Return rows as numbers, with each of pandas' categories as its code."""
    if isinstance(rows, pd.DataFrame):
        categories = rows.select_dtypes("category").items()
        rows = rows.assign(**{name: each.cat.codes.where(each.notna()) for name, each in categories})
    return as_numbers(rows)


def single_precision_graph(trees: list[Array], width: int) -> bytes:
    """Return the graph that sums these tables of nodes, for features in float32 and with no categories."""
    from onnx import helper

    nodes = np.concatenate(trees)
    leaf = nodes["column"] < 0
    exact = np.minimum(nodes["threshold"], np.finfo(np.float32).max)
    # Rounded down, since a threshold rounded up could pass a float32 value that the booster sent right.
    edges = exact.astype(np.float32)
    edges = np.where(edges > exact, np.nextafter(edges, np.float32(-np.inf)), edges)
    ensemble = helper.make_node(
        **_ENSEMBLE,
        **_links(nodes, list(map(len, trees))),
        nodes_modes=np.where(leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_values=edges.tolist(),
        target_weights=(np.round(nodes["value"][leaf] / LEAF_STEP) * LEAF_STEP).tolist(),
    )
    return one_node_graph(ensemble, "boosting", width, ("FLOAT", "FLOAT"))


def double_precision_graph(nodes: Array, equals: Array, sizes: list[int], width: int) -> bytes:
    """Return the graph that sums trees of these sizes. The nodes in `equals` test for equality."""
    from onnx import helper, numpy_helper

    leaf = nodes["column"] < 0
    # Leaves on this grid add up exactly, so a score does not depend on how the runtime shares out a batch.
    step = 2.0 ** (np.frexp(len(sizes) * np.abs(nodes["value"][leaf]).max())[1] - 50)
    ensemble = helper.make_node(
        **_ENSEMBLE,
        nodes_values_as_tensor=numpy_helper.from_array(np.where(leaf, 0, nodes["threshold"])),
        target_weights_as_tensor=numpy_helper.from_array(np.round(nodes["value"][leaf] / step) * step),
    )
    # A forest has millions of nodes, and the helper would inspect each number.
    for name, values in _links(nodes, sizes).items():
        ensemble.attribute.add(name=name, type="INTS", ints=values)
    modes = np.select([leaf, equals], [b"LEAF", b"BRANCH_EQ"], b"BRANCH_LEQ")
    ensemble.attribute.add(name="nodes_modes", type="STRINGS", strings=modes.tolist())
    return one_node_graph(ensemble, "trees", width, ("DOUBLE", "FLOAT"))


def one_node_graph(node: Any, name: str, width: int, types: tuple[str, str], *constants: Any) -> bytes:
    """Return the ONNX file of a node that makes a `total` of `features`. `types` are those of the two."""
    from onnx import TensorProto, helper

    features = helper.make_tensor_value_info("features", getattr(TensorProto, types[0]), [None, width])
    total = helper.make_tensor_value_info("total", getattr(TensorProto, types[1]), [None, 1])
    graph = helper.make_graph([node], name, [features], [total], constants)
    sets = [helper.make_opsetid(*each) for each in OPERATOR_SETS.items()]
    return helper.make_model(graph, opset_imports=sets, ir_version=8).SerializeToString()


def _links(nodes: Array, sizes: list[int]) -> dict[str, Any]:
    """Return the attributes that say how the nodes of trees of these sizes are joined, and what they read."""
    tree = np.repeat(np.arange(len(sizes)), sizes)
    number = np.concatenate([np.arange(size) for size in sizes])
    leaf = nodes["column"] < 0
    links = {
        "nodes_treeids": tree,
        "nodes_nodeids": number,
        "nodes_featureids": np.where(leaf, 0, nodes["column"]),
        "nodes_truenodeids": np.where(leaf, 0, nodes["left"]),
        "nodes_falsenodeids": np.where(leaf, 0, nodes["right"]),
        "nodes_missing_value_tracks_true": nodes["missing_left"] & ~leaf,
        "target_treeids": tree[leaf],
        "target_nodeids": number[leaf],
        "target_ids": 0 * tree[leaf],
    }
    return {name: values.astype(int).tolist() for name, values in links.items()}


def _as_float32(rows: Any) -> Array:
    return as_numbers(rows).astype(np.float32).astype(float)


def _nodes(*columns: Array) -> Array:
    return np.rec.fromarrays(list(columns), dtype=NODE).view(np.ndarray)


def _plain_tree(tree: Any, share: float) -> Tree:
    left, right = tree.children_left, tree.children_right
    column = np.where(left < 0, -1, tree.feature)
    values = share * tree.value[:, 0, -1]
    return Tree(_nodes(column, tree.threshold, left, right, tree.missing_go_to_left, values))


def _lightgbm_tree(root: dict[str, Any], share: float) -> Tree:
    found, members = [root], {}
    nodes: list[tuple[int, float, int, int, bool, float]] = []
    for node in found:
        if "leaf_value" in node:
            nodes.append((-1, 0, 0, 0, False, share * node["leaf_value"]))
            continue
        if node["missing_type"] == "Zero":
            raise NotImplementedError("zero is read as missing")
        if node["decision_type"] == "==":
            members[len(nodes)] = np.array(str(node["threshold"]).split("||"), int)
            threshold, missing_left = 0.0, False
        else:
            # A feature that was never missing in training has its missing values read as zero.
            threshold = node["threshold"]
            missing_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
        nodes.append((node["split_feature"], threshold, len(found), len(found) + 1, missing_left, 0))
        found += [node["left_child"], node["right_child"]]
    return Tree(np.array(nodes, NODE), members)
