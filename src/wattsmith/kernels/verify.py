"""Whether an output is the answer."""

from functools import partial

import numpy as np

from wattsmith.kernels.base import Array

TOLERANCES = {2: 1e-2, 4: 1e-4}  # by the bytes of a float
DOUBLE_TOLERANCE = 1e-9
PART = 2**15  # values that are compared at a time, which stay in the processor's cache


def difference(output: Array, answer: Array, tolerance: float | None) -> str | None:
    """A value may be off by the tolerance, times its own size plus that of a typical one.

    A sum that nearly cancels keeps the rounding errors of its terms, so its own size is not enough.
    """
    answer = answer.reshape(output.shape)
    if output.dtype.names:
        faults = ((name, difference(output[name], answer[name], tolerance)) for name in output.dtype.names)
        return next((f"has a field {name} that {fault}" for name, fault in faults if fault), None)
    exact = output.dtype.kind not in "fc"
    if tolerance is None:
        tolerance = 0 if exact else TOLERANCES.get(output.real.itemsize, DOUBLE_TOLERANCE)
    if np.array_equal(output, answer):
        return None
    wrong = output != answer if exact and not tolerance else _too_far(output, answer, tolerance)
    if not wrong.any():
        return None
    at = np.unravel_index(wrong.argmax(), wrong.shape)
    place = ", ".join(map(str, at))
    return f"is {output[at]!s} at [{place}] instead of {answer[at]!s}; {wrong.sum():,} of {wrong.size:,} values differ"


def matches(output: Array, answer: Array, tolerance: float | None) -> bool:
    """Quick where most values differ."""
    if output.size != answer.size or not {output.dtype.kind, answer.dtype.kind} <= set("biufc"):
        return output.dtype == answer.dtype and np.array_equal(output, answer)
    outputs, answers, step = output.reshape(-1), answer.reshape(-1), output.size // PART | 1
    return not (difference(outputs[::step], answers[::step], tolerance) or difference(output, answer, tolerance))


def _too_far(output: Array, answer: Array, tolerance: float) -> Array:
    outputs, answers, wide = output.reshape(-1), answer.reshape(-1), np.result_type(answer, np.float64)
    sizes = answers[np.isfinite(answers) & (answers != 0)]
    typical = float(np.median(np.abs(sizes[:: len(sizes) // 10_000 | 1].astype(wide)))) if len(sizes) else 0.0
    close = partial(np.isclose, rtol=tolerance, atol=tolerance * typical, equal_nan=True)
    parts = (
        close(outputs[at : at + PART], answers[at : at + PART].astype(wide)) for at in range(0, len(outputs), PART)
    )
    return ~np.concatenate(list(parts)).reshape(output.shape)
