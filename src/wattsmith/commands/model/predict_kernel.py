"""`predict` from a kernel's source, which need never have run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from wattsmith.commands.model.predictions import Predictions
from wattsmith.core.errors import BadInput
from wattsmith.core.methods import CODES
from wattsmith.core.objective import Objective
from wattsmith.core.setting import Setting
from wattsmith.core.sweep import Sweep, Workload, listed, require, shown
from wattsmith.kernels.static.extract import Counted, count_file, count_source
from wattsmith.kernels.static.tally import GUESSED
from wattsmith.models.curves.choice import gains
from wattsmith.models.source.model import SourceModel
from wattsmith.models.source.shipped import is_shipped, path_of
from wattsmith.models.source.terms import CLASSES
from wattsmith.models.stored import read_models
from wattsmith.store.result import Result, source_name
from wattsmith.store.sweep import read_sweep

MOST_KERNELS = 1000
MOSTLY_LOOPS = 4  # times the instructions that are written
SHIPPED = "This model is of a {}, and other GPUs differ. `wattsmith model collect` measures yours."
LOOPS_UNSEEN = "This model counts a loop's body once, and most of the work is in loops in {}."


@dataclass(frozen=True)
class Request:
    path: str
    model: str
    defines: Sequence[str] = ()
    includes: Sequence[str] = ()
    kernels: Sequence[str] = ()  # none for all
    runs: str | None = None  # a sweep file


def predict(request: Request, objective: Objective, max_risk: float) -> Result:
    model, name = _model(request.model, request.path.lower().endswith(".cl")), source_name(request.path)
    sweep = Sweep("", []) if request.runs is None else read_sweep(request.runs)
    kernels = _named(count_file(request.path, model.code, request.defines, request.includes), request.kernels, name)
    ran = _matched(sweep, kernels)
    predictions, notes = Predictions(model, objective, max_risk), [*sweep.notes, *_notes(model, kernels)]
    for kernel in kernels:
        runs = predictions.runs(sweep, ran[kernel.name]) if kernel.name in ran else None
        require(sweep, "power_w", points=[runs.default] if runs else [])
        predictions.add_source(kernel.name, kernel.features, runs)
    if ran and (rest := [kernel.name for kernel in kernels if kernel.name not in ran]):
        notes.append(f"{sweep.name} has no run of {listed(rest)}.")
    notes += [SHIPPED.format(model.gpu)] * is_shipped(request.model)
    return predictions.result(name, source_name(request.model), sweep.simulated, notes)


def model_gpu(model: str) -> str | None:
    return _model(model, opencl=True).gpu


def candidate_settings(
    model: str,
    source: str,
    language: Literal["opencl", "cuda"],
    kernel: str,
    defines: Sequence[str],
    includes: Sequence[str],
    objective: Objective,
) -> tuple[list[Setting], list[str]]:
    """The best setting if the kernel is as predicted, at either end of its intervals, or half way there. And notes."""
    fitted = _model(model, language == "opencl")
    (counted,) = _named(count_source(source, language, fitted.code, defines, includes), [kernel], "the source")
    prediction = fitted.predict(counted.features)
    assert prediction.interval is not None
    middle, (low, high) = np.append(prediction.log_time, prediction.log_energy), prediction.interval
    steps, best = np.where(fitted.grid.depths.min(axis=1) >= 0, fitted.grid.distances, np.inf), []  # none upwards
    for curve in (middle, low, high, (middle + low) / 2, (middle + high) / 2):
        time, energy = np.split(curve, 2)
        within = time <= math.log1p(objective.max_slowdown)
        worth = np.where(within & np.isfinite(steps), gains(time, energy, objective), -np.inf)
        # With nothing in the limit, the mildest step down is still worth a trial.
        best.append(int(worth.argmax() if np.isfinite(worth.max()) else steps.argmin()))
    unlike = [f"The kernel is unlike those that the model has seen: {reason}." for reason in prediction.unlike]
    return [prediction.settings[at] for at in sorted(set(best))], [*_notes(fitted, [counted]), *unlike]


def _model(name: str, opencl: bool) -> SourceModel:
    model = read_models(path_of(name)).of_source
    if model is None:
        raise BadInput(
            f"{source_name(name)} predicts only from measured runs. Train it on a sweep with static_* columns, such as "
            "`wattsmith model collect` writes."
        )
    if model.code == "ir" and not opencl:
        raise BadInput(
            f"{source_name(name)} was trained on counts from {CODES['ir']}, which only OpenCL C gives. "
            "Give a model of PTX."
        )
    return model


def _named(kernels: Sequence[Counted], wanted: Sequence[str], source: str) -> list[Counted]:
    by_name = {kernel.name: kernel for kernel in kernels}
    if missing := [name for name in wanted if name not in by_name]:
        raise BadInput(f"{source} has no kernel {shown(missing[0])}. It has {listed(list(by_name), 10)}.")
    if len(wanted or kernels) > MOST_KERNELS:
        raise BadInput(f"{source} has over {MOST_KERNELS:,} kernels. Name some with --kernel.")
    return [by_name[name] for name in dict.fromkeys(wanted)] or list(kernels)


def _matched(sweep: Sweep, kernels: Sequence[Counted]) -> dict[str, Workload]:
    """By name, unless there is just one of each."""
    names = [kernel.name for kernel in kernels]
    if len(sweep.workloads) == len(kernels) == 1:
        return {names[0]: sweep.workloads[0]}
    ran = {workload.name: workload for workload in sweep.workloads if workload.name in names}
    if sweep.workloads and not ran:
        raise BadInput(
            f"no workload of {sweep.name} is named like a kernel ({listed(names)}). Rename the one that ran."
        )
    return ran


def _notes(model: SourceModel, kernels: Sequence[Counted]) -> list[str]:
    sees_loops = "loop_bytes" in model.names
    notes = [
        f"{shown(kernel.name)}: {note}"
        for kernel in kernels
        for note in kernel.notes
        if sees_loops or not note.endswith(GUESSED)
    ]
    looped = [
        kernel.name
        for kernel in kernels
        if sum(kernel.features[f"loop_{name}"] for name in CLASSES) > MOSTLY_LOOPS * kernel.features["instructions"]
    ]
    return notes + [LOOPS_UNSEEN.format(listed(looped))] * bool(looped and not sees_loops)
