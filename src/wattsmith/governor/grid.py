"""Where a curve is tabulated.

Depth is the logarithm of how far a knob is turned down: 0 as found, 0.69 at half. A curve holds one value for each
knot of depth at each memory level, and a *row* is the weights that read a value off it.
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


def add(row: Array, depth: float, level: int, weight: float) -> None:
    """Add one position to a row, between its two knots."""
    knot = min(bisect_right(_KNOTS, depth), len(_KNOTS) - 1) - 1
    along = (depth - _KNOTS[knot]) / (_KNOTS[knot + 1] - _KNOTS[knot])
    at = level * len(_KNOTS) + knot
    row[at] += weight * (1 - along)
    row[at + 1] += weight * along


def rows(depths: Array, level: Indices, levels: int) -> Array:
    """One row for each position."""
    knot = np.minimum(np.searchsorted(KNOTS, depths, side="right"), len(KNOTS) - 1) - 1
    along = (depths - KNOTS[knot]) / (KNOTS[knot + 1] - KNOTS[knot])
    table = np.zeros((len(depths), levels * len(KNOTS)))
    each, at = np.arange(len(depths)), level * len(KNOTS) + knot
    table[each, at] = 1 - along
    table[each, at + 1] = along
    return table
