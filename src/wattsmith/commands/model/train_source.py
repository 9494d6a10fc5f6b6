"""The part of `model train` and `model evaluate` that predicts from a kernel's source."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from wattsmith.commands.model.predictions import held_out
from wattsmith.core import words
from wattsmith.core.errors import BadInput
from wattsmith.core.methods import BALANCE, CODES, PREDICTORS, SVR
from wattsmith.core.setting import Setting
from wattsmith.core.sweep import Sweep
from wattsmith.core.text import listed, shown
from wattsmith.models.curves.grid import Array, Grid
from wattsmith.models.curves.training import errors_pct
from wattsmith.models.source import evaluation, examples
from wattsmith.models.source.evaluation import Case
from wattsmith.models.source.examples import Kernels
from wattsmith.models.source.fronts import Fronts
from wattsmith.models.source.model import SourceModel
from wattsmith.models.source.svr import Svr
from wattsmith.models.source.terms import KNOWN
from wattsmith.models.source.training import MAX_FOLDS
from wattsmith.store.result import Result
from wattsmith.store.static import read_static
from wattsmith.store.sweep import sweep_of
from wattsmith.store.table import Table, read_table

MAX_POINTS = 5000  # in a result, beside the fronts
SAME_DEFAULT = 0.01


def kernels_of(table: Table, sweep: Sweep, default: Setting | None, fewest: int) -> tuple[Kernels, list[str]]:
    return examples.gather(sweep, read_static(table, KNOWN), default, fewest)


def trained(kernels: Kernels, model: SourceModel) -> Result:
    method = SVR if isinstance(model.method, Svr) else BALANCE
    return _about(kernels) | {"method": method, "held_out": held_out(model)}


def held_out_in_turn(kernels: Kernels) -> Result:
    folds = min(len(np.unique(kernels.swept.programs)), MAX_FOLDS)
    cases = evaluation.hold_out(kernels)
    return _about(kernels) | {"fold_count": folds, "trained_on": None} | _scores(kernels, kernels.swept.grid, cases)


def trained_apart(kernels: Kernels, sweep: Sweep, source: str, default: Setting | None) -> tuple[Result, list[str]]:
    """The paper's protocol: train on one sweep, of micro-benchmarks, and test on another."""
    table = read_table(source)
    other, tested = sweep_of(table), {workload.app for workload in kernels.swept.workloads}
    shared = sorted({workload.app for workload in other.workloads} & tested)
    apart = replace(other, workloads=[workload for workload in other.workloads if workload.app not in tested])
    if not apart.workloads:
        raise BadInput(f"every program of {other.name} is in {sweep.name} too. Leave out --train, to hold each out.")
    training, notes = kernels_of(table, apart, default, examples.MIN_TO_TRAIN)
    _check_alike(training, other, kernels, sweep)
    notes += [f"Left out of training, as they are tested: {listed(shared)}."] * bool(shared)
    grid = training.swept.grid
    cases = [case for case in evaluation.judge(training, kernels) if not np.isnan(case.truth).all()]
    if not cases:
        raise BadInput(f"{other.name} and {sweep.name} have no setting in common but the default. Sweep the same ones.")
    about = _about(kernels) | {"features": list(training.names), "fold_count": None, "trained_on": other.name}
    return about | _scores(kernels, grid, cases), [*other.notes, *notes]


def _check_alike(training: Kernels, other: Sweep, kernels: Kernels, sweep: Sweep) -> None:
    if training.code != kernels.code:
        raise BadInput(
            f"{other.name} has counts from {CODES[training.code]}, and {sweep.name} from {CODES[kernels.code]}. "
            "They differ, so give two of one kind."
        )
    if lacking := [f"static_{name}" for name in training.names if name not in kernels.features[0]]:
        raise BadInput(f"{sweep.name} lacks {listed(lacking)}, which {other.name} has. Give both the same columns.")
    if sweep.gpu and other.gpu and sweep.gpu != other.gpu:
        raise BadInput(
            f"{other.name} is of {shown(other.gpu)}, and {sweep.name} of {shown(sweep.gpu)}. Give one GPU's."
        )
    defaults = training.swept.grid.default, kernels.swept.grid.default
    if np.abs(training.swept.grid.depth(defaults[1])).max() > SAME_DEFAULT:
        one, two = (words.setting(asdict(setting)) for setting in defaults)
        raise BadInput(f"the default of {other.name} is {one}, and of {sweep.name} {two}. Give both one --default.")


