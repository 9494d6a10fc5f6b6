"""A chip's temperature in explicit time steps.

A cell is heated by its power, trades heat with its four neighbours, and loses some to the air. Edges are insulated.
"""

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, double_buffered, floats, ints

SUMMARY = "a chip's temperature under a power map, by a five-point stencil"
SIZES = {
    "small": {"nx": 301, "ny": 157, "steps": 5},
    "light": {"nx": 6144, "ny": 4096, "steps": 8},
    "normal": {"nx": 8192, "ny": 8192, "steps": 16},
}
MACROS = {"ROWS": 8}
TOLERANCE = 2e-6
UNITS = 12  # on each side of the floor plan


def inputs(rng: np.random.Generator, nx: int, ny: int, steps: int) -> Arrays:
    plan = rng.random((UNITS, UNITS), np.float32)
    power = rng.random((ny, nx), np.float32)
    power *= plan[np.arange(ny) * UNITS // ny][:, np.arange(nx) * UNITS // nx]
    celsius = 50 + 40 * rng.random((ny, nx), np.float32)
    # The step over a cell's heat capacity, and that times each conductance. Their sum keeps the steps stable.
    shares = floats(heating=1.5, along_x=0.21, along_y=0.17, to_air=0.02)
    return {"celsius": celsius, "power": power, **ints(nx=nx, ny=ny, steps=steps), **shares, **floats(air=35)}


def room(given: Arrays) -> Arrays:
    return {"result": np.empty_like(given["celsius"]), "spare": np.empty_like(given["celsius"])}


def reference(given: Arrays) -> Arrays:
    padded = np.pad(given["celsius"], 1)
    celsius, source = padded[1:-1, 1:-1], given["heating"] * given["power"] + given["to_air"] * given["air"]
    kept = np.float32(1 - 2 * float(given["along_x"]) - 2 * float(given["along_y"]) - float(given["to_air"]))
    beside, around = np.empty_like(source), np.empty_like(source)
    for _ in range(given["steps"]):
        padded[[0, -1]] = padded[[1, -2]]
        padded[:, [0, -1]] = padded[:, [1, -2]]
        np.add(padded[1:-1, :-2], padded[1:-1, 2:], out=beside)
        np.add(padded[:-2, 1:-1], padded[2:, 1:-1], out=around)
        beside *= given["along_x"]
        around *= given["along_y"]
        celsius *= kept
        for part in (beside, around, source):
            celsius += part
    return {"result": celsius}


def work(given: Arrays) -> Work:
    updates = given["celsius"].size * int(given["steps"])
    return Work(10 * updates, 12 * updates)  # with the constants gathered, as the kernels have them


def launch(launch: Launcher, given: Arrays) -> None:
    ny, nx = given["celsius"].shape
    constants = ("nx", "ny", "heating", "along_x", "along_y", "to_air", "air")
    for after, before in double_buffered("celsius", int(given["steps"])):
        launch("advance", (nx, -(-ny // MACROS["ROWS"])), (128, 2), after, before, "power", *constants)
