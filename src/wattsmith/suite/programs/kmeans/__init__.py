"""Lloyd's iterations: each point joins the nearest centre, and each centre moves to the mean of its points.

Features are whole numbers under 256, as an image descriptor's are, and centres are rounded to whole numbers too. Then
single precision is exact in any order, and rounding cannot flip an assignment. Of equally near centres the first wins.
"""

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, ints

SUMMARY = "k-means clustering: nearest centres, then their new means"
SIZES = {  # sums of up to 8 million points fit 32 bits
    "small": {"count": 3001, "iterations": 4},
    "light": {"count": 1_000_000, "iterations": 8},
    "normal": {"count": 4_000_000, "iterations": 10},
}
FEATURES, CLUSTERS, TILE = 32, 16, 128  # `openmp.c` has the first two as well
MACROS = {"FEATURES": FEATURES, "CLUSTERS": CLUSTERS, "TILE": TILE}
TOLERANCE = 0.0
BLOCK = 4096  # points that stay in the cache, and whose sums are exact in single precision


def inputs(rng: np.random.Generator, count: int, iterations: int) -> Arrays:
    """The clouds overlap and outnumber the clusters, so that points keep changing sides."""
    clouds = rng.integers(64, size=(3 * CLUSTERS, FEATURES), dtype=np.uint8)
    noise = rng.integers(193, size=(count, FEATURES), dtype=np.uint8)
    points = (clouds[rng.integers(len(clouds), size=count)] + noise).astype(np.float32)
    return {"points": points, "seeds": points[:CLUSTERS].copy(), **ints(count=count, iterations=iterations)}


def room(given: Arrays) -> Arrays:
    """`totals` has each iteration's sums of each cluster's features, followed by its number of points."""
    totals = np.empty((int(given["iterations"]), CLUSTERS, FEATURES + 1), np.int32)
    return {"labels": np.empty(given["count"], np.int32), "centres": np.empty_like(given["seeds"]), "totals": totals}


def reference(given: Arrays) -> Arrays:
    points, centres, labels = given["points"], given["seeds"], np.empty(given["count"], np.int32)
    totals, units = np.zeros((int(given["iterations"]), CLUSTERS, FEATURES + 1), np.int32), np.eye(CLUSTERS, dtype="f4")
    for total in totals:
        halves = np.square(centres).sum(1) / 2
        for first in range(0, len(points), BLOCK):
            block = points[first : first + BLOCK]
            scores = block @ centres.T
            scores -= halves
            labels[first : first + BLOCK] = nearest = scores.argmax(1)
            total[:, :-1] += (units.take(nearest, 0).T @ block).astype(np.int32)
            total[:, -1] += np.bincount(nearest, minlength=CLUSTERS)
        sums, sizes = total[:, :-1], total[:, -1:]
        centres = np.where(sizes, np.floor(sums / np.maximum(sizes, 1) + 0.5), centres).astype(np.float32)
    return {"labels": labels, "centres": centres, "totals": totals}


def work(given: Arrays) -> Work:
    """A point takes a dot product and a comparison for each centre, and is added to one."""
    visits = int(given["count"]) * int(given["iterations"])
    return Work(visits * (CLUSTERS * (2 * FEATURES + 1) + FEATURES), visits * 4 * (FEATURES + 1))


def launch(launch: Launcher, given: Arrays) -> None:
    threads = min(-(-int(given["count"]) // 4), 2048 * TILE)  # several tiles a group, so that atomics are few
    launch("begin", (CLUSTERS * (FEATURES + 1),), (TILE,), "centres", "totals", "seeds", "iterations")
    for iteration in range(given["iterations"]):
        launch("assign", (threads,), (TILE,), "labels", "totals", "points", "centres", "count", iteration)
        launch("update", (CLUSTERS * FEATURES,), (TILE,), "centres", "totals", iteration)
