"""`model train` and `model evaluate`."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from wattsmith.core.methods import METHODS
from wattsmith.core.objective import Objective
from wattsmith.core.setting import Setting
from wattsmith.models.curves import evaluation, training
from wattsmith.models.curves.evaluation import Case, Choice
from wattsmith.models.curves.examples import Examples, gather
from wattsmith.models.curves.grid import Array
from wattsmith.models.curves.inputs import POWER, SAG
from wattsmith.models.stored import model_text
from wattsmith.store.result import Result, new_result, write_output
from wattsmith.store.sweep import read_sweep
from wattsmith.workflows.predict import held_out

MOST_POINTS = 5000  # in a result, over all workloads
NO_COUNTERS = "There are no counter_* columns to go by, so the default row tells the model only a workload's power."
NO_BETTER = "The model is no better than the mean curve in {}. More programs, or more counters, would help."


def train(source: str, default: Setting | None, method: str | None, output: Path) -> tuple[Result, Path | None]:
    """The result, and the file that was made, if it is one."""
    examples, result = _begin("train", source, default, method)
    model = replace(training.train(examples, method), gpu=result["gpu"], simulated=result["simulated"])
    written = write_output(output, model_text(model), "the model")
    weights = {
        task: {
            figure: dict(zip(METHODS, np.round(mix, 4).tolist(), strict=True))
            for figure, mix in zip(("time", "energy"), blend.weights, strict=True)
        }
        for task, blend in (("from_default", model.from_default), ("with_more_rows", model.with_more))
    }
    errors = held_out(model)
    result["notes"] += _no_better(errors)
    return result | {"model": str(output), "weights": weights, "held_out": errors}, written


def evaluate(source: str, default: Setting | None, method: str | None, objective: Objective, max_risk: float) -> Result:
    examples, result = _begin("evaluate", source, default, method)
    alone, probed = evaluation.hold_out(examples, method)
    choices = [evaluation.choice(examples, case, objective, max_risk) for case in alone]
    best_gain, kept = sum(one.best_gain for one in choices), sum(one.gain for one in choices if not one.broke)
    from_default = _task(alone)
    result["notes"] += _no_better(from_default["errors"])
    return result | {
        "fold_count": min(result["program_count"], evaluation.MOST_FOLDS),
        "objective": objective.metric.value,
        "max_slowdown_pct": round(100 * objective.max_slowdown, 9),
        "max_risk_pct": round(100 * max_risk, 9),
        "from_default": from_default,
        "with_two_rows": _task(probed) if probed else None,
        "choices": {
            "broke_count": sum(one.broke for one in choices),
            "kept_pct": 100 * kept / best_gain if best_gain else None,
            "worst_slowdown_pct": 100 * max(one.slowdown for one in choices),
        },
        "workloads": [_workload(examples, *pair) for pair in zip(alone, choices, strict=True)],
    }


def _begin(kind: str, source: str, default: Setting | None, method: str | None) -> tuple[Examples, Result]:
    sweep = read_sweep(source)
    examples, notes = gather(sweep, default)
    counters = [name for name in examples.inputs().names if name not in (POWER, SAG)]
    return examples, new_result(
        kind,
        sweep=sweep.name,
        gpu=sweep.gpu,
        simulated=sweep.simulated,
        default=asdict(examples.grid.default),
        method=method,
        workload_count=len(examples),
        program_count=len(np.unique(examples.programs)),
        setting_count=len(examples.grid),
        counters=counters,
        notes=[*sweep.notes, *notes, *[NO_COUNTERS] * (not counters)],
    )


def _no_better(errors: Result) -> list[str]:
    keys = {figure: f"{figure}_error_pct" for figure in ("time", "energy")}
    worse = [figure for figure, key in keys.items() if errors["model"][key] >= errors["mean"][key]]
    return [NO_BETTER.format(" or ".join(worse))] * bool(worse)


def _errors(said: Sequence[Array], cases: Sequence[Case]) -> Result:
    time, energy = training.errors_pct(np.array(said), np.array([case.truth for case in cases]))
    return {"time_error_pct": time, "energy_error_pct": energy}


def _task(cases: Sequence[Case]) -> Result:
    time, energy = evaluation.covered_pct(cases)
    model = _errors([case.said for case in cases], cases) | {"time_covered_pct": time, "energy_covered_pct": energy}
    alone = {name: _errors([case.by_method[at] for case in cases], cases) for at, name in enumerate(METHODS)}
    return {"errors": {"model": model, **alone}}


def _workload(examples: Examples, case: Case, choice: Choice) -> Result:
    workload, settings = examples.workloads[case.at], examples.grid.settings
    scored = training.measured_at(case.truth)
    some = scored[:: math.ceil(len(scored) * len(examples) / MOST_POINTS)].tolist()
    (times, energies), (said_times, said_energies) = (
        np.exp(both).reshape(2, -1).round(5) for both in (case.truth, case.said)
    )
    return {
        "workload": workload.name,
        "app": workload.app,
        "errors": {
            "model": _errors([case.said], [case]),
            "mean": _errors([case.by_method[METHODS.index("mean")]], [case]),
        },
        "unlike": list(case.prediction.unlike),
        "setting": asdict(examples.defaults[case.at].setting if choice.chosen is None else settings[choice.chosen]),
        "risk_pct": 100 * choice.risk,
        "slowdown_pct": 100 * choice.slowdown,
        "saved_pct": 100 * choice.gain,
        "best_saved_pct": 100 * choice.best_gain,
        "broke": choice.broke,
        "points": [
            {
                "setting": asdict(settings[at]),
                "measured_time": float(times[at]),
                "measured_energy": float(energies[at]),
                "relative_time": float(said_times[at]),
                "relative_energy": float(said_energies[at]),
            }
            for at in some
        ],
    }
