"""The product of two dense single-precision matrices: c (m by n) = a (m by k) times b (k by n), stored by rows."""

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, ints

SUMMARY = "dense single-precision matrix product"
SIZES = {
    "small": {"m": 277, "n": 299, "k": 311},
    "light": {"m": 2176, "n": 2176, "k": 2176},
    "normal": {"m": 6144, "n": 6144, "k": 6144},
}
MACROS: dict[str, int] = {}
TOLERANCE = 5e-5
TILE = 128  # a group's side of c, which the layout of its threads fixes
SLAB = 256  # how much of k OpenMP packs at a time


def inputs(rng: np.random.Generator, m: int, n: int, k: int) -> Arrays:
    a, b = (rng.random(shape, np.float32) - 0.5 for shape in ((m, k), (k, n)))
    return {"a": a, "b": b, **ints(m=m, n=n, k=k, slab=SLAB)}


def room(given: Arrays) -> Arrays:
    m, n = int(given["m"]), int(given["n"])
    # The extra is for rounding up to whole panels, and for alignment.
    return {"c": np.empty((m, n), np.float32), "packed": np.empty((m + n + 64) * SLAB, np.float32)}


def reference(given: Arrays) -> Arrays:
    return {"c": given["a"] @ given["b"]}


def work(given: Arrays) -> Work:
    m, n, k = (int(given[side]) for side in "mnk")
    return Work(2 * m * n * k, 4 * (m * k + k * n + m * n))


def launch(launch: Launcher, given: Arrays) -> None:
    across, down = (-(-int(given[side]) // TILE) for side in "nm")
    launch("multiply", (256 * across, down), (256, 1), "c", "a", "b", "m", "n", "k")
