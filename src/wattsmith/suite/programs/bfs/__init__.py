"""The fewest edges from one node to each of a directed graph's, or -1 where there is no way."""

from itertools import count

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, ints

SUMMARY = "breadth-first distances in an irregular graph"
SIZES = {"small": {"nodes": 20_011}, "light": {"nodes": 4_000_000}, "normal": {"nodes": 16_000_000}}
MACROS = {"GROUP": 256, "BATCH": 1024}
TOLERANCE = None
LEVELS_A_READ = 8  # a level past the last costs less than waiting to learn that it is one
BLOCK = 8192  # nodes whose edges stay in the cache


def inputs(rng: np.random.Generator, nodes: int) -> Arrays:
    """A node has about eight edges, but some have none and some hundreds. Three in four go to a node nearby."""
    degrees = np.minimum(rng.lognormal(1.6, 1.0, nodes), 2000).astype(np.int32)
    starts = np.concatenate([[0], degrees.cumsum()]).astype(np.int32)
    targets = rng.integers(nodes, size=starts[-1], dtype=np.int32)
    near = rng.integers(4, size=len(targets), dtype=np.uint8) > 0
    targets = np.where(near, (np.repeat(np.arange(nodes, dtype=np.int32), degrees) + targets % 1024) % nodes, targets)
    targets -= targets % 32 == 31  # so that these cannot be reached
    return {"starts": starts, "targets": targets, **ints(nodes=nodes, source=int(np.argmax(degrees >= 4)))}


def room(given: Arrays) -> Arrays:
    nodes = int(given["nodes"])
    lists = {name: np.empty(nodes, np.int32) for name in ("levels", "even", "odd")}
    sets = {name: np.empty(-(-nodes // 64), np.uint64) for name in ("seen", "older", "frontier")}
    return {**lists, **sets, "sizes": np.empty(3, np.int32)}


def reference(given: Arrays) -> Arrays:
    """About twice as fast as SciPy's search, whose queue visits memory in no order."""
    starts, targets = given["starts"], given["targets"]
    levels, seen = np.full(given["nodes"], -1, np.int32), np.zeros(given["nodes"], bool)
    frontier, depth = np.array([given["source"]]), 0
    while len(frontier):
        levels[frontier], seen[frontier], depth = depth, True, depth + 1
        for first in range(0, len(frontier), BLOCK):
            nodes = frontier[first : first + BLOCK]
            degrees = (ends := starts[nodes + 1]) - starts[nodes]
            edges = np.repeat(ends - degrees.cumsum(), degrees)
            seen[targets.take(edges + np.arange(len(edges))).astype(np.intp)] = True
        frontier = np.flatnonzero(seen & (levels < 0))
    return {"levels": levels}


def work(given: Arrays) -> Work:
    """An operation is following an edge, so only a search can tell how many there are."""
    reached = reference(given)["levels"] >= 0
    edges = int(np.diff(given["starts"])[reached].sum())
    return Work(edges, 8 * edges + 8 * int(reached.sum()) + 4 * len(reached), "integer")


def launch(launch: Launcher, given: Arrays) -> None:
    nodes, group = int(given["nodes"]), (MACROS["GROUP"],)
    launch("begin", (nodes,), group, "levels", "even", "sizes", "nodes", "source")
    threads = (min(-(-nodes // 16), 1 << 18),)
    for depth in count():
        queues = ("even", "odd") if depth % 2 else ("odd", "even")
        launch("expand", threads, group, "levels", *queues, "sizes", "starts", "targets", depth)
        if (depth + 1) % LEVELS_A_READ == 0 and not launch.read("sizes")[(depth + 1) % 3]:
            return
