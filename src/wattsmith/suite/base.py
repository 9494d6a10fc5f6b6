"""What a benchmark program is."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from wattsmith.kernels.base import Array

Arrays = Mapping[str, Array]
"""By the names that the C and the launches use. One without dimensions is a number, and is passed by value."""


@dataclass(frozen=True)
class Work:
    """Of one pass, as the algorithm needs it, whatever an implementation spends."""

    operations: int  # a fused multiply-add is two
    bytes: int  # to and from memory, where a cache holds a tile but not a whole array
    kind: Literal["flop", "integer"] = "flop"


class Launcher(Protocol):
    def __call__(self, kernel: str, threads: tuple[int, ...], group: tuple[int, ...], *arguments: str | int) -> None:
        """Queue a kernel. Threads are rounded up to whole groups. An argument is an array's name, or a 32-bit int."""

    def read(self, name: str) -> Array:
        """Wait for the queue, and fetch an array."""


class Program(Protocol):
    """A module. A pass never changes its inputs and needs nothing from the pass before, so all passes are alike.

    `openmp.c` has `void run(...)`, whose parameters are filled by their names from `inputs` and `room`.
    """

    SUMMARY: str
    SIZES: Mapping[str, Mapping[str, int]]  # small, which is no multiple of any tile; light; and normal
    MACROS: Mapping[str, int]  # for `kernels.cl`
    TOLERANCE: float | None  # of floats, as in `kernels.verify`. Integers must be exact

    def inputs(self, rng: np.random.Generator, **size: int) -> Arrays: ...

    def room(self, given: Arrays) -> Arrays:
        """Outputs and scratch space. Their contents are junk when a pass begins."""

    def reference(self, given: Arrays) -> Arrays:
        """The right outputs."""

    def work(self, given: Arrays) -> Work: ...

    def launch(self, launch: Launcher, given: Arrays) -> None:
        """One pass, on OpenCL or CUDA."""


def ints(**values: int) -> dict[str, Array]:
    return {name: np.array(value, np.int32) for name, value in values.items()}


def floats(**values: float) -> dict[str, Array]:
    return {name: np.array(value, np.float32) for name, value in values.items()}


def double_buffered(first: str, steps: int) -> Iterator[tuple[str, str]]:
    """The array that each step writes, and the one that it reads. They alternate so that the last writes `result`."""
    before = first
    for left in reversed(range(steps)):
        after = "spare" if left % 2 else "result"
        yield after, before
        before = after
