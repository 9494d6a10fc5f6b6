"""Whether what a function gave is the answer."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any

import numpy as np

from wattsmith.core.outcome import Failed, Failure
from wattsmith.core.text import shown
from wattsmith.kernels.base import Array
from wattsmith.kernels.functions.arrays import LiveArray, PlainArray, live
from wattsmith.kernels.functions.containers import nested
from wattsmith.kernels.verify import TOLERANCES, difference, matches

BFLOAT_TOLERANCE = 3e-2  # it has three bits fewer than a half
MAX_ALIKE = 8  # parts of one size with which an array is compared


def copied(answer: Any) -> Any:
    """With its arrays on the host, and out of the function's reach."""
    if isinstance(answer, Mapping):
        return {key: copied(one) for key, one in answer.items()}
    if isinstance(answer, list | tuple):
        return [copied(one) for one in answer]
    return _on_host(answer)[0].copy() if _is_array(answer) else answer


def copied_in_kind(answer: Any) -> Any:
    """For a caller's own check, which expects its own types."""
    if type(answer) is dict:
        return {key: copied_in_kind(one) for key, one in answer.items()}
    if type(answer) in (list, tuple):
        return type(answer)(map(copied_in_kind, answer))
    if live(answer):
        return answer.clone() if hasattr(answer, "clone") else answer.copy()
    return answer


def check(output: Any, answer: Any, tolerance: float | None, where: str) -> None:
    """Raises Failed."""
    try:
        found = fault(output, answer, tolerance, where)
    except Exception as error:  # an object's `==` may refuse in any way
        reason = f"{where} cannot be compared with the answer. Give one of the same form, or verify: {error}"
        raise Failed(Failure.ERROR, reason) from None
    if found:
        raise Failed(Failure.WRONG, found)


def fault(output: Any, answer: Any, tolerance: float | None, where: str) -> str | None:
    """None in an answer stands for a part that is not checked."""
    if answer is None:
        return None
    parts: Any = None
    if isinstance(answer, Mapping) and isinstance(output, Mapping) and answer.keys() <= output.keys():
        parts = answer.items()
    elif isinstance(answer, list) and isinstance(output, list | tuple) and len(answer) == len(output):
        parts = ((at, one) for at, one in enumerate(answer) if not _is_same_scalar(output[at], one))
    if parts is not None:
        return next(filter(None, (fault(output[key], one, tolerance, f"{where}[{key!r}]") for key, one in parts)), None)
    if (_is_array(output) or isinstance(output, Number)) and not isinstance(answer, Mapping):
        (array, usual), wanted = _on_host(output), np.asarray(answer)
        if array.shape != wanted.shape:
            return f"{where} has the shape {array.shape} instead of {wanted.shape}"
        if not array.size:
            return None
        if array.dtype.kind in "biufc" and wanted.dtype.kind in "biufc":
            found = difference(array.reshape(array.shape or 1), wanted, usual if tolerance is None else tolerance)
            return found and f"{where} {found}"
    elif _is_array(answer) and isinstance(output, list | tuple):
        return fault(np.asarray(output), answer, tolerance, where)
    if np.size(same := output == answer) and np.all(same):
        return None
    return f"{where} is {shown(repr(output), 60)} instead of {shown(repr(answer), 60)}"


def holding(arrays: Iterable[LiveArray], answer: Any, tolerance: float | None) -> list[PlainArray]:
    """The arrays that have the values of a part of the answer, in whatever shape."""
    parts = defaultdict(list)
    for part in filter(_is_array, nested([answer])):
        parts[part.size].append(part)
    found = []
    for array in arrays:
        if isinstance(array, PlainArray) and array.can_change and (alike := parts[math.prod(array.value.shape)]):
            values, usual = _on_host(array.value)
            if any(matches(values, part, usual if tolerance is None else tolerance) for part in alike[:MAX_ALIKE]):
                found.append(array)
    return found


def _is_same_scalar(output: object, answer: object) -> bool:
    """Quick, for long lists."""
    return type(output) is type(answer) and isinstance(output, int | float | str) and output == answer


def _is_array(value: object) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, type)


def _on_host(value: Any) -> tuple[Array, float | None]:
    """With the tolerance that suits it, where its type in NumPy would mislead."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if type(value) is float:  # it may be a single-precision result
        return np.asarray(value), TOLERANCES[4]
    if torch and isinstance(value, torch.Tensor):
        if value.is_floating_point() and value.element_size() <= 2 and value.dtype != torch.float16:
            return value.float().numpy(force=True), BFLOAT_TOLERANCE
        return value.detach().to("cpu", copy=True).numpy(force=True), None  # or it could never be resized
    array = np.asarray(value.get() if cupy and isinstance(value, cupy.ndarray) else value)
    if array.dtype.type.__module__ == "ml_dtypes":  # JAX's and TensorFlow's small floats
        return array.astype(np.float32), BFLOAT_TOLERANCE
    return array, None
