"""The cheapest ways down a grid: a cell adds its weight to the least of the three above it.

`costs` are those of the last row. `turns` has the cell that each way came from, so that any can be traced back: 0 for
straight above, 1 for the left and 2 for the right, preferred in that order.
"""

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, ints

SUMMARY = "the cheapest paths down a grid, by dynamic programming"
SIZES = {
    "small": {"rows": 75, "columns": 9001},
    "light": {"rows": 400, "columns": 1_000_000},
    "normal": {"rows": 400, "columns": 2_500_000},
}
GROUP, TILE, GHOSTS = 256, 1024, 32
MACROS = {"GROUP": GROUP, "TILE": TILE, "GHOSTS": GHOSTS}
TOLERANCE = None


def inputs(rng: np.random.Generator, rows: int, columns: int) -> Arrays:
    words = rng.integers(1 << 64, size=-(-rows * columns // 8), dtype=np.uint64)  # far quicker than a byte at a time
    weights = words.view(np.uint8)[: rows * columns].reshape(rows, columns)
    return {"weights": weights, **ints(rows=rows, columns=columns)}


def room(given: Arrays) -> Arrays:
    costs = np.empty(given["columns"], np.int32)
    return {"costs": costs, "spare": np.empty_like(costs), "turns": np.empty_like(given["weights"])}


def reference(given: Arrays) -> Arrays:
    padded, turns = np.zeros(int(given["columns"]) + 2, np.int32), np.empty_like(given["weights"])
    padded[[0, -1]] = np.iinfo(np.int32).max
    left, costs, right = padded[:-2], padded[1:-1], padded[2:]
    least = np.empty_like(costs)
    for weights, turn in zip(given["weights"], turns, strict=True):
        np.minimum(left, right, out=least)
        np.left_shift((least < costs).view(np.uint8), (right < left).view(np.uint8), out=turn)
        np.minimum(least, costs, out=least)
        np.add(least, weights, out=costs)
    return {"costs": costs, "turns": turns}


def work(given: Arrays) -> Work:
    """A cell takes two comparisons and a sum."""
    cells = given["weights"].size
    return Work(3 * cells, 2 * cells + 4 * int(given["columns"]), "integer")


def launch(launch: Launcher, given: Arrays) -> None:
    tops, threads = range(0, given["rows"], GHOSTS), -(-int(given["columns"]) // (TILE - 2 * GHOSTS)) * GROUP
    after, before = ("costs", "spare") if len(tops) % 2 else ("spare", "costs")
    for top in tops:
        launch("descend", (threads,), (GROUP,), after, before, "turns", "weights", "rows", "columns", top)
        after, before = before, after
