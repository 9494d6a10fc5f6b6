"""Blocked LU factorisation without pivoting. L, whose diagonal of ones is left out, and U share one matrix."""

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, ints

SUMMARY = "blocked LU factorisation of a dense matrix"
SIZES = {"small": {"n": 331}, "light": {"n": 2912}, "normal": {"n": 8000}}
SIDE = 32  # of a tile that a group eliminates
BLOCK = 128  # columns eliminated between updates of the rest
MACROS = {"SIDE": SIDE, "BLOCK": BLOCK}
TOLERANCE = 3e-5


def inputs(rng: np.random.Generator, n: int) -> Arrays:
    # The noise has a norm near 0.7, so the matrix is positive definite and needs no pivots. A dominant diagonal
    # would too, but then the updates would be too slight for the check to see.
    matrix = rng.random((n, n), np.float32)
    matrix -= 0.5
    matrix *= 1.2 / n**0.5
    matrix[np.diag_indices(n)] += 1
    return {"matrix": matrix, **ints(n=n, block=BLOCK)}


def room(given: Arrays) -> Arrays:
    matrix = given["matrix"]
    packed = np.empty(2 * (len(matrix) + 64) * BLOCK, np.float32)  # OpenMP's two strips, in whole, aligned panels
    return {"factors": np.empty_like(matrix), "rest": np.empty_like(matrix), "packed": packed}


def reference(given: Arrays) -> Arrays:
    from scipy.linalg import lu_factor

    factors, pivots = lu_factor(given["matrix"], check_finite=False)
    assert np.array_equal(pivots, np.arange(len(pivots)))  # LAPACK is free to swap rows, and finds no reason
    return {"factors": factors}


def work(given: Arrays) -> Work:
    n = int(given["n"])
    return Work(n * (n - 1) * (4 * n + 1) // 6, 2 * given["matrix"].nbytes)


def launch(launch: Launcher, given: Arrays) -> None:
    n, before = int(given["n"]), "matrix"
    for done in range(0, n, BLOCK):
        for first in range(done, min(done + BLOCK, n), SIDE):
            launch("eliminate", (max(n - first - SIDE, 1), 8), (SIDE, 8), "factors", before, "n", done, first)
        if (left := n - done - BLOCK) > 0:
            launch("update", (-(-left // 4), -(-left // 8)), (32, 8), "rest", before, "factors", "n", done)
        before = "rest"
