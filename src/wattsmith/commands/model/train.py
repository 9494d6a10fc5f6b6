"""`model train` and `model evaluate`."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from wattsmith.commands.model import train_source as model_source
from wattsmith.commands.model.predictions import held_out
from wattsmith.core.errors import BadInput
from wattsmith.core.methods import METHODS
from wattsmith.core.objective import Objective
from wattsmith.core.setting import Setting
from wattsmith.core.sweep import Sweep
from wattsmith.models.curves import evaluation, training
from wattsmith.models.curves.evaluation import Case, Choice
from wattsmith.models.curves.examples import MIN_PROGRAMS, Examples, gather
from wattsmith.models.curves.grid import Array
from wattsmith.models.curves.model import Model
from wattsmith.models.source.examples import MIN_TO_TRAIN, Kernels
from wattsmith.models.source.terms import KNOWN
from wattsmith.models.source.training import train as train_source
from wattsmith.models.stored import model_text
from wattsmith.store.result import Result, new_result
from wattsmith.store.static import has_static
from wattsmith.store.sweep import sweep_of
from wattsmith.store.table import read_table

MAX_POINTS = 5000  # in a result, over all workloads
NO_COUNTERS = "There are no counter_* columns to go by, so the default row tells the model only a workload's power."
NO_BETTER = "The model is no better than the mean curve in {}. More programs, or more counters, would help."
SOURCE_NO_BETTER = "From source, the model is no better than the mean curve in {}: these features say little."


def train(
    source: str, default: Setting | None, method: str | None, output: Path, source_only: bool = False
) -> tuple[Result, str]:
    """The result, and the text of the model for `output`."""
    _, examples, kernels, result = _begin("train", source, default, method, source_only, MIN_TO_TRAIN)
    origin, of_runs, of_source = {"gpu": result["gpu"], "simulated": result["simulated"]}, None, None
    result |= {"model": str(output), "weights": None, "held_out": None, "from_source": None}
    if examples:
        of_runs = replace(training.train(examples, method), **origin)
        result |= {"weights": _weights(of_runs), "held_out": held_out(of_runs)}
        result["notes"] += _no_better(result["held_out"], NO_BETTER)
    if kernels:
        of_source = replace(train_source(kernels, method), **origin)
        result["from_source"] = model_source.trained(kernels, of_source)
        result["notes"] += _no_better(held_out(of_source), SOURCE_NO_BETTER)
    return result, model_text(of_runs, of_source)


def evaluate(
    source: str,
    default: Setting | None,
    method: str | None,
    objective: Objective,
    max_risk: float,
    source_only: bool = False,
    train_on: str | None = None,
) -> Result:
    fewest = MIN_PROGRAMS if train_on is None else 1
    sweep, examples, kernels, result = _begin("evaluate", source, default, method, source_only, fewest)
    if examples:
        result |= _from_runs(examples, method, objective, max_risk)
        result["notes"] += _no_better(result["from_default"]["errors"], NO_BETTER)
    result["from_source"] = None
    if kernels and train_on is not None:
        result["from_source"], notes = model_source.trained_apart(kernels, sweep, train_on, default)
        result["notes"] += notes
    elif kernels:
        result["from_source"] = model_source.held_out_in_turn(kernels)
    if kernels:
        result["notes"] += _no_better(result["from_source"]["errors"], SOURCE_NO_BETTER)
    return result


def _begin(
    kind: str, source: str, default: Setting | None, method: str | None, source_only: bool, fewest: int
) -> tuple[Sweep, Examples | None, Kernels | None, Result]:
    """Static features are learnt from where a sweep has them, but only --source makes it an error to have none."""
    table, examples, kernels = read_table(source), None, None
    sweep = sweep_of(table)
    notes, counters = list(sweep.notes), []
    if not source_only:
        examples, left_out = gather(sweep, default)
        counters = examples.inputs().counters
        notes += [*left_out, *[NO_COUNTERS] * (not counters)]
    if source_only or has_static(table, KNOWN):
        try:
            kernels, left_out = model_source.kernels_of(table, sweep, default, fewest)
            notes += left_out
        except BadInput as error:
            if source_only:
                raise
            notes.append(f"There is no model of source: {error}")
    swept = examples or (kernels and kernels.swept)
    assert isinstance(swept, Examples)
    result = new_result(
        kind,
        sweep=sweep.name,
        gpu=sweep.gpu,
        simulated=sweep.simulated,
        default=asdict(swept.grid.default),
        method=method,
        workload_count=len(swept),
        program_count=len(np.unique(swept.programs)),
        setting_count=len(swept.grid),
        counters=counters,
        notes=list(dict.fromkeys(notes)),
    )
    return sweep, examples, kernels, result


def _weights(model: Model) -> Result:
    return {
        task: {
            figure: dict(zip(METHODS, np.round(mix, 4).tolist(), strict=True))
            for figure, mix in zip(("time", "energy"), blend.weights, strict=True)
        }
        for task, blend in (("from_default", model.from_default), ("with_more_rows", model.with_more))
    }


def _from_runs(examples: Examples, method: str | None, objective: Objective, max_risk: float) -> Result:
    alone, probed = evaluation.hold_out(examples, method)
    choices = [evaluation.choice(examples, case, objective, max_risk) for case in alone]
    best_gain, kept = sum(one.best_gain for one in choices), sum(one.gain for one in choices if not one.broke)
    return {
        "fold_count": min(len(np.unique(examples.programs)), evaluation.MAX_FOLDS),
        "objective": objective.metric.value,
        "max_slowdown_pct": round(100 * objective.max_slowdown, 9),
        "max_risk_pct": round(100 * max_risk, 9),
        "from_default": _task(alone),
        "with_two_rows": _task(probed) if probed else None,
        "choices": {
            "broke_count": sum(one.broke for one in choices),
            "kept_pct": 100 * kept / best_gain if best_gain else None,
            "worst_slowdown_pct": 100 * max(one.slowdown for one in choices),
        },
        "workloads": [_workload(examples, *pair) for pair in zip(alone, choices, strict=True)],
    }


def _no_better(errors: Result, text: str) -> list[str]:
    keys = {figure: f"{figure}_error_pct" for figure in ("time", "energy")}
    worse = [figure for figure, key in keys.items() if errors["model"][key] >= errors["mean"][key]]
    return [text.format(" or ".join(worse))] * bool(worse)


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
    some = scored[:: math.ceil(len(scored) * len(examples) / MAX_POINTS)].tolist()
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
