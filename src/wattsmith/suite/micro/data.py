"""A micro-benchmark's inputs, and its right outputs."""

from collections.abc import Callable, Iterator

import numpy as np

from wattsmith.kernels.base import Array, Geometry
from wattsmith.kernels.verify import difference
from wattsmith.suite.hosts import JUNK
from wattsmith.suite.micro.benchmarks import Benchmark, Part
from wattsmith.suite.micro.patterns import DTYPES, Four
from wattsmith.suite.micro.source import GROUP

INPUT_BYTES = {"small": 0, "normal": 2**29}  # and as many of output. The largest caches hold a quarter of the two
PERIOD = 13  # groups, after which the inputs repeat, so that the reference is quick at any size


def trajectory(part: Part, first: Array, trips: int) -> Iterator[Four]:
    """Its values at first, and after each round."""
    a, b, c, d = first
    yield (values := (a, b, c, d))
    steps = [step for _, step in part.pattern.rounds]
    for _ in range(trips):
        for done in range(part.rounds):
            yield (values := steps[done % len(steps)](*values))


class BenchmarkData:
    def __init__(self, benchmark: Benchmark, size: str) -> None:
        self._benchmark, rng = benchmark, np.random.default_rng(0)
        self.first = {  # by part, value and thread
            kind: np.array([part.pattern.draw(rng, PERIOD * GROUP) for part in parts]).astype(DTYPES[kind])
            for kind, parts in benchmark.parts.items()
        }
        self._periods = max(INPUT_BYTES[size] // sum(first.nbytes for first in self.first.values()), 2)
        self.geometry = Geometry((self._periods * PERIOD * GROUP,), (GROUP,))

    def arguments(self) -> dict[str, Array]:
        arguments: dict[str, Array] = {}
        for kind, first in self.first.items():
            tiles = first.reshape(-1, PERIOD, GROUP).swapaxes(0, 1)
            given = np.tile(tiles.ravel(), self._periods)
            arguments |= {f"{kind}_out": np.full(given.nbytes, JUNK, np.uint8).view(given.dtype), f"{kind}_in": given}
        return arguments

    def fault(self, read: Callable[[str], Array]) -> str | None:
        """What is wrong with the outputs, if anything."""
        for kind, parts in self._benchmark.parts.items():
            periods = read(f"{kind}_out").reshape(self._periods, PERIOD, -1, GROUP)
            outputs = periods[0].swapaxes(0, 1).reshape(self.first[kind].shape)
            for part, first, output in zip(parts, self.first[kind], outputs, strict=True):
                for last in trajectory(part, first, self._benchmark.trips):  # noqa: B007
                    pass
                if wrong := difference(output, np.array(last), part.pattern.tolerance):
                    return f"{kind}_out {wrong}"
            if not (periods == periods[0]).all():
                return f"{kind}_out differs between groups that had the same inputs"
        return None
