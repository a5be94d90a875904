"""Boosted trees in ONNX, which outlives the library that grew them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.scorer import Part, Scorer
from fairness_lib.models.scorers.onnx_graph import RunsGraph, serialized

# Leaves on this grid add up exactly in float32, so a score does not depend on the order of the sum.
LEAF_STEP = 2.0**-16
_CHUNK_ROWS = 2**13


@dataclass(frozen=True)
class Ranks(Part):
    """Replaces each category's code by its rank in mean label. A number has an empty table."""

    kind = "ranks"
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


@dataclass(frozen=True)
class Trees(RunsGraph, Scorer):
    kind = "trees"
    suffix = "onnx"
    graph: bytes
    ranks: Ranks
    offset: float
    scale: float

    def margin(self, matrix: Array, groups: Array) -> Array:
        if not len(matrix):
            return np.empty(0)
        return self.offset + self.scale * self.run(self.ranks.apply(matrix))


def to_onnx(trees: list[Array], width: int) -> bytes:
    """Return an ONNX graph that sums these trees, the node tables of a fitted histogram booster."""
    from onnx import TensorProto, helper

    nodes = np.concatenate(trees)
    tree = np.repeat(np.arange(len(trees)), [len(each) for each in trees])
    number = np.concatenate([np.arange(len(each)) for each in trees])
    leaf = nodes["is_leaf"] == 1
    exact = np.minimum(nodes["num_threshold"], np.finfo(np.float32).max)
    # Rounded down, since a threshold rounded up could pass a float32 value that the booster sent right.
    edges = exact.astype(np.float32)
    edges = np.where(edges > exact, np.nextafter(edges, np.float32(-np.inf)), edges)
    ensemble = helper.make_node(
        "TreeEnsembleRegressor",
        ["features"],
        ["total"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=tree.tolist(),
        nodes_nodeids=number.tolist(),
        nodes_featureids=nodes["feature_idx"].tolist(),
        nodes_modes=np.where(leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_values=edges.tolist(),
        nodes_truenodeids=nodes["left"].tolist(),
        nodes_falsenodeids=nodes["right"].tolist(),
        nodes_missing_value_tracks_true=nodes["missing_go_to_left"].tolist(),
        target_treeids=tree[leaf].tolist(),
        target_nodeids=number[leaf].tolist(),
        target_ids=[0] * int(leaf.sum()),
        target_weights=(np.round(nodes["value"][leaf] / LEAF_STEP) * LEAF_STEP).tolist(),
    )
    graph = helper.make_graph(
        [ensemble],
        "boosting",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, [None, width])],
        [helper.make_tensor_value_info("total", TensorProto.FLOAT, [None, 1])],
    )
    return serialized(graph)
