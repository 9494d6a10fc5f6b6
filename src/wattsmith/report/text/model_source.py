"""How well a model predicts from source, as text."""

from collections.abc import Callable

from wattsmith.core import words
from wattsmith.core.methods import CODES, PREDICTORS
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.store.result import Result


def features(source: Result) -> str:
    return f"{len(source['features'])} features from {CODES[source['code']]}, of {source['workload_count']:,} kernels"


def evaluated(source: Result) -> list[str]:
    errors = [source["errors"][name] for name in PREDICTORS]

    def row(label: str, cell: Callable[[Result], str]) -> tuple[str, ...]:
        return label, *map(cell, errors)

    def pair(label: str, form: str, keys: tuple[str, str], part: Callable[[Result], Result]) -> tuple[str, ...]:
        return row(label, lambda one: " / ".join(f"{part(one)[key]:{form}}" for key in keys))

    def by_memory(at: int, mem_mhz: int | None) -> tuple[str, ...]:
        label = "RMSE of speedup / energy" + (f" at memory {mem_mhz} MHz" if mem_mhz else "") + ", %"
        return pair(label, ".1f", ("speedup_rmse_pct", "energy_rmse_pct"), lambda one: one["by_memory"][at])

    gap, model = ("speedup", "energy"), errors[0]
    rows = [
        ("from source", *PREDICTORS.values()),
        pair("error of time / energy, %", ".1f", ("time_error_pct", "energy_error_pct"), lambda one: one),
        *(by_memory(at, level["mem_mhz"]) for at, level in enumerate(model["by_memory"])),
        pair("fastest is off, in speedup / energy", ".3f", gap, lambda one: one["fastest_gap"]),
        pair("least energy is off, in speedup / energy", ".3f", gap, lambda one: one["least_energy_gap"]),
        row("its energy above the least, %", lambda one: f"{one['energy_excess_pct']:.1f}"),
        row("coverage difference", lambda one: f"{one['coverage_difference']:.4f}"),
        row(f"settings in the set (truly {model['true_front_size']:.1f})", lambda one: f"{one['front_size']:.1f}"),
        row("of those, beat the default, %", lambda one: _percent(one["beats_default_pct"])),
    ]
    folds, single = source["fold_count"], source["best_single"]
    held = "each program in turn" if folds == source["program_count"] else f"whole programs, in {folds} groups"
    head = [("source", features(source)), ("held out", held) if folds else ("trained", f"on {source['trained_on']}")]
    return [
        *run.table(head),
        "",
        *aligned(rows),
        "",
        f"The model's 90% intervals cover {model['time_covered_pct']:.0f}% of times and "
        f"{model['energy_covered_pct']:.0f}% of energies.",
        f"With hindsight, the best single setting for all is {words.setting(single['setting'])}, "
        f"{single['energy_excess_pct']:.1f}% above the least energy.",
    ]


def _percent(value: float | None) -> str:
    return "none" if value is None else f"{value:.0f}"
