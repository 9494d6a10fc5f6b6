"""How well a model predicts from source, as text."""

from collections.abc import Callable

from wattsmith.core import words
from wattsmith.core.methods import CODES
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.results.model_source import SourceErrors, SourceEvaluation, SourceTrainingSet

PREDICTORS = {"model": "the model", "with_one_run": "with one run", "svr": "the SVR pair", "mean": "the mean curve"}


def features(source: SourceTrainingSet) -> str:
    return f"{len(source['features'])} features from {CODES[source['code']]}, of {source['workload_count']:,} kernels"


def held_out(folds: int, programs: int) -> tuple[str, str]:
    return "held out", "each program in turn" if folds == programs else f"whole programs, in {folds} groups"


def evaluated(source: SourceEvaluation) -> list[str]:
    def row(label: str, cell: Callable[[SourceErrors], str]) -> tuple[str, ...]:
        return label, *(cell(source["errors"][name]) for name in PREDICTORS)

    def by_memory(at: int, mem_mhz: int | None) -> tuple[str, ...]:
        label = "RMSE of speedup / energy" + (f" at memory {mem_mhz} MHz" if mem_mhz else "") + ", %"
        return row(label, lambda one: "{speedup_rmse_pct:.1f} / {energy_rmse_pct:.1f}".format_map(one["by_memory"][at]))

    gap, model = "{speedup:.3f} / {energy:.3f}", source["errors"]["model"]
    rows = [
        ("from source", *PREDICTORS.values()),
        row("error of time / energy, %", lambda one: f"{one['time_error_pct']:.1f} / {one['energy_error_pct']:.1f}"),
        *(by_memory(at, level["mem_mhz"]) for at, level in enumerate(model["by_memory"])),
        row("fastest is off, in speedup / energy", lambda one: gap.format_map(one["fastest_gap"])),
        row("least energy is off, in speedup / energy", lambda one: gap.format_map(one["least_energy_gap"])),
        row("its energy above the least, %", lambda one: f"{one['energy_excess_pct']:.1f}"),
        row("coverage difference", lambda one: f"{one['coverage_difference']:.4f}"),
        row(f"settings in the set (truly {model['true_front_size']:.1f})", lambda one: f"{one['front_size']:.1f}"),
        row("of those, beat the default, %", lambda one: _percent(one["beats_default_pct"])),
    ]
    folds, single = source["fold_count"], source["best_single"]
    protocol = held_out(folds, source["program_count"]) if folds else ("trained", f"on {source['trained_on']}")
    return [
        *run.table([("source", features(source)), protocol]),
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
