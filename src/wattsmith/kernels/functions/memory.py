"""Keep `empty` from handing out the memory of a right result, on which a variant that writes only a part passes."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from wattsmith.kernels.functions.arrays import live
from wattsmith.kernels.functions.containers import nested

Filler = Callable[[], Any]

M_PERTURB = -6  # of glibc's mallopt: new memory is filled with the complement of the value's lowest byte
EVERY_BIT_SET = 0x100  # which is NaN in any float
MAX_BLOCKS, MAX_HOST_BYTES = 64, 2**26
MIN_GPU_BLOCKS = 4  # a function's temporaries may take the first
SMALL_SIZES, SMALL_BLOCKS = range(4, 1025, 4), 8  # NumPy keeps seven freed blocks of each size for itself


class FreedResults:
    """Knows the sizes of a function's results, and holds none of them."""

    def __init__(self, like: object) -> None:
        self._fillers: Sequence[Filler] = ()
        self._count = 0
        self.expect(like)

    def expect(self, result: object) -> None:
        if arrays := [array for array in map(live, nested([result])) if array and array.size_bytes]:
            fewest = MIN_GPU_BLOCKS if all(array.on_gpu for array in arrays) else 1
            self._fillers = [array.filler() for array in arrays]
            self._count = max(min(MAX_HOST_BYTES // sum(array.size_bytes for array in arrays), MAX_BLOCKS), fewest)

    @contextmanager
    def overwritten(self) -> Iterator[None]:
        """The C library fills all that it hands out. Allocators that keep their own blocks get theirs back filled."""
        [np.full(size, 255, np.uint8) for size in SMALL_SIZES for _ in range(SMALL_BLOCKS)]
        with suppress(MemoryError, RuntimeError):  # there is no room for more
            [fill() for _ in range(self._count) for fill in self._fillers]
        _perturb(EVERY_BIT_SET)
        try:
            yield
        finally:
            _perturb(0)


def _perturb(value: int) -> None:
    with suppress(AttributeError):  # musl has none
        ctypes.CDLL(None).mallopt(M_PERTURB, value)
