"""Writes a user's trees as an ONNX graph that sends every row the way that they do.

The makers' converters round thresholds to float32, and do not know scikit-learn's splits by category.
"""

from dataclasses import replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.conversion.ensembles import Tree
from fairness_lib.models.conversion.preparation import NotPortable, Preparation
from fairness_lib.models.scorers.onnx_graph import serialized
from fairness_lib.models.scorers.portable import Columns


def tree_graph(trees: list[Tree], preparation: Preparation) -> tuple[bytes, Columns]:
    """Return the graph that sums these trees, and the columns that it reads.

    A number reaches the graph unscaled: the pipeline's work on it is moved into the thresholds.
    """
    columns = preparation.columns
    chained = [_chained(tree) for tree in trees]
    nodes, equals = (np.concatenate(each) for each in zip(*chained, strict=True))
    numbers = np.flatnonzero([not len(table) for table in columns.tables])
    own = np.isin(nodes["column"], numbers)
    if equals[own].any():
        raise NotPortable("a number is split as a category")
    fill, thresholds = columns.fill[nodes["column"][own]], nodes["threshold"][own]
    nodes["missing_left"][own] = np.where(np.isnan(fill), nodes["missing_left"][own], fill <= thresholds)
    splits, places = np.unique(
        np.column_stack([nodes["column"][own], thresholds]), axis=0, return_inverse=True
    )
    nodes["threshold"][own] = preparation.edges(splits[:, 0].astype(int), splits[:, 1])[places]
    zeros = np.zeros(len(columns.source))
    unscaled = replace(columns, slope=np.copysign(1, columns.slope), intercept=zeros, fill=zeros + np.nan)
    return _graph(nodes, equals, [len(each) for each, _ in chained], len(zeros)), unscaled


def _chained(tree: Tree) -> tuple[Array, Array]:
    """Return the nodes with each split by category as a chain of tests for equality, and which those are."""
    nodes, links, size = tree.nodes.copy(), [], len(tree.nodes)
    for node, members in tree.members.items():
        # No code is negative, so a split with no members sends only missing values left.
        chain = np.repeat(nodes[[node]], max(len(members), 1))
        chain["threshold"] = members if len(members) else -1
        chain["right"][:-1] = size + np.arange(len(chain) - 1)
        nodes[node] = chain[0]
        links.append(chain[1:])
        size += len(chain) - 1
    equals = np.arange(size) >= len(nodes)
    equals[list(tree.members)] = True
    return np.concatenate([nodes, *links]), equals


def _graph(nodes: Array, equals: Array, sizes: list[int], width: int) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    tree = np.repeat(np.arange(len(sizes)), sizes)
    number = np.concatenate([np.arange(size) for size in sizes])
    leaf = nodes["column"] < 0
    # Leaves on this grid add up exactly, so a score does not depend on how the runtime shares out a batch.
    step = 2.0 ** (np.frexp(len(sizes) * np.abs(nodes["value"][leaf]).max())[1] - 50)
    ensemble = helper.make_node(
        "TreeEnsembleRegressor",
        ["features"],
        ["total"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_values_as_tensor=numpy_helper.from_array(np.where(leaf, 0, nodes["threshold"])),
        target_weights_as_tensor=numpy_helper.from_array(np.round(nodes["value"][leaf] / step) * step),
    )
    # A forest has millions of nodes, and the helper would inspect each number.
    for name, values in {
        "nodes_treeids": tree,
        "nodes_nodeids": number,
        "nodes_featureids": np.where(leaf, 0, nodes["column"]),
        "nodes_truenodeids": np.where(leaf, 0, nodes["left"]),
        "nodes_falsenodeids": np.where(leaf, 0, nodes["right"]),
        "nodes_missing_value_tracks_true": nodes["missing_left"] & ~leaf,
        "target_treeids": tree[leaf],
        "target_nodeids": number[leaf],
        "target_ids": 0 * tree[leaf],
    }.items():
        ensemble.attribute.add(name=name, type="INTS", ints=values.astype(int).tolist())
    modes = np.select([leaf, equals], [b"LEAF", b"BRANCH_EQ"], b"BRANCH_LEQ")
    ensemble.attribute.add(name="nodes_modes", type="STRINGS", strings=modes.tolist())
    graph = helper.make_graph(
        [ensemble],
        "trees",
        [helper.make_tensor_value_info("features", TensorProto.DOUBLE, [None, width])],
        [helper.make_tensor_value_info("total", TensorProto.FLOAT, [None, 1])],
    )
    return serialized(graph)
