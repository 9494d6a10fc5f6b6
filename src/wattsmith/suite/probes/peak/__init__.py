"""The arithmetic side of the roofline: many chains of multiply-adds that wait for nothing."""

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, floats, ints

SUMMARY = "independent chains of FP32 multiply-adds"
SIZES = {
    "small": {"count": 2**17, "rounds": 1024},
    "light": {"count": 2**21, "rounds": 4096},
    "normal": {"count": 2**25, "rounds": 4096},
}
MACROS = {"CHAINS": 32}
TOLERANCE = 1e-3


def inputs(rng: np.random.Generator, count: int, rounds: int) -> Arrays:
    return {
        "starts": rng.random(count, np.float32),
        **ints(count=count, rounds=rounds),
        **floats(keep=0.9995, add=0.001),
    }


def room(given: Arrays) -> Arrays:
    return {"ends": np.empty_like(given["starts"])}


def reference(given: Arrays) -> Arrays:
    keep = float(given["keep"])
    kept = keep ** int(given["rounds"])
    return {"ends": given["starts"] * kept + float(given["add"]) * (1 - kept) / (1 - keep)}


def work(given: Arrays) -> Work:
    return Work(2 * given["starts"].size * int(given["rounds"]), 2 * given["starts"].nbytes)


def launch(launch: Launcher, given: Arrays) -> None:
    launch("peak", (given["starts"].size // MACROS["CHAINS"],), (256,), "ends", "starts", "rounds", "keep", "add")
