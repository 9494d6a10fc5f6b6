"""Trials in the T4 format, version 1.0.0."""

from collections.abc import Sequence
from typing import Any

from wattsmith.core.outcome import Failure
from wattsmith.tuning.goal import ConfigTrial, Goal

INVALIDITIES = {None: "correct", Failure.COMPILE: "compile", Failure.HANG: "timeout", Failure.WRONG: "correctness"}


def as_t4(trials: Sequence[ConfigTrial], goal: Goal, device: str | None, kernel: str | None) -> dict[str, Any]:
    objectives = ["time", "energy"] if goal.name == "front" else [goal.name]
    return {
        "schema_version": "1.0.0",
        "metadata": {"timeunit": "milliseconds", "device_name": device, "kernel_name": kernel},
        "results": [_result(trial, goal) | {"objectives": objectives} for trial in trials],
    }


def _result(trial: ConfigTrial, goal: Goal) -> dict[str, Any]:
    outcome = trial.outcome
    figures = {
        **({} if goal.name == "front" else {goal.name: (goal.value(outcome), goal.unit)}),
        "time": (outcome.time_s and 1000 * outcome.time_s, "ms"),
        "energy": (outcome.energy_j, "J"),
        "power": (outcome.power_w, "W"),
        "core_freq": (outcome.achieved.core_mhz, "MHz"),
        "mem_freq": (outcome.achieved.mem_mhz, "MHz"),
        "temperature": (outcome.temperature_c, "C"),
    }
    figures = {name: (value, "") for name, value in outcome.figures.items()} | figures
    return {
        "configuration": dict(trial.config),
        "times": {"runtimes": [1000 * time_s for time_s in outcome.times_s]},
        "invalidity": INVALIDITIES.get(outcome.failure, "runtime"),
        "correctness": int(not outcome.failure),
        "measurements": [
            {"name": name, "value": value, "unit": unit} for name, (value, unit) in figures.items() if value is not None
        ],
    }
