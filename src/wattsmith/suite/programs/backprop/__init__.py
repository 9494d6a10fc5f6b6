"""Train a network of logistic units with one hidden layer, a sample at a time, by back-propagation with momentum.

A row of weights belongs to one unit. Its last is the bias, whose input is 1.
"""

import numpy as np

from wattsmith.suite.base import Arrays, Launcher, Work, floats, ints

SUMMARY = "training steps of a network with one hidden layer"
SIZES = {
    "small": {"width": 9001, "hidden": 19, "outputs": 5, "samples": 3},
    "light": {"width": 393_216, "hidden": 64, "outputs": 10, "samples": 7},
    "normal": {"width": 1_048_576, "hidden": 64, "outputs": 10, "samples": 8},
}
MACROS = {"EACH": 16}  # weights a thread
TOLERANCE = 5e-5
CHUNK = 256 * MACROS["EACH"]
TRAINED = ("inner", "inner_change", "outer", "outer_change")


def inputs(rng: np.random.Generator, width: int, hidden: int, outputs: int, samples: int) -> Arrays:
    # The scales keep the units from saturating, and make weight, gradient and momentum all count in an update.
    shapes = {
        "seen": ((samples, width), 2.0),
        "inner": ((hidden, width), 4 / width**0.5),
        "inner_change": ((hidden, width), 2e-3),
        "outer": ((outputs, hidden + 1), 6 / hidden**0.5),
        "outer_change": ((outputs, hidden + 1), 1e-2),
    }
    drawn = {name: (rng.random(shape, np.float32) - 0.5) * scale for name, (shape, scale) in shapes.items()}
    drawn["seen"][:, -1] = 1
    return {
        **drawn,
        "targets": rng.choice(np.array([0.1, 0.9], np.float32), (samples, outputs)),
        **ints(width=width, hidden=hidden, outputs=outputs, samples=samples),
        **floats(rate=0.1, momentum=0.3),
    }


def room(given: Arrays) -> Arrays:
    hidden, width = given["inner"].shape
    return {
        **{f"new_{name}": np.empty_like(given[name]) for name in TRAINED},
        "answers": np.empty_like(given["targets"]),
        "partial": np.empty((-(-width // CHUNK), hidden), np.float32),
        "active": np.empty(hidden + 1, np.float32),
        "inner_error": np.empty(hidden, np.float32),
        "outer_error": np.empty(int(given["outputs"]), np.float32),
    }


def reference(given: Arrays) -> Arrays:
    from scipy.linalg.blas import saxpy, sgemv, sger, sscal
    from scipy.special import expit

    trained = {f"new_{name}": given[name].copy() for name in TRAINED}
    inner, inner_change, outer, outer_change = trained.values()
    answers = np.empty_like(given["targets"])
    for seen, target, answer in zip(given["seen"], given["targets"], answers, strict=True):
        active = np.append(expit(sgemv(1, inner.T, seen, trans=1)), np.float32(1))
        answer[:] = expit(outer @ active)
        outer_error = answer * (1 - answer) * (target - answer)
        inner_error = (active * (1 - active) * (outer_error @ outer))[:-1]
        layers = ((inner, inner_change, inner_error, seen), (outer, outer_change, outer_error, active))
        for weights, change, error, source in layers:  # all in place
            sscal(given["momentum"], change.ravel())
            sger(given["rate"], source, error, a=change.T, overwrite_a=True)
            saxpy(change.ravel(), weights.ravel())
    return {**trained, "answers": answers}


def work(given: Arrays) -> Work:
    # A weight takes 2 operations forward and 4 to update, and an outer one 2 more to pass the error back. A forward
    # pass rides on the update before it, so only the first needs a read of its own.
    inner, outer, samples = given["inner"].size, given["outer"].size, int(given["samples"])
    return Work((6 * inner + 8 * outer) * samples, (inner + outer) * (4 + 16 * samples) + given["seen"].nbytes)


def launch(launch: Launcher, given: Arrays) -> None:
    hidden, width = given["inner"].shape
    chunks, samples = -(-width // CHUNK), int(given["samples"])
    threads, new = (256 * hidden, chunks), [f"new_{name}" for name in TRAINED]
    launch("forward", threads, (256, 1), "partial", "inner", "seen", "width")
    for sample in range(samples):
        old, pace = new if sample else TRAINED, ("rate", "momentum", sample)
        found = ("answers", "active", "inner_error", "outer_error")
        launch(
            "judge", (256,), (256,), *new[2:], *old[2:], *found, "partial", "targets", chunks, hidden, "outputs", *pace
        )
        ahead = min(sample + 1, samples - 1)
        launch("adjust", threads, (256, 1), *new[:2], *old[:2], "partial", "inner_error", "seen", "width", *pace, ahead)
