"""A descent that changes one parameter at a time, and starts again where it is stuck."""

from collections.abc import Iterator

import numpy as np

from wattsmith.tuning.search.base import Seen
from wattsmith.tuning.space import Space


def local(space: Space, rng: np.random.Generator, seen: Seen) -> Iterator[int]:
    fresh = np.ones(len(space), bool)
    for start in map(int, rng.permutation(len(space))):
        waiting, here = [start], -1
        while waiting:
            if not fresh[row := waiting.pop()]:
                continue
            fresh[row] = False
            yield row
            costs = seen()[1]
            if not np.isnan(costs[-1]) and (here < 0 or costs[-1] < costs[here]):
                here = len(costs) - 1
                near = [space.moved(np.full(size, row), at, np.arange(size)) for at, size in enumerate(space.sizes)]
                waiting = [int(one) for one in rng.permutation(np.concatenate(near)) if one >= 0]
