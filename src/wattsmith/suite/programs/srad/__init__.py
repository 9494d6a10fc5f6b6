"""Speckle-reducing anisotropic diffusion, after Yu and Acton.

Each iteration measures the speckle, q0² = variance / mean², over the whole image. A pixel whose own variation q² is
greater is taken for an edge, and conducts less: 1 / (1 + (q² - q0²) / (q0² (1 + q0²))), and at most 1.
"""

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, double_buffered, floats, ints

SUMMARY = "speckle removal by anisotropic diffusion"
SIZES = {
    "small": {"nx": 1091, "ny": 77, "iterations": 3},
    "light": {"nx": 4096, "ny": 4096, "iterations": 10},
    "normal": {"nx": 8192, "ny": 8192, "iterations": 10},
}
WIDE, TALL = 64, 32  # a group's tile
MACROS = {"WIDE": WIDE, "TALL": TALL}
TOLERANCE = 1e-5
PATCHES = 9  # on each side of the scene


def inputs(rng: np.random.Generator, nx: int, ny: int, iterations: int) -> Arrays:
    scene = 0.5 + rng.random((PATCHES, PATCHES), np.float32)
    image = rng.standard_exponential((ny, nx), np.float32)
    image += 0.1
    image *= scene[np.arange(ny) * PATCHES // ny][:, np.arange(nx) * PATCHES // nx]
    return {"image": image, **ints(nx=nx, ny=ny, iterations=iterations), **floats(rate=0.5)}


def _tiles(given: Arrays) -> tuple[int, int]:
    return -(-int(given["nx"]) // WIDE), -(-int(given["ny"]) // TALL)


def room(given: Arrays) -> Arrays:
    return {
        "result": np.empty_like(given["image"]),
        "spare": np.empty_like(given["image"]),
        "speckle": np.empty(int(given["iterations"]), np.float32),
        "partial": np.empty((*_tiles(given), 2), np.float32),
    }


def reference(given: Arrays) -> Arrays:
    image, speckle = given["image"].copy(), np.empty(int(given["iterations"]), np.float32)
    ny, nx = image.shape
    down, across = np.zeros((ny + 1, nx), np.float32), np.zeros((ny, nx + 1), np.float32)  # 0 over the border
    laplacian, variation, spare = (np.empty_like(image) for _ in range(3))
    for iteration in range(len(speckle)):
        mean, square = (part.sum(1).sum(dtype=float) / image.size for part in (image, np.square(image, out=spare)))
        speckle[iteration] = q0 = float(square / mean**2 - 1)
        np.subtract(image[1:], image[:-1], out=down[1:-1])
        np.subtract(image[:, 1:], image[:, :-1], out=across[:, 1:-1])
        np.subtract(down[1:], down[:-1], out=laplacian)
        laplacian += across[:, 1:]
        laplacian -= across[:, :-1]
        laplacian *= 0.25
        np.square(down[1:], out=variation)
        for slope in (down[:-1], across[:, 1:], across[:, :-1]):
            variation += np.square(slope, out=spare)
        variation *= 0.5
        variation -= np.square(laplacian, out=spare)
        laplacian += image
        variation /= np.square(laplacian, out=spare)
        variation += q0 * q0
        conductance = np.minimum(np.divide(q0 * (1 + q0), variation, out=spare), 1, out=spare)
        conductance *= given["rate"] / 4
        down[:-1] *= conductance
        across[:, :-1] *= conductance
        for gained, lost in ((down[1:], down[:-1]), (across[:, 1:], across[:, :-1])):
            image += gained
            image -= lost
    return {"result": image, "speckle": speckle}


def work(given: Arrays) -> Work:
    # A pixel takes 3 operations for the statistics, 24 for its conductance and 8 to diffuse. The statistics ride
    # on the sweep before, so only the first need a read of their own.
    pixels, iterations = given["image"].size, int(given["iterations"])
    return Work(35 * pixels * iterations, 4 * pixels * (2 * iterations + 1))


def launch(launch: Launcher, given: Arrays) -> None:
    across, down = _tiles(given)
    launch("survey", (256 * across, down), (256, 1), "partial", "image", "nx", "ny")
    for iteration, (after, before) in enumerate(double_buffered("image", int(given["iterations"]))):
        launch("measure", (256,), (256,), "speckle", "partial", across * down, "nx", "ny", iteration)
        arguments = (after, "partial", before, "speckle", "nx", "ny", "rate", iteration)
        launch("diffuse", (256 * across, down), (256, 1), *arguments)