def _about(kernels: Kernels) -> Result:
    counts = {"workload_count": len(kernels), "program_count": len(np.unique(kernels.swept.programs))}
    return {"code": kernels.code, "features": list(kernels.names), **counts}


def _scores(kernels: Kernels, grid: Grid, cases: Sequence[Case]) -> Result:
    truths = np.array([case.truth for case in cases])
    fronts = {name: [Fronts.of(case.truth, case.said[name]) for case in cases] for name in PREDICTORS}
    said = {name: np.array([case.said[name] for case in cases]) for name in PREDICTORS}
    errors = {name: _errors(said[name], truths, grid) | _front_scores(fronts[name]) for name in PREDICTORS}
    low, high = np.array([case.interval for case in cases]).transpose(1, 0, 2)
    inside = np.where(np.isnan(truths), np.nan, (low <= truths) & (truths <= high))
    for figure, half in zip(("time", "energy"), np.hsplit(inside, 2), strict=True):
        errors["model"][f"{figure}_covered_pct"] = 100 * float(np.nanmean(half))
    # NaN where some workload lacks the setting. All have the default.
    excess, settings = np.mean([front.excess for front in fronts["model"]], axis=0), [grid.default, *grid.settings]
    single = int(np.nanargmin(excess))
    stride = -(-len(settings) * len(cases) // MAX_POINTS)
    return {
        "errors": errors,
        "best_single": {"setting": asdict(settings[single]), "energy_excess_pct": 100 * float(excess[single])},
        "workloads": [
            _workload(kernels, case, model, reference, settings, stride)
            for case, model, reference in zip(cases, fronts["model"], fronts["svr"], strict=True)
        ],
    }


def _errors(said: Array, truths: Array, grid: Grid) -> Result:
    time, energy = errors_pct(said, truths)
    signs = np.repeat([-1, 1], len(grid))
    squares = np.hsplit((np.exp(signs * said) - np.exp(signs * truths)) ** 2, 2)
    clocks = np.array([setting.mem_mhz or grid.default.mem_mhz or 0 for setting in grid.settings])
    by_memory = [
        {"mem_mhz": mhz or None}
        | {
            f"{figure}_rmse_pct": 100 * float(np.sqrt(np.nanmean(half[:, clocks == mhz])))
            for figure, half in zip(("speedup", "energy"), squares, strict=True)
        }
        for mhz in sorted(set(clocks[~np.isnan(squares[0]).all(axis=0)].tolist()), reverse=True)
    ]
    return {"time_error_pct": time, "energy_error_pct": energy, "by_memory": by_memory}


def _front_scores(fronts: Sequence[Fronts]) -> Result:
    beats = [verdict for front in fronts for verdict in front.beats_default]
    ends = {
        name: np.mean([front.gaps(end) for front in fronts], axis=0)
        for name, end in (("fastest", 0), ("least_energy", -1))
    }
    return {
        "coverage_difference": float(np.mean([front.coverage_difference for front in fronts])),
        **{f"{name}_gap": {"speedup": float(gap[0]), "energy": float(gap[1])} for name, gap in ends.items()},
        "energy_excess_pct": 100 * float(np.mean([front.excess[front.predicted[-1]] for front in fronts])),
        "beats_default_pct": 100 * float(np.mean(beats)) if beats else None,
        "front_size": float(np.mean([len(front.predicted) for front in fronts])),
        "true_front_size": float(np.mean([len(front.true) for front in fronts])),
    }


def _workload(
    kernels: Kernels, case: Case, front: Fronts, reference: Fronts, settings: Sequence[Setting], stride: int
) -> Result:
    workload, (time, energy) = kernels.swept.workloads[case.at], errors_pct(case.said["model"], case.truth)
    said = np.exp(np.c_[[0, 0], case.said["model"].reshape(2, -1)]).round(5)
    measured = np.flatnonzero(~np.isnan(front.energy)).tolist()
    return {
        "workload": workload.name,
        "app": workload.app,
        "time_error_pct": time,
        "energy_error_pct": energy,
        "coverage_difference": front.coverage_difference,
        "energy_excess_pct": 100 * float(front.excess[front.predicted[-1]]),
        "points": [
            {
                "setting": asdict(settings[at]),
                "measured_time": round(1 / float(front.speedup[at]), 5),
                "measured_energy": round(float(front.energy[at]), 5),
                "relative_time": float(said[0, at]),
                "relative_energy": float(said[1, at]),
                "on_true_front": at in front.true,
                "on_front": at in front.predicted,
                "on_svr_front": at in reference.predicted,
            }
            for at in sorted({*measured[::stride], *front.true, *front.predicted, *reference.predicted})
        ],
    }
