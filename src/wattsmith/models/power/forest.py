"""Regression trees: a random forest that draws whole programs, and one tree small enough to read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from wattsmith.core.arrays import Array, Indices, Mask
from wattsmith.models.power.table import PowerTable
from wattsmith.results.explain import TreeNode

MIN_SPLIT = 5


@dataclass(frozen=True)
class Forest:
    trees: Sequence[DecisionTreeRegressor]
    unseen: Mask  # by tree and training row: whether the row's whole program was out of the bag

    def each(self, x: Array) -> Array:
        """Every tree's predictions."""
        rows = _single(x)
        return np.array([tree.tree_.predict(rows).ravel() for tree in self.trees])

    def __call__(self, x: Array) -> Array:
        rows = _single(x)
        return np.asarray(sum(tree.tree_.predict(rows).ravel() for tree in self.trees) / len(self.trees))

    def leaves(self, x: Array) -> Indices:
        rows = _single(x)
        return np.array([tree.apply(rows, check_input=False) for tree in self.trees])

    def out_of_bag(self, per_tree: Array) -> Array:
        """For each training row, the mean over the trees that never saw its program."""
        return np.asarray((per_tree * self.unseen).sum(axis=0) / np.maximum(self.unseen.sum(axis=0), 1))


def grow(table: PowerTable, size: int, seed: int = 0) -> Forest:
    """scikit-learn's forest draws rows, so a kernel out of the bag would still have its program's others in it."""
    random, seeds = np.random.default_rng(seed), np.random.RandomState(seed)
    names, programs = np.unique(table.programs, return_inverse=True)
    draws = random.multinomial(len(names), np.full(len(names), 1 / len(names)), size)[:, programs]
    x, tried = _single(table.x), math.ceil(len(table.counters) / 3)
    trees = []
    with config_context(skip_parameter_validation=True):  # it takes longer than such a small tree
        for copies in draws:
            tree = DecisionTreeRegressor(max_features=tried, min_samples_split=MIN_SPLIT, random_state=seeds)
            trees.append(tree.fit(x.repeat(copies, axis=0), table.power_w.repeat(copies), check_input=False))
    return Forest(trees, draws == 0)


def readable_tree(table: PowerTable) -> DecisionTreeRegressor:
    smallest = max(2, len(table.x) // 20)
    tree = DecisionTreeRegressor(max_depth=3, max_leaf_nodes=6, min_samples_leaf=smallest, random_state=0)
    return tree.fit(table.x, table.power_w)


def outline(tree: DecisionTreeRegressor, table: PowerTable, node: int = 0) -> TreeNode:
    nodes = tree.tree_
    counter = table.counters[nodes.feature[node]] if nodes.children_left[node] >= 0 else None
    return TreeNode(
        power_w=float(nodes.value[node, 0, 0]),
        workload_count=int(nodes.n_node_samples[node]),
        counter=counter.name if counter else None,
        threshold=float(nodes.threshold[node]) * counter.scale if counter else None,
        below=outline(tree, table, nodes.children_left[node]) if counter else None,
        above=outline(tree, table, nodes.children_right[node]) if counter else None,
    )


def _single(x: Array) -> np.typing.NDArray[np.float32]:
    """As the trees want it, so that thousands of them need not each check."""
    return np.ascontiguousarray(x, np.float32)
