"""Reads the trees of scikit-learn's and LightGBM's fitted models into one table of nodes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.models.conversion.preparation import NotPortable
from fairness_lib.models.scorers.portable import Answer

# A leaf has no column, which is written -1. A value at or below the threshold goes left.
NODE = np.dtype([
    ("column", int), ("threshold", float), ("left", int), ("right", int), ("missing_left", bool),
    ("value", float),
])  # fmt: skip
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
    answer: Answer


def ensemble_of(model: Any, *, regression: bool) -> Ensemble | None:
    """Return the trees of a model, or None if it is not of a family that is known here."""
    name = type(model).__name__
    boosted: Answer = "margin" if regression else "log-odds"
    if (getattr(model, "loss", None) or getattr(model, "objective", None)) in _LOGARITHMIC:
        boosted = "logarithm"
    if name.startswith("HistGradientBoosting"):
        trees = [_histogram_tree(each[0]) for each in model._predictors]
        offset = model._baseline_prediction.item()
        return Ensemble(trees, lambda rows: model._preprocess_X(rows, reset=False), offset, boosted)
    if name.startswith("LGBM"):
        dumped = model.booster_.dump_model()
        share = 1 / len(dumped["tree_info"]) if dumped["average_output"] else 1
        trees = [_lightgbm_tree(each["tree_structure"], share) for each in dumped["tree_info"]]
        return Ensemble(trees, with_codes, 0, boosted)
    if name.startswith("GradientBoosting"):
        trees = [_plain_tree(each.tree_, model.learning_rate) for each in model.estimators_[:, 0]]
        offset = model._raw_predict_init(np.zeros((1, model.n_features_in_))).item()
        return Ensemble(trees, _as_float32, offset, boosted)
    if name.startswith(_AVERAGED):
        grown = getattr(model, "estimators_", [model])
        trees = [_plain_tree(each.tree_, 1 / len(grown)) for each in grown]
        return Ensemble(trees, _as_float32, 0, "margin" if regression else "chance")
    return None


def as_numbers(rows: Any) -> Array:
    return np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows, float)


def _as_float32(rows: Any) -> Array:
    return as_numbers(rows).astype(np.float32).astype(float)


def with_codes(rows: Any) -> Array:
    if isinstance(rows, pd.DataFrame):
        categories = rows.select_dtypes("category").items()
        rows = rows.assign(**{name: each.cat.codes.where(each.notna()) for name, each in categories})
    return as_numbers(rows)


def _nodes(*columns: Array) -> Array:
    return np.rec.fromarrays(list(columns), dtype=NODE).view(np.ndarray)


def _plain_tree(tree: Any, share: float) -> Tree:
    left, right = tree.children_left, tree.children_right
    column = np.where(left < 0, -1, tree.feature)
    return Tree(
        _nodes(column, tree.threshold, left, right, tree.missing_go_to_left, share * tree.value[:, 0, -1])
    )


def _histogram_tree(predictor: Any) -> Tree:
    own = predictor.nodes
    column = np.where(own["is_leaf"], -1, own["feature_idx"])
    bits = (predictor.raw_left_cat_bitsets[:, :, None] >> np.arange(32)) & 1
    members = {
        int(node): np.flatnonzero(bits[own["bitset_idx"][node]])
        for node in np.flatnonzero(own["is_categorical"] & (column >= 0))
    }
    rest = (own[name] for name in ("num_threshold", "left", "right", "missing_go_to_left", "value"))
    return Tree(_nodes(column, *rest), members)


def _lightgbm_tree(root: dict[str, Any], share: float) -> Tree:
    found, members = [root], {}
    nodes: list[tuple[int, float, int, int, bool, float]] = []
    for node in found:
        if "leaf_value" in node:
            nodes.append((-1, 0, 0, 0, False, share * node["leaf_value"]))
            continue
        if node["missing_type"] == "Zero":
            raise NotPortable("zero is read as missing")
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
