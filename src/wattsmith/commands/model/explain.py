"""`model explain`: what drives power in a sweep."""

from dataclasses import asdict

from wattsmith.core.setting import Setting
from wattsmith.models.power.findings import in_words
from wattsmith.models.power.study import study
from wattsmith.models.power.table import tabulate
from wattsmith.store.result import Result, new_result
from wattsmith.store.sweep import read_sweep


def explain(source: str, default: Setting | None) -> Result:
    sweep = read_sweep(source)
    table, rows, notes = tabulate(sweep, default)
    found = study(table, [workload for workload, _ in rows])
    setting, *others = {point.setting for _, point in rows}
    if others and default is None:
        notes.append("The workloads' highest settings differ, which itself changes power. Name one with --default.")
    return new_result(
        "explain",
        sweep=sweep.name,
        gpu=sweep.gpu,
        simulated=sweep.simulated,
        default=asdict(setting) if not others else default and asdict(default),
        **in_words(found),
        **found,
        notes=[*sweep.notes, *notes],
    )
