"""The strategies by name. The first is the default."""

from collections.abc import Iterator

import numpy as np

from wattsmith.tuning.search.base import Seen, Strategy
from wattsmith.tuning.search.local import local
from wattsmith.tuning.search.surrogate import surrogate
from wattsmith.tuning.space import Space


def at_random(space: Space, rng: np.random.Generator, seen: Seen) -> Iterator[int]:
    return map(int, rng.permutation(len(space)))


def exhaustive(space: Space, rng: np.random.Generator, seen: Seen) -> Iterator[int]:
    return iter(range(len(space)))


STRATEGIES: dict[str, Strategy] = {
    "surrogate": surrogate,
    "local": local,
    "random": at_random,
    "exhaustive": exhaustive,
}
