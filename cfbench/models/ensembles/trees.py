"""Regression trees as arrays of nodes, which can be saved and need no scikit-learn to predict."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cfbench._arrays import Array, Float32Array, FloatArray, IntArray
from cfbench._compute.jit import jit_kernel
from cfbench._runtime.parallel import partition_by_size, run_blocks_parallel


class RegressionTree(NamedTuple):
    """One tree, as arrays with an entry per node. Node 0 is the root.

    Attributes:
        depth: The depth of the deepest leaf.
        features: The index of the feature that each node splits on.
        thresholds: A row goes to the right child if its feature is greater than this.
        children: The left and the right child of each node, which are negative for a leaf.
        values: The prediction of each leaf.
    """

    depth: int
    features: Array
    thresholds: Array
    children: Array
    values: Array


class PackedTrees(NamedTuple):
    """The concatenated node arrays of several RegressionTrees.

    `roots` and `depths` have an entry per tree. A leaf is its own child, so every row can take
    `depths[tree]` steps without a test for leaves. The field names are keys in model files.
    """

    roots: IntArray
    depths: IntArray
    features: IntArray
    thresholds: FloatArray
    children: IntArray
    values: FloatArray

    @classmethod
    def from_trees(cls, trees: Sequence[RegressionTree]) -> PackedTrees:
        roots = np.cumsum([0] + [len(tree.values) for tree in trees[:-1]])
        children = [
            root + np.where(tree.children < 0, np.arange(len(tree.values))[:, None], tree.children)
            for root, tree in zip(roots, trees, strict=True)
        ]
        return cls(
            roots,
            np.array([tree.depth for tree in trees], np.int64),
            np.concatenate([np.maximum(tree.features, 0) for tree in trees], dtype=np.int64),
            np.concatenate([tree.thresholds for tree in trees]),
            np.concatenate(children, dtype=np.int64),
            np.concatenate([tree.values for tree in trees]),
        )

    def sum_predictions(self, feature_matrix: Array) -> FloatArray:
        """Return the sum of the trees' predictions for each row of `feature_matrix`."""
        n_features = feature_matrix.shape[1]
        if not 0 <= self.features.min() <= self.features.max() < n_features:
            raise ValueError(f"a tree has a feature index out of range for {n_features} features")
        totals = np.zeros(len(feature_matrix))

        def add_block(start: int, stop: int) -> None:
            block = np.ascontiguousarray(feature_matrix[start:stop], np.float32)
            _add_leaf_values(block, *self, np.empty(len(block), np.int64), totals[start:stop])

        run_blocks_parallel(partition_by_size(len(feature_matrix), 2048), add_block)
        return totals

    def validate_structure(self) -> None:
        """Raise ValueError if the array shapes disagree, or a node index is out of range."""
        n_nodes, nodes = len(self.values), np.append(self.roots, self.children)
        arrays = (self.features, self.thresholds, self.children, self.depths)
        expected_shapes = [(n_nodes,), (n_nodes,), (n_nodes, 2), self.roots.shape]
        is_in_range = 0 <= nodes.min() <= nodes.max() < n_nodes
        if [array.shape for array in arrays] != expected_shapes or not is_in_range:
            raise ValueError("its trees have inconsistent shapes or a node index out of range")


@jit_kernel
def _add_leaf_values(
    feature_matrix: Float32Array,
    roots: IntArray,
    depths: IntArray,
    features: IntArray,
    thresholds: FloatArray,
    children: IntArray,
    values: FloatArray,
    nodes: IntArray,
    totals: FloatArray,
) -> None:
    """Add each tree's prediction for each row to `totals`. `nodes` is a scratch buffer.

    All rows descend one level at a time, so that consecutive steps have no data dependency.
    """
    for tree in range(len(roots)):
        for row in range(len(feature_matrix)):
            nodes[row] = roots[tree]
        for _ in range(depths[tree]):
            for row in range(len(feature_matrix)):
                node = np.uintp(nodes[row])
                goes_right = feature_matrix[row, np.uintp(features[node])] > thresholds[node]
                nodes[row] = children[node, np.uintp(goes_right)]
        for row in range(len(feature_matrix)):
            totals[row] += values[nodes[row]]
