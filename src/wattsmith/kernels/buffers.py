"""A variant's arguments where it runs, and putting back those that a launch changes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np

from wattsmith.kernels.base import Array, Backend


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

    def find_changed(self) -> list[str]:
        return [name for name, one in self._given.items() if not self.holds(name, one)]

    def keep_originals(self, changed: Sequence[str]) -> None:
        """After a launch, of the arrays that it has changed."""
        self._restorers = {name: self._restorer(name) for name in changed}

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
        self._stale: Collection[str] = self._given  # the arrays that may not be as they were given
        self._originals: dict[str, object] = {}
        self.passed = [self._buffers.get(name, one) for name, one in arguments.items()]

    def upload(self) -> None:
        self._restorers = {}
        for name in self._stale:
            self._backend.write(self._buffers[name], self._given[name])
        self._stale = self._given  # until a launch has been looked at

    def find_changed(self) -> list[str]:
        self._stale = changed = super().find_changed()
        return changed

    def keep_originals(self, changed: Sequence[str]) -> None:
        self._stale = changed
        self._originals = {name: one for name, one in self._originals.items() if name in changed}
        super().keep_originals(changed)

    def overwrite(self, name: str) -> None:
        self._backend.write(self._buffers[name], np.zeros_like(self._given[name]))

    def peek(self, name: str) -> Array:
        given = self._given[name]
        output: Array = self._room[: given.nbytes].view(given.dtype).reshape(given.shape)
        self._backend.read(self._buffers[name], output)
        return output

    def _restorer(self, name: str) -> Callable[[], object]:
        given = self._given[name]
        if name not in self._originals:
            self._originals[name] = self._backend.allocate(given)
            self._backend.write(self._originals[name], given)
        return partial(self._backend.copy, self._buffers[name], self._originals[name], given.nbytes)


def same_bits(one: Array, other: Array) -> bool:
    word = np.uint8 if one.nbytes % 8 or other.nbytes % 8 else np.uint64  # eight times fewer to compare
    return np.array_equal(_bytes(one).view(word), _bytes(other).view(word))


def _bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
