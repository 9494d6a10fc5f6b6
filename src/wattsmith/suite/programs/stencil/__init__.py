"""Jacobi sweeps of a seven-point stencil over a 3-D grid, whose faces stay as they are."""

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, double_buffered, floats, ints

SUMMARY = "seven-point Jacobi sweeps over a 3-D grid"
SIZES = {
    "small": {"nx": 71, "ny": 37, "nz": 43, "sweeps": 3},
    "light": {"nx": 512, "ny": 384, "nz": 256, "sweeps": 4},
    "normal": {"nx": 512, "ny": 512, "nz": 512, "sweeps": 8},
}
MACROS = {"DEPTH": 16}
TOLERANCE = 1e-5


def inputs(rng: np.random.Generator, nx: int, ny: int, nz: int, sweeps: int) -> Arrays:
    grid = rng.random((nz, ny, nx), np.float32)
    return {"grid": grid, **ints(nx=nx, ny=ny, nz=nz, sweeps=sweeps), **floats(own=0.4, beside=0.1)}


def room(given: Arrays) -> Arrays:
    return {"result": np.empty_like(given["grid"]), "spare": np.empty_like(given["grid"])}


def reference(given: Arrays) -> Arrays:
    grid, inner = given["grid"].copy(), slice(1, -1)
    for _ in range(given["sweeps"]):
        around = grid[:-2, inner, inner] + grid[2:, inner, inner]
        for part in (grid[inner, :-2, inner], grid[inner, 2:, inner], grid[inner, inner, :-2], grid[inner, inner, 2:]):
            around += part
        around *= given["beside"]
        grid[inner, inner, inner] *= given["own"]
        grid[inner, inner, inner] += around
    return {"result": grid}


def work(given: Arrays) -> Work:
    inner, sweeps = int(np.prod(np.subtract(given["grid"].shape, 2))), int(given["sweeps"])
    return Work(8 * inner * sweeps, 2 * given["grid"].nbytes * sweeps)


def launch(launch: Launcher, given: Arrays) -> None:
    nz, ny, nx = given["grid"].shape
    for after, before in double_buffered("grid", int(given["sweeps"])):
        threads = (nx, ny, -(-nz // MACROS["DEPTH"]))
        launch("sweep", threads, (64, 4, 1), after, before, "nx", "ny", "nz", "own", "beside")
