"""A variant's arguments where it runs, and putting back those that a launch changes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from wattsmith.kernels.base import Array, Backend

NEAR_ONE = 0x3F  # in each byte of a float


class Inputs(ABC):
    """`given` has the contents of each array that a launch could change."""

    def __init__(self, given: Mapping[str, Array]) -> None:
        self._given = given
        self._restorers: dict[str, Callable[[], object]] = {}  # of the arrays that a launch changes

    @abstractmethod
    def upload(self) -> None:
        """Make every array as it was given."""

    @abstractmethod
    def peek(self, name: str) -> Array:
        """Its contents on the host, which last only until the next launch or `peek`."""

    @abstractmethod
    def _restorer(self, name: str) -> Callable[[], object]:
        """It copies from a second array on the same device, without waiting."""

    @property
    def changed(self) -> list[str]:
        return list(self._restorers)

    def read(self, name: str) -> Array:
        found = self.peek(name)
        return _bytes(found).copy().view(found.dtype).reshape(found.shape)  # with a struct's padding

    def holds(self, name: str, array: Array) -> bool:
        """Bit for bit, so that a NaN equals itself."""
        return same_bits(self.peek(name), array)

    def keep_originals(self) -> None:
        """After a launch, of the arrays that it has changed."""
        self._restorers = {name: self._restorer(name) for name, one in self._given.items() if not self.holds(name, one)}

    def restore(self) -> None:
        for restore in self._restorers.values():
            restore()

    def was_blank(self, name: str) -> bool:
        """Whether it was given with one value throughout, as room for an output is."""
        values = _bytes(given := self._given[name]).reshape(-1, given.itemsize)
        return bool((values == values[0]).all())


class Buffers(Inputs):
    """A kernel's."""

    def __init__(self, backend: Backend, arguments: Mapping[str, Array]) -> None:
        super().__init__({name: one for name, one in arguments.items() if one.ndim})
        self._backend = backend
        self._buffers = {name: backend.allocate(one) for name, one in self._given.items()}
        self._room = np.empty(
            max((one.nbytes for one in self._given.values()), default=0), np.uint8
        )  # new pages are slow
        self.passed = [self._buffers.get(name, one) for name, one in arguments.items()]

    def upload(self) -> None:
        self._restorers = {}
        for name, buffer in self._buffers.items():
            self._backend.write(buffer, self._given[name])

    def overwrite(self, name: str) -> None:
        self._backend.write(self._buffers[name], unlike(self._given[name]))

    def peek(self, name: str) -> Array:
        given = self._given[name]
        output: Array = self._room[: given.nbytes].view(given.dtype).reshape(given.shape)
        self._backend.read(self._buffers[name], output)
        return output

    def _restorer(self, name: str) -> Callable[[], object]:
        original = self._backend.allocate(given := self._given[name])
        self._backend.write(original, given)
        return partial(self._backend.copy, self._buffers[name], original, given.nbytes)


def same_bits(one: Array, other: Array) -> bool:
    word = np.uint8 if one.nbytes % 8 or other.nbytes % 8 else np.uint64  # eight times fewer to compare
    return np.array_equal(_bytes(one).view(word), _bytes(other).view(word))


def unlike(array: Array) -> Array:
    """Zeros, as room for an output has, unless it is zeros itself."""
    bits = _bytes(array)
    return np.full_like(bits, 0 if bits.any() else NEAR_ONE).view(array.dtype).reshape(array.shape)


def _bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
