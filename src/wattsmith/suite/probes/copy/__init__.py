"""The memory's side of the roofline."""

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, ints

SUMMARY = "a copy of an array that no cache holds"
SIZES = {"small": {"quads": 2**22 + 1}, "light": {"quads": 2**24}, "normal": {"quads": 2**26}}
MACROS: dict[str, int] = {}
TOLERANCE = 0.0


def inputs(rng: np.random.Generator, quads: int) -> Arrays:
    return {"source": rng.integers(0, 2**31, 4 * quads, np.int32), **ints(quads=quads)}


def room(given: Arrays) -> Arrays:
    return {"copied": np.empty_like(given["source"])}


def reference(given: Arrays) -> Arrays:
    return {"copied": given["source"]}


def work(given: Arrays) -> Work:
    return Work(0, 2 * given["source"].nbytes)


def launch(launch: Launcher, given: Arrays) -> None:
    launch("copy", (int(given["quads"]),), (256,), "copied", "source", "quads")
