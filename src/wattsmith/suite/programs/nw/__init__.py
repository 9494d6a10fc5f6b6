"""Needleman-Wunsch: the best score of aligning each beginning of one sequence with each beginning of another.

The row and the column of the empty beginnings are multiples of the gap penalty, and are not stored.
"""

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, ints

SUMMARY = "Needleman-Wunsch alignment, in wavefronts of tiles"
SIZES = {
    "small": {"rows": 301, "columns": 1103},
    "light": {"rows": 12_000, "columns": 12_000},
    "normal": {"rows": 20_000, "columns": 20_000},
}
LETTERS, TILE = 20, 64  # `openmp.c` has the first as well
MACROS = {"LETTERS": LETTERS, "TILE": TILE}
TOLERANCE = None


def inputs(rng: np.random.Generator, rows: int, columns: int) -> Arrays:
    """Two proteins of one ancestor, each with letters lost and changed, and a table with the range of BLOSUM62."""
    ancestor = rng.integers(LETTERS, size=max(rows, columns) * 11 // 10, dtype=np.uint8)
    down, across = (ancestor[np.sort(rng.permutation(len(ancestor))[:length])] for length in (rows, columns))
    for sequence in (down, across):
        changed = rng.random(len(sequence)) < 0.2
        sequence[changed] = rng.integers(LETTERS, size=changed.sum())
    unlike = np.triu(rng.integers(-4, 3, (LETTERS, LETTERS)), 1)
    table = (unlike + unlike.T + np.diag(rng.integers(4, 12, LETTERS))).astype(np.int32)
    return {"down": down, "across": across, "table": table, **ints(rows=rows, columns=columns, gap=10)}


def room(given: Arrays) -> Arrays:
    return {"scores": np.empty((int(given["rows"]), int(given["columns"])), np.int32)}


def reference(given: Arrays) -> Arrays:
    """With the penalties up to each column added back, gaps along a row are a running maximum."""
    gap, scores = given["gap"], np.empty((int(given["rows"]), int(given["columns"])), np.int32)
    gains = given["table"].take(given["across"], 1) + gap
    ramp, lifted = gap * np.arange(1, scores.shape[1] + 1, dtype=np.int32), np.zeros(scores.shape[1] + 1, np.int32)
    for row, letter in zip(scores, given["down"], strict=True):
        matched = lifted[:-1] + gains[letter]
        lifted -= gap
        np.maximum(lifted[1:], matched, out=lifted[1:])
        lifted = np.maximum.accumulate(lifted)
        np.subtract(lifted[1:], ramp, out=row)
    return {"scores": scores}


def work(given: Arrays) -> Work:
    """A cell is the greatest of three sums."""
    rows, columns = int(given["rows"]), int(given["columns"])
    return Work(5 * rows * columns, 4 * rows * columns + rows + columns, "integer")


def launch(launch: Launcher, given: Arrays) -> None:
    high, wide = (-(-int(given[side]) // TILE) for side in ("rows", "columns"))
    fixed = ("scores", "down", "across", "table", "rows", "columns", "gap")
    for diagonal in range(high + wide - 1):
        first, last = max(0, diagonal - wide + 1), min(diagonal, high - 1)
        launch("align", ((last - first + 1) * TILE,), (TILE,), *fixed, diagonal, first)
