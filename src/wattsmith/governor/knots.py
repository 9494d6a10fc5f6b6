"""Where a curve is tabulated.

A log ratio is ln(value as found / value) of a knob: 0 as found, 0.69 at half. A curve is piecewise linear in it, with
one value for each knot at each memory level. A *row* is the weights that read a value off a curve.
"""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

_KNOTS = (0, 0.02, 0.045, 0.07, 0.1, 0.13, 0.16, 0.2, 0.24, 0.28, 0.33, 0.38, 0.44, 0.5, 0.57, 0.65, 0.74, 0.85, 1, 1.3)
KNOTS: Array = np.array(_KNOTS)


def blank(levels: int) -> Array:
    return np.zeros(levels * len(KNOTS))


def as_found(levels: int) -> Array:
    row = blank(levels)
    row[0] = 1
    return row


def add(row: Array, log_ratio: float, level: int, weight: float) -> None:
    """Add one point to a row, between its two knots."""
    knot = min(bisect_right(_KNOTS, log_ratio), len(_KNOTS) - 1) - 1
    along = (log_ratio - _KNOTS[knot]) / (_KNOTS[knot + 1] - _KNOTS[knot])
    at = level * len(_KNOTS) + knot
    row[at] += weight * (1 - along)
    row[at + 1] += weight * along


def rows_at(log_ratios: Array, level: Indices, levels: int) -> Array:
    """One row for each point."""
    knot = np.minimum(np.searchsorted(KNOTS, log_ratios, side="right"), len(KNOTS) - 1) - 1
    along = (log_ratios - KNOTS[knot]) / (KNOTS[knot + 1] - KNOTS[knot])
    table = np.zeros((len(log_ratios), levels * len(KNOTS)))
    each, at = np.arange(len(log_ratios)), level * len(KNOTS) + knot
    table[each, at] = 1 - along
    table[each, at + 1] = along
    return table
