"""The Q of MRI reconstruction from a scan off the grid: for each voxel x, the sum of |φ|² exp(2πi k·x) over samples."""

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, ints

SUMMARY = "a non-uniform Fourier sum for MRI reconstruction"
SIZES = {
    "small": {"voxels": 2741, "samples": 601},
    "light": {"voxels": 64**3, "samples": 3072},
    "normal": {"voxels": 224**3, "samples": 512},
}
MACROS = {"EACH": 4}  # voxels a thread
TOLERANCE = 1e-4  # a phase of many turns is rounded before its sine is taken


def inputs(rng: np.random.Generator, voxels: int, samples: int) -> Arrays:
    return {
        "places": rng.random((3, voxels), np.float32) - 0.5,  # in fields of view
        "waves": 24 * (rng.random((samples, 3), np.float32) - 0.5),  # k, in turns across the field
        "phi": rng.standard_normal((samples, 2), np.float32),
        **ints(voxels=voxels, samples=samples),
    }


def room(given: Arrays) -> Arrays:
    real, imaginary = (np.empty_like(given["places"][0]) for _ in range(2))
    return {"real": real, "imaginary": imaginary, "strength": np.empty(len(given["phi"]), np.float32)}


def reference(given: Arrays) -> Arrays:
    places, strength = given["places"].T, np.square(given["phi"]).sum(1)
    waves = np.ascontiguousarray(2 * np.pi * given["waves"].T)
    real, imaginary = np.empty((2, len(places)), np.float32)
    batch = max(1, 2**16 // len(strength))  # whose phases stay in the cache
    for first in range(0, len(places), batch):
        part = slice(first, first + batch)
        phases = places[part] @ waves
        real[part] = np.cos(phases) @ strength
        imaginary[part] = np.sin(phases, out=phases) @ strength
    return {"real": real, "imaginary": imaginary}


def work(given: Arrays) -> Work:
    # A pair takes 5 operations for its phase and 4 for the sums. A sine or cosine counts as one, though it costs more.
    voxels, samples = int(given["voxels"]), int(given["samples"])
    return Work(11 * voxels * samples + 3 * samples, 20 * (voxels + samples))


def launch(launch: Launcher, given: Arrays) -> None:
    threads = -(-int(given["voxels"]) // MACROS["EACH"])
    launch("transform", (threads,), (256,), "real", "imaginary", "places", "waves", "phi", "voxels", "samples")
