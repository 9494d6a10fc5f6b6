"""How hard a space is to tune: the fitness flow graph, and its proportion of centrality (Schoonhoven et al., 2022)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wattsmith.tuning.space import Rows, Space

DAMPING = 0.85
MAX_ROUNDS, TOLERANCE = 500, 1e-12

Array = NDArray[np.float64]


@dataclass(frozen=True)
class FitnessFlow:
    edge_count: int
    minima: Rows  # from the best
    gaps: Array  # of each from the best, as a share of it
    centralities: Array  # of each, summing to 1

    def proportion(self, gap: float) -> float:
        """Roughly the chance that a descent ends this near the optimum."""
        return min(float(self.centralities[self.gaps <= gap + 1e-12].sum()), 1.0)


def flow(space: Space, costs: Array) -> FitnessFlow:
    """Costs are above 0. An edge leads from each configuration to every neighbour that is no worse."""
    rows = np.arange(len(space))
    steps = zip(space.codes.T, space.sizes, space.strides, strict=True)
    ups = [np.where(codes + 1 < size, space.find(space.keys + stride), -1) for codes, size, stride in steps]
    lower, upper = np.concatenate([rows[up >= 0] for up in ups]), np.concatenate([up[up >= 0] for up in ups])
    starts, ends = np.append(lower, upper), np.append(upper, lower)
    downhill = costs[ends] <= costs[starts]
    starts, ends = starts[downhill], ends[downhill]
    minima = np.setdiff1d(rows, starts[costs[ends] < costs[starts]])
    minima = minima[np.argsort(costs[minima], kind="stable")]
    ranks = page_rank(len(space), starts, ends)[minima]
    return FitnessFlow(len(starts), minima, costs[minima] / costs.min() - 1, ranks / ranks.sum())


def page_rank(count: int, starts: Rows, ends: Rows) -> Array:
    """A walk that comes to a dead end starts again anywhere."""
    shares = DAMPING / np.bincount(starts, minlength=count)[starts]
    ranks = np.full(count, 1 / count)
    for _ in range(MAX_ROUNDS):
        passed = np.bincount(ends, ranks[starts] * shares, count)
        before, ranks = ranks, passed + (1 - passed.sum()) / count
        if np.abs(ranks - before).sum() < TOLERANCE:
            break
    return ranks
