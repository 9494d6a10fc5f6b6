"""Local search with random restarts: change one parameter at a time, and restart where no change helps."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from wattsmith.tuning.search.base import Seen
from wattsmith.tuning.search.moves import Moves
from wattsmith.tuning.space import Mask, Space

SAMPLES = 10  # a descent starts from the best of these


def local(space: Space, rng: np.random.Generator, seen: Seen) -> Iterator[int]:
    moves, fresh = Moves(space), np.ones(len(space), bool)
    untried = (row for row in map(int, rng.permutation(len(space))) if fresh[row])
    while samples := list(islice(untried, SAMPLES)):
        since = len(seen()[0])
        fresh[samples] = False
        yield from samples
        while (here := _best(seen, since)) is not None and (row := _step(moves, fresh, here, rng)) is not None:
            fresh[row] = False
            yield row


def _best(seen: Seen, since: int) -> int | None:
    """Asked anew at each step, because earlier costs may change."""
    rows, costs = (one[since:] for one in seen())
    return None if np.isnan(costs).all() else int(rows[np.nanargmin(costs)])


def _step(moves: Moves, fresh: Mask, here: int, rng: np.random.Generator) -> int | None:
    """An untried neighbour. Short moves tend to come first, so that a parameter with many values waits its turn."""
    (targets,) = moves.targets(np.array([here]))
    untried = (targets >= 0) & fresh[targets]
    if not untried.any():
        return None
    return int(targets[untried][np.argmin(abs(moves.steps[untried]) * rng.exponential(size=untried.sum()))])
