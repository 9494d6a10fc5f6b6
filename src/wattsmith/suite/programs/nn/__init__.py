"""The records nearest to each query, by distance in degrees of latitude and longitude, the short way round.

Places are multiples of 1/256 of a degree, so a squared distance is exact in single precision up to 16 degrees, and
rounding cannot change the order. Of equally near records the first comes first.

The K nearest records lie in the K tiles whose own nearest are nearest. So one sweep finds each tile's least distance,
and only K tiles are looked at again.
"""

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, ints

SUMMARY = "the ten nearest of many latitude and longitude records"
SIZES = {  # of K tiles or more
    "small": {"count": 50_021, "queries": 67},
    "light": {"count": 16_000_000, "queries": 64},
    "normal": {"count": 64_000_000, "queries": 64},
}
K, TILE, GROUP, LANES = 10, 2048, 256, 64  # `openmp.c` has the first two as well
MACROS = {"K": K, "TILE": TILE, "GROUP": GROUP, "LANES": LANES}
TOLERANCE = 1e-5
BLOCK = 32_768  # records whose temporaries stay in the cache


def inputs(rng: np.random.Generator, count: int, queries: int) -> Arrays:
    latitudes, longitudes = (
        rng.integers(-256 * limit, 256 * limit, count + queries, np.int32).astype(np.float32) / 256
        for limit in (90, 180)
    )
    twins = rng.integers(count, size=count // 16)  # so that there are ties at any size
    for degrees in (latitudes, longitudes):
        degrees[: len(twins)] = degrees[twins]
    longitudes[count] = -180  # its neighbours lie on both sides of the date line
    latitudes[-1], longitudes[-1] = latitudes[count - 1] + 1 / 256, longitudes[count - 1]  # and the last record counts
    places = np.stack([latitudes[count:], longitudes[count:]], 1)
    records = {"latitudes": latitudes[:count], "longitudes": longitudes[:count]}
    return {**records, "places": places, **ints(count=count, queries=queries)}


def room(given: Arrays) -> Arrays:
    queries, tiles = int(given["queries"]), -(-int(given["count"]) // TILE)
    return {
        "nearest": np.empty((queries, K), np.int32),
        "distances": np.empty((queries, K), np.float32),
        "minima": np.empty((queries, tiles), np.float32),
    }


def reference(given: Arrays) -> Arrays:
    shape = (int(given["queries"]), K)
    nearest, squares = np.zeros(shape, np.int32), np.full(shape, np.inf, np.float32)
    for first in range(0, given["count"], BLOCK):
        latitudes, longitudes = given["latitudes"][first : first + BLOCK], given["longitudes"][first : first + BLOCK]
        for query, (latitude, longitude) in enumerate(given["places"]):
            north, east = latitudes - latitude, longitudes - longitude
            np.minimum(np.abs(east, out=east), 360 - east, out=east)
            north *= north
            north += np.square(east, out=east)
            if len(closer := np.flatnonzero(north < squares[query, -1])):
                both = np.concatenate([squares[query], north[closer]])
                best = both.argsort(kind="stable")[:K]
                nearest[query], squares[query] = np.concatenate([nearest[query], first + closer])[best], both[best]
    return {"nearest": nearest, "distances": np.sqrt(squares)}


def work(given: Arrays) -> Work:
    """A pair takes two differences, two to wrap the longitude, three for the square, and a comparison."""
    count, queries = int(given["count"]), int(given["queries"])
    return Work(8 * count * queries, 8 * count + 8 * queries * (K + 1))


def launch(launch: Launcher, given: Arrays) -> None:
    queries, tiles = int(given["queries"]), -(-int(given["count"]) // TILE)
    shared = ("minima", "latitudes", "longitudes", "places", "count")
    launch("sweep", (tiles * GROUP, -(-queries // LANES)), (GROUP, 1), *shared, "queries")
    launch("pick", (queries * GROUP,), (GROUP,), "nearest", "distances", *shared)
