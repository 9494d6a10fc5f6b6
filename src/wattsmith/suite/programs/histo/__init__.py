"""A 2-D histogram whose bins stop at 255. A value is the number of its bin."""

import numpy as np

from wattsmith.kernels.base import Array
from wattsmith.suite.base import Arrays, Launcher, Work, ints

SUMMARY = "a histogram of skewed values, in 8-bit bins that saturate"
SIZES = {
    "small": {"count": 150_003, "height": 61, "width": 133},
    "light": {"count": 80_000_000, "height": 1024, "width": 4096},
    "normal": {"count": 256_000_000, "height": 2048, "width": 4096},
}
MACROS = {"FULL": 255}
TOLERANCE = None


def inputs(rng: np.random.Generator, count: int, height: int, width: int) -> Arrays:
    """They crowd towards the middle of each axis, so that a few bins fill many times over and most do not."""

    def skewed(side: int, size: int) -> Array:
        even = 2 * rng.random(size, np.float32) - 1
        places: Array = ((even * even * even + 1) * (side / 2)).astype(np.int32)
        return np.minimum(places, side - 1)

    values = np.empty(count, np.int32)
    for part in np.array_split(values, -(-count // 65_536)):
        part[:] = skewed(height, len(part)) * width + skewed(width, len(part))
    return {"values": values, **ints(count=count, bins=height * width)}


def room(given: Arrays) -> Arrays:
    return {"histogram": np.empty(given["bins"], np.uint8), "counts": np.empty(given["bins"], np.int32)}


def reference(given: Arrays) -> Arrays:
    counts = np.zeros(given["bins"], np.int32)
    np.add.at(counts, given["values"], np.int32(1))  # faster than bincount, which widens every value first
    return {"histogram": np.minimum(counts, MACROS["FULL"]).astype(np.uint8)}


def work(given: Arrays) -> Work:
    """A value is compared and added."""
    return Work(2 * int(given["count"]), given["values"].nbytes + int(given["bins"]), "integer")


def launch(launch: Launcher, given: Arrays) -> None:
    bins, quads = int(given["bins"]), -(-int(given["count"]) // 4)
    launch("clear", (bins,), (256,), "counts", "bins")
    launch("tally", (quads,), (256,), "counts", "values", "count")
    launch("narrow", (bins,), (256,), "histogram", "counts", "bins")
