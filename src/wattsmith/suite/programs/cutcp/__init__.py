"""The Coulomb potential of atoms on a lattice, smoothed to nothing at a cutoff c: the sum of q (1 - r²/c²)² / r."""

from math import pi

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, floats, ints

SUMMARY = "Coulomb potential on a 3-D lattice, within a cutoff"
SIZES = {
    "small": {"nx": 75, "ny": 43, "nz": 29, "atoms": 1201},
    "light": {"nx": 192, "ny": 192, "nz": 192, "atoms": 12_000},
    "normal": {"nx": 384, "ny": 384, "nz": 384, "atoms": 72_000},
}
WIDE, TALL, DEEP = 16, 8, 8  # a group's points
MACROS = {"WIDE": WIDE, "TALL": TALL, "DEEP": DEEP, "ROOM": 512}
TOLERANCE = 2e-5
SPACING, CUTOFF = 0.5, 12.0  # in ångströms
BIN = 8  # points on a bin's side


def inputs(rng: np.random.Generator, nx: int, ny: int, nz: int, atoms: int) -> Arrays:
    """Atoms are x, y, z and charge, sorted by bin. `starts` has each bin's first, with x the fastest axis."""
    points = (rng.integers(1024 * np.array([nx, ny, nz]), size=(atoms, 3)) + 0.5) / 1024  # never on the lattice
    shape = tuple(-(-side // BIN) for side in (nz, ny, nx))
    bins = np.ravel_multi_index(tuple((points[:, ::-1] // BIN).astype(int).T), shape)
    order = np.argsort(bins, kind="stable")
    return {
        "atoms": np.column_stack([SPACING * points[order], rng.uniform(-1, 1, atoms)]).astype(np.float32, order="C"),
        "starts": np.searchsorted(bins[order], np.arange(np.prod(shape) + 1)).astype(np.int32),
        **ints(nx=nx, ny=ny, nz=nz, bin=BIN),
        **floats(spacing=SPACING, cutoff=CUTOFF),
    }


def _shape(given: Arrays) -> tuple[int, int, int]:
    return int(given["nz"]), int(given["ny"]), int(given["nx"])


def room(given: Arrays) -> Arrays:
    return {"potential": np.empty(_shape(given), np.float32)}


def reference(given: Arrays) -> Arrays:
    """Each atom adds to the cube of points around it, with no use for the bins."""
    spacing, cutoff, potential = float(given["spacing"]), float(given["cutoff"]), np.zeros(_shape(given), np.float32)
    lattice, places = spacing * np.arange(max(potential.shape), dtype=np.float32), given["atoms"][:, 2::-1]
    lows, highs = (np.ceil((places + way) / spacing).astype(int).clip(0, potential.shape) for way in (-cutoff, cutoff))
    for place, charge, low, high in zip(places, given["atoms"][:, 3] / cutoff**4, lows, highs, strict=True):
        cube = tuple(map(slice, low, high))
        z, y, x = (np.square(lattice[side] - centre) for side, centre in zip(cube, place, strict=True))
        squares = z[:, None, None] + (y[:, None] + x)
        terms = cutoff**2 - squares
        np.square(np.maximum(terms, 0, out=terms), out=terms)
        terms /= np.sqrt(squares, out=squares)
        terms *= charge
        potential[cube] += terms
    return {"potential": potential}


def work(given: Arrays) -> Work:
    # The points within reach of an atom, on average: a ball, less what the lattice's faces cut off.
    reach = float(given["cutoff"] / given["spacing"])
    z, y, x = (reach / side for side in _shape(given))
    points = reach**3 * (4 * pi / 3 - pi / 2 * (x + y + z) + 8 / 15 * (x * y + y * z + z * x) - x * y * z / 6)
    # A pair takes 8 operations, the inverse root as one: lines of points share the squares of their offsets.
    moved = 4 * int(np.prod(_shape(given))) + given["atoms"].nbytes + given["starts"].nbytes
    return Work(round(8 * points * len(given["atoms"])), moved)


def launch(launch: Launcher, given: Arrays) -> None:
    nz, ny, nx = _shape(given)
    arguments = ("potential", "atoms", "starts", "nx", "ny", "nz", "bin", "spacing", "cutoff")
    launch("gather", (nx, ny, -(-nz // DEEP)), (WIDE, TALL, 1), *arguments)
