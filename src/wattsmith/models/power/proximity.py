"""Workloads are near when the forest's trees put them in the same leaves."""

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array

from wattsmith.core.arrays import Array, Indices, Mask
from wattsmith.models.power.forest import Forest
from wattsmith.models.power.table import PowerTable

ISOLATED = 0.6  # of the median workload's proximity to its nearest


def proximities(forest: Forest, table: PowerTable) -> Array:
    """For each two workloads, the share of trees in which they reach the same leaf."""
    leaves = forest.leaves(table.x)
    trees, rows = np.indices(leaves.shape).reshape(2, -1)
    reached = csr_array((np.ones(leaves.size), (rows, trees * (leaves.max() + 1) + leaves.ravel())))
    return np.asarray((reached @ reached.T).toarray() / len(leaves))


def scaled(distances: Array) -> tuple[Array, float]:
    """Classical multidimensional scaling to a plane, and the share of the spread that the plane shows."""
    squares, last = distances**2, len(distances) - 1
    products = -(squares - squares.mean(axis=0) - squares.mean(axis=1)[:, None] + squares.mean()) / 2
    values, vectors = eigh(products, subset_by_index=(last - 1, last))
    values, vectors = values[::-1].clip(0), vectors[:, ::-1]
    vectors *= np.sign(vectors[abs(vectors).argmax(axis=0), [0, 1]])  # LAPACKs differ in the sign that they give
    return vectors * np.sqrt(values), min(1.0, float(values.sum() / (np.trace(products) or 1)))


def neighbours(proximity: Array, table: PowerTable) -> tuple[Indices, Array, Mask]:
    """Each workload's nearest in another program, their proximity, and whether that leaves it isolated."""
    others = np.where(table.programs[:, None] == table.programs, -1, proximity)
    nearness = others.max(axis=1)
    return others.argmax(axis=1), nearness, nearness < ISOLATED * np.median(nearness)
