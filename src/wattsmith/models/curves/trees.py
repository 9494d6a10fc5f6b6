"""Regression trees as plain arrays, which need no scikit-learn to read."""

from dataclasses import dataclass

import numpy as np

from wattsmith.core.arrays import Array, Indices

LEAF = -1


@dataclass(frozen=True)
class Trees:
    """All trees' nodes in one row. A node's children come after it."""

    roots: Indices
    feature: Indices  # LEAF at a leaf
    threshold: Array  # a value at or below it goes left
    left: Indices
    right: Indices
    value: Array

    def leaves(self, rows: Array) -> Indices:
        """For each row, the node that it reaches in each tree."""
        rows = rows.astype(np.float32).astype(float)  # as they were fitted
        each, nodes = np.arange(len(rows))[:, None], np.tile(self.roots, (len(rows), 1))
        while (inner := self.feature[nodes] != LEAF).any():
            lower = rows[each, self.feature[nodes]] <= self.threshold[nodes]
            nodes = np.where(inner, np.where(lower, self.left[nodes], self.right[nodes]), nodes)
        return nodes

    def total(self, rows: Array) -> Array:
        return np.asarray(self.value[self.leaves(rows)].sum(axis=1))
