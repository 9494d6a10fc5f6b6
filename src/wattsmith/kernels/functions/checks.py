"""Check a function's call. An output that outlives the call may have been right before it, which proves nothing."""

import inspect
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from wattsmith.core.errors import BadInput
from wattsmith.core.outcome import Failed
from wattsmith.kernels.buffers import unlike
from wattsmith.kernels.functions.arrays import LiveArray, PlainArray, live

LAZY = (GeneratorType, AsyncGeneratorType, map, filter, zip)

Compare = Callable[[Any, str], None]
"""It is given the output and what to call it, and raises Failed."""


class Check:
    """`arrays` are those that the function can reach. `say_held` is called if its outputs are right from the start."""

    def __init__(
        self,
        compare: Compare | None,
        arguments: object,
        answer: Any,
        arrays: Sequence[LiveArray],
        restored: bool,
        say_held: Callable[[], None],
    ) -> None:
        self._compare, self._arguments, self._answer, self._say_held = compare, arguments, answer, say_held
        self._arrays = [one for one in arrays if isinstance(one, PlainArray) and one.can_change]
        self._sums = {} if restored or not compare else {one: _checksum(one) for one in self._arrays}
        self._held: bool | None = None

    def __call__(self, returned: Any) -> None:
        """Raises Failed."""
        if isinstance(returned, LAZY) or inspect.isawaitable(returned):
            raise BadInput("the function does its work after it returns. Tune one that runs it to its end.")
        if self._compare:
            self._compare(*self._output(returned))

    def unproven(self, returned: Any, restore: Callable[[], None]) -> list[PlainArray]:
        """After a call that passed: the outputs that it may have found right. `restore` puts the inputs back."""
        if not (self._compare and self._arrays):
            return []
        parts = [live(part) for part in _checked_parts(self._output(returned)[0], self._answer)]
        lasting = [
            (part, one) for part in parts for one in self._arrays if part and part.can_change and one.contains(part)
        ]
        if written := [part for part, one in lasting if self._sums and self._sums[one] != _checksum(one)]:
            return written  # perhaps by an earlier variant
        outputs = list(dict(lasting))
        if self._answer is None or not outputs or len(outputs) < len(parts):
            return []
        if self._held is None:
            restore()
            self._held = self._passes(returned)
            if self._held:
                self._say_held()
        return outputs if self._held else []

    def _passes(self, returned: Any) -> bool:
        try:
            self(returned)
        except Failed:
            return False
        return True

    def _output(self, returned: Any) -> tuple[Any, str]:
        """A function that returns nothing has its outputs among its arguments."""
        return (self._arguments, "arguments") if returned is None and self._arguments else (returned, "the result")


@contextmanager
def overwritten(arrays: Sequence[PlainArray]) -> Iterator[None]:
    """They get their contents back."""
    contents = [array.read().copy() for array in arrays]
    try:
        for array, bits in zip(arrays, contents, strict=True):
            array.restorer(unlike(bits))()
        yield
    finally:
        for array, bits in zip(arrays, contents, strict=True):
            array.restorer(bits)()


def _checked_parts(output: Any, answer: Any) -> Iterator[Any]:
    """All of them, where the answer has another form or there is none."""
    if not isinstance(output, Mapping | list | tuple):
        yield output
        return
    parts, answers = _by_key(output), _by_key(answer)
    for key, part in parts.items():
        if answers.get(key) is not None or not answers.keys() & parts.keys():
            yield from _checked_parts(part, answers.get(key))


def _by_key(value: Any) -> Mapping[Any, Any]:
    return value if isinstance(value, Mapping) else dict(enumerate(value if isinstance(value, list | tuple) else ()))


def _checksum(array: PlainArray) -> int:
    return zlib.crc32(array.read().reshape(-1).view("u1").data)
