"""`predict` from a kernel's source, which need never have run."""

from collections.abc import Sequence
from dataclasses import dataclass

from wattsmith.commands.model.predictions import Predictions
from wattsmith.core.errors import BadInput
from wattsmith.core.objective import Objective
from wattsmith.core.sweep import Sweep, SweptWorkload, require
from wattsmith.core.text import listed, source_name
from wattsmith.kernels.static.extract import Counted, count_file
from wattsmith.models.source.shipped import is_shipped
from wattsmith.models.source_kernels import counting_notes, named_kernels, source_model
from wattsmith.results.predict import PredictResult
from wattsmith.store.sweep import read_sweep

SHIPPED = "This model is of a {}, and other GPUs differ. `wattsmith model collect` measures yours."


@dataclass(frozen=True)
class KernelRequest:
    path: str
    model: str
    defines: Sequence[str] = ()
    includes: Sequence[str] = ()
    kernels: Sequence[str] = ()  # none for all
    runs: str | None = None  # a sweep file


def predict(request: KernelRequest, objective: Objective, max_risk: float) -> PredictResult:
    model, name = source_model(request.model, request.path.lower().endswith(".cl")), source_name(request.path)
    sweep = Sweep("", []) if request.runs is None else read_sweep(request.runs)
    kernels = named_kernels(
        count_file(request.path, model.code, request.defines, request.includes), request.kernels, name
    )
    ran = _matched(sweep, kernels)
    predictions, notes = Predictions(model, objective, max_risk), [*sweep.notes, *counting_notes(model, kernels)]
    for kernel in kernels:
        runs = predictions.runs(sweep, ran[kernel.name]) if kernel.name in ran else None
        require(sweep, "power_w", points=[runs.default] if runs else [])
        predictions.add_source(kernel.name, kernel.features, runs)
    if ran and (rest := [kernel.name for kernel in kernels if kernel.name not in ran]):
        notes.append(f"{sweep.name} has no run of {listed(rest)}.")
    if is_shipped(request.model):
        notes.append(SHIPPED.format(model.gpu))
    return predictions.result(name, source_name(request.model), sweep.simulated, notes)


def _matched(sweep: Sweep, kernels: Sequence[Counted]) -> dict[str, SweptWorkload]:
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
