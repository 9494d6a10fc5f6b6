"""The default strategy: a Gaussian process says which configuration is worth measuring next."""

from collections.abc import Iterator

import numpy as np

from wattsmith.tuning.search.base import Seen
from wattsmith.tuning.space import Space


def surrogate(space: Space, rng: np.random.Generator, seen: Seen) -> Iterator[int]:
    fresh = np.ones(len(space), bool)
    for step in range(len(space)):
        pool = rng.permutation(np.flatnonzero(fresh))[:2000]
        if step >= 8:
            rows, costs = seen()
            order = np.argsort(costs)[:150]
            x, known = (space.codes[one] / space.sizes for one in (pool, rows[order]))
            inverse = np.linalg.inv(np.exp(-abs(known[:, None] - known).sum(2) / 2) + 1e-3 * np.eye(len(known)))
            cross = np.exp(-abs(x[:, None] - known).sum(2) / 2)
            doubt = np.sqrt(np.maximum(1 - (cross @ inverse * cross).sum(1), 0))
            pool = pool[np.argsort(cross @ inverse @ np.linspace(-1.7, 1.7, len(known)) - doubt)]
        fresh[pool[0]] = False
        yield int(pool[0])
