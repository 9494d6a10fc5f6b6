"""The strategies that learn nothing."""

from collections.abc import Iterator

import numpy as np

from wattsmith.tuning.search.base import Seen
from wattsmith.tuning.space import Space


def exhaustive(space: Space, rng: np.random.Generator, seen: Seen) -> Iterator[int]:
    return iter(range(len(space)))


def at_random(space: Space, rng: np.random.Generator, seen: Seen) -> Iterator[int]:
    return map(int, rng.permutation(len(space)))
