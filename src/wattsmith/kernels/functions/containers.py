"""What a function may change besides the contents of a plain array: containers, and the names of its arrays.

The bits of a container are the identities of its items.
"""

import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from types import CellType, MemberDescriptorType
from typing import Any

import numpy as np

from wattsmith.kernels.base import Array
from wattsmith.kernels.functions.arrays import LiveArray, PlainArray, live

MIN_LIST = 100  # a shorter list of no arrays is taken for counters or flags, which are not restored
CHANGEABLE = (list, dict, set, deque)


class _Items(LiveArray):
    def __init__(self, items: Callable[[], Iterable[object]], put_back: Callable[[], object]) -> None:
        super().__init__(list(items()))  # kept, or others could take their identities
        self._items, self._put_back = items, put_back

    @property
    def size_bytes(self) -> int:
        return 8 * len(self._array)

    def read(self) -> Array:
        return np.fromiter(map(id, self._items()), np.uintp)

    def restorer(self, bits: Array) -> Callable[[], object]:
        return self._put_back


class _Buffer(LiveArray):
    """No view of it is kept, since it could then not be resized."""

    @property
    def size_bytes(self) -> int:
        return memoryview(self._array).nbytes

    def read(self) -> Array:
        return np.frombuffer(bytes(self._array), np.uint8)

    def restorer(self, bits: Array) -> Callable[[], object]:
        like, given = self._array, bits.tobytes()
        original = array.array(like.typecode, given) if isinstance(like, array.array) else given
        return partial(like.__setitem__, slice(None), original)


class Placement(LiveArray):
    """A call may reshape a plain array, or give a tensor other `data`."""

    size_bytes = 8

    def __init__(self, array: PlainArray) -> None:
        super().__init__(array)
        self._plain = array

    def read(self) -> Array:
        return np.array(self._plain.place(), np.uintp)

    def restorer(self, bits: Array) -> Callable[[], object]:
        return self._plain.put_in_place


def of_other_array(value: object) -> list[LiveArray]:
    """Of an array that is not plain."""
    if isinstance(value, bytearray | array.array):
        return [_Buffer(value)]
    if isinstance(value, np.ma.MaskedArray):
        return list(filter(None, map(live, (value.data, value.mask))))
    if isinstance(value, np.ndarray) and value.dtype == object and value.flags.writeable:
        return [_Items(lambda: value.flat, partial(np.copyto, value, value.copy()))]
    return []


def of_list(items: list[Any]) -> list[LiveArray]:
    """One that has grown is a log, and counts as unchanged."""
    if len(items) < MIN_LIST and not any(map(live, items)):
        return []
    original = list(items)
    return [_Items(lambda: original if len(items) > len(original) else items, partial(_refill, items, original))]


def of_names(namespace: dict[Any, Any], names: Iterable[Any]) -> list[LiveArray]:
    """Where an array is replaced, all these names are put back, since the others may describe it."""
    original = {name: namespace[name] for name in names if name in namespace}
    of_arrays = [name for name, value in original.items() if live(value)]
    return [_Items(lambda: map(namespace.get, of_arrays), partial(namespace.update, original))] if of_arrays else []


def of_closure(cells: Iterable[CellType]) -> list[LiveArray]:
    return _of_attributes((cell, "cell_contents") for cell in cells)


def of_slots(owner: object) -> list[LiveArray]:
    members = (one for kind in type(owner).__mro__ if "__slots__" in vars(kind) for one in vars(kind).values())
    return _of_attributes((owner, one.__name__) for one in members if isinstance(one, MemberDescriptorType))


def _of_attributes(places: Iterable[tuple[object, str]]) -> list[LiveArray]:
    """As `of_names`."""
    original = []
    for owner, name in places:
        with suppress(AttributeError, ValueError):  # it is still empty
            original.append((owner, name, getattr(owner, name)))
    of_arrays = [(owner, name) for owner, name, value in original if live(value)]

    def put_back() -> None:
        for owner, name, value in original:
            object.__setattr__(owner, name, value)

    return [_Items(lambda: (getattr(*place, None) for place in of_arrays), put_back)] if of_arrays else []


def of_arguments(arguments: Iterable[object]) -> list[LiveArray]:
    """Every container among them, at any depth."""
    found = [one for one in nested(arguments) if isinstance(one, CHANGEABLE)]
    originals = [dict(one) if isinstance(one, dict) else list(one) for one in found]

    def items() -> Iterator[object]:
        for one in found:
            yield from chain([one], one, one.values() if isinstance(one, dict) else ())

    def put_back() -> None:
        for one, original in zip(found, originals, strict=True):
            _refill(one, original)

    return [_Items(items, put_back)]


def nested(values: Iterable[object]) -> Iterator[Any]:
    """These, and all that is in the containers among them."""
    waiting, seen = list(values), set()
    while waiting:
        value = waiting.pop()
        if isinstance(value, (tuple, *CHANGEABLE)):
            if id(value) in seen:
                continue
            seen.add(id(value))
            waiting += value.values() if isinstance(value, dict) else value
        yield value


def _refill(container: Any, original: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(original)
