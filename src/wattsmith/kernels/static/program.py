"""What LLVM IR and PTX are both read into."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

from wattsmith.core.errors import BadInput

Counts = Mapping[str, float]

GLOBAL, SHARED, UNCOUNTED = "global", "shared", "uncounted"  # the last is private, constant or parameter memory
MAX_EFFORT = 5_000_000


class MemoryAccess(NamedTuple):
    space: str  # empty for a generic pointer
    lanes: float
    size_bytes: float  # of all lanes
    address: str = ""


class Step(NamedTuple):
    """If `values.compute` does not know its `operation`, its targets hold something unknown."""

    operation: str = ""
    targets: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    bits: int = 64
    counts: Counts = MappingProxyType({})
    accesses: tuple[MemoryAccess, ...] = ()
    callee: str = ""
    note: str = ""


@dataclass
class BasicBlock:
    steps: list[Step] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)
    condition: str = ""  # where it holds, the first of two successors is taken


@dataclass
class Function:
    is_kernel: bool
    blocks: list[BasicBlock]


class Effort:
    """Bounds the parts of the analysis that can grow faster than the file."""

    def __init__(self) -> None:
        self._left = MAX_EFFORT

    def spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise BadInput("the code has too many loops and branches to follow. Give fewer or smaller kernels.")
