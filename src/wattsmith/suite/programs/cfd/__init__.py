"""The Euler equations by finite volumes on tetrahedra: Rusanov's flux, local time steps and three Runge-Kutta stages.

A state is five rows: density, three of momentum, and energy. A normal points outwards, and is as long as its face's
area. A local time step is proportional to the cell's volume, which therefore cancels.
"""

from itertools import permutations

import numpy as np

from wattsmith.kernels.base import Array
from wattsmith.suite.base import Arrays, Launcher, Work, floats, ints

SUMMARY = "3-D Euler flow by finite volumes on an unstructured mesh"
SIZES = {  # in boxes of six cells
    "small": {"nx": 13, "ny": 7, "nz": 5, "steps": 3},
    "light": {"nx": 70, "ny": 30, "nz": 30, "steps": 6},
    "normal": {"nx": 140, "ny": 60, "nz": 60, "steps": 8},
}
WALL, FAR, STAGES = -1, -2, 3
MACROS = {"WALL": WALL, "STAGES": STAGES}
TOLERANCE = 1e-5
BLOCK = 4096  # cells whose temporaries stay in the cache


def _mesh(rng: np.random.Generator, shape: tuple[int, int, int]) -> tuple[Array, Array]:
    """A channel along x with a bump on its floor. Each box is cut into the six walks along its three axes."""
    points = np.indices(np.add(shape, 1).tolist()) + rng.uniform(-0.15, 0.15, (3, *np.add(shape, 1)))
    points[2] += 0.2 * (shape[2] - points[2]) * np.sin(np.pi * points[0] / shape[0]) ** 4
    walks, boxes, axes = list(permutations(range(3))), np.indices(shape), np.eye(3, dtype=int)
    firsts, strides = 6 * np.arange(np.prod(shape)).reshape(shape), (6 * shape[1] * shape[2], 6 * shape[2], 6)
    neighbours, normals = np.empty((4, *shape, 6), np.int32), np.empty((4, 3, *shape, 6), np.float32)
    for at, (a, b, c) in enumerate(walks):
        offsets = np.cumsum([(0, 0, 0), axes[a], axes[b], axes[c]], 0)
        corners = [points[:, x : x + shape[0], y : y + shape[1], z : z + shape[2]] for x, y, z in offsets]
        beyond = (((b, c, a), a, 1), ((b, a, c), a, 0), ((a, c, b), a, 0), ((c, a, b), c, -1))
        for face, (walk, axis, move) in enumerate(beyond):  # a face lies opposite the corner of its number
            inside = (boxes[axis] + move >= 0) & (boxes[axis] + move < shape[axis])
            cell = firsts + move * strides[axis] + walks.index(walk)
            neighbours[face, ..., at] = np.where(inside, cell, WALL if axis else FAR)
            p, q, r = corners[:face] + corners[face + 1 :]
            normal = np.cross(q - p, r - p, axis=0) / 2
            normals[face, ..., at] = normal * np.sign((normal * (p - corners[face])).sum(0))
    return neighbours.reshape(4, -1), normals.reshape(4, 3, -1)


def inputs(rng: np.random.Generator, nx: int, ny: int, nz: int, steps: int) -> Arrays:
    neighbours, normals = _mesh(rng, (nx, ny, nz))
    cells = neighbours.shape[1]
    # Numbered as by a mesh generator: near cells have near numbers, but follow no pattern.
    order = np.argsort(np.arange(cells) + rng.uniform(0, 200, cells))
    numbers = np.concatenate([np.argsort(order), [FAR, WALL]]).astype(np.int32)
    far = np.array([1.4, 1.68, 0.1, -0.05, 3.51], np.float32)  # about Mach 1.2
    return {
        "initial": far[:, None] + rng.uniform(-0.2, 0.2, (5, cells)).astype(np.float32),
        "neighbours": numbers[neighbours.take(order, 1)],
        "normals": normals.take(order, 2),
        "far": far,
        **ints(cells=cells, steps=steps),
        **floats(heats=1.4, courant=1.5),  # the ratio of specific heats
    }


def room(given: Arrays) -> Arrays:
    states = {name: np.empty_like(given["initial"]) for name in ("state", "first", "second")}
    return {**states, "paces": np.empty(given["cells"], np.float32)}


def _flux(state: Array, normals: Array, areas: Array, heats: Array) -> tuple[Array, Array]:
    """Through each face, with the speed of the fastest wave times the area."""
    density, momentum, energy = state[0], state[1:4], state[4]
    pressure = (heats - 1) * (energy - (momentum * momentum).sum(0) / (2 * density))
    across = (momentum * normals).sum(0) / density
    flux = state * across
    flux[1:4] += pressure * normals
    flux[4] += pressure * across
    return flux, np.abs(across) + np.sqrt(heats * pressure / density) * areas


def reference(given: Arrays) -> Arrays:
    state, paces = given["initial"], np.empty(given["cells"], np.float32)
    all_areas = np.sqrt(np.square(given["normals"]).sum(1))
    for turn in range(STAGES * int(given["steps"])):
        if (stage := turn % STAGES) == 0:
            base = state
        before, state = state, np.empty_like(state)
        for first in range(0, len(paces), BLOCK):
            part = slice(first, first + BLOCK)
            neighbours, normals = given["neighbours"][:, part], given["normals"][..., part].swapaxes(0, 1)
            own, other, areas = before[:, None, part], before.take(neighbours, 1), all_areas[:, part]
            face, cell = np.nonzero(neighbours < 0)
            mirrored, unit = own[:, 0, cell], normals[:, face, cell] / areas[face, cell]
            mirrored[1:4] -= 2 * (mirrored[1:4] * unit).sum(0) * unit
            other[:, face, cell] = np.where(neighbours[face, cell] == WALL, mirrored, given["far"][:, None])
            (flux, wave), (other_flux, other_wave) = (_flux(of, normals, areas, given["heats"]) for of in (own, other))
            wave = np.maximum(wave, other_wave)
            if stage == 0:
                paces[part] = given["courant"] / wave.sum(0)
            flux += other_flux
            other -= own
            other *= wave
            flux -= other
            state[:, part] = base[:, part] - paces[part] / (2 * (STAGES - stage)) * flux.sum(1)
    return {"state": state, "paces": paces}


def work(given: Arrays) -> Work:
    """A cell's stage is 13 for pressure and sound, 68 for each face that it shares with another, and 26 to update."""
    cell_steps = int(given["cells"]) * int(given["steps"])
    words = STAGES * (4 + 12 + 5 + 5 + 1) + (STAGES - 1) * 5
    return Work(cell_steps * STAGES * (13 + 68 * 4 // 2 + 26), cell_steps * 4 * words)


def launch(launch: Launcher, given: Arrays) -> None:
    fixed = ("paces", "neighbours", "normals", "far", "cells", "heats", "courant")
    for step in range(given["steps"]):
        base = "state" if step else "initial"
        for stage, (after, before) in enumerate((("first", base), ("second", "first"), ("state", "second"))):
            launch("advance", (int(given["cells"]),), (128,), after, before, base, *fixed, stage)
