"""The results of `model train` and `model evaluate`, as text."""

from wattsmith.core import words
from wattsmith.core.methods import METHODS
from wattsmith.core.text import listed, shown, source_name
from wattsmith.report.text import model_source, run
from wattsmith.report.text.columns import aligned
from wattsmith.results.model import EvaluateResult, TrainingSet, TrainResult
from wattsmith.results.model_errors import PredictionErrors


def trained(result: TrainResult) -> list[str]:
    rows = _head(result)
    if (blends := result["weights"]) and (errors := result["held_out"]):
        weights = blends["from_default"]
        shares = {name: (weights["time"][name] + weights["energy"][name]) / 2 for name in METHODS}
        ranked = sorted(shares.items(), key=lambda it: -it[1])
        rows += [
            ("methods", ", ".join(f"{name} {share:.0%}" for name, share in ranked if share >= 0.01)),
            ("error", f"{both_errors(errors['model'])}, on held-out programs; `model evaluate` is stricter"),
            ("baseline", f"{both_errors(errors['mean'])}, for the mean curve"),
        ]
    if source := result["from_source"]:
        rows += [
            ("source", f"{model_source.features(source)}, by the method {source['method']}"),
            ("error", f"{both_errors(source['held_out']['model'])}, on held-out programs, from source alone"),
            ("baseline", f"{both_errors(source['held_out']['mean'])}, for the mean curve"),
        ]
    return [*run.table([*rows, ("model", source_name(result["model"]))]), *result["notes"]]


def evaluated(result: EvaluateResult) -> list[str]:
    source = model_source.evaluated(result["from_source"]) if result["from_source"] else []
    if "from_default" not in result:
        return [*run.table(_head(result)), *source, *result["notes"]]
    return [*_from_runs(result), *(["", *source] if source else []), *result["notes"]]


def both_errors(errors: PredictionErrors) -> str:
    return f"{errors['time_error_pct']:.1f}% in time and {errors['energy_error_pct']:.1f}% in energy"


def _head(result: TrainingSet) -> list[tuple[str, str]]:
    basis = "SIMULATED" if result["simulated"] else "measured"
    if result["gpu"]:
        basis += f" on {shown(result['gpu'])}"
    sizes = f"{result['workload_count']:,} workloads of {result['program_count']:,} programs"
    return [
        ("sweep", f"{result['sweep']} ({basis}), {sizes}"),
        ("default", f"{words.setting(result['default'])}, and {result['setting_count']:,} other settings"),
    ]


def _from_runs(result: EvaluateResult) -> list[str]:
    def row(label: str, of: str, form: str = "{time_error_pct:.1f} / {energy_error_pct:.1f}") -> tuple[str, ...]:
        tasks = result["from_default"], result["with_two_rows"]
        return label, *(form.format_map(task["errors"][of]) if task else "" for task in tasks)

    rows = [
        ("error of time / energy, %", "from the default row", "with two more rows"),
        row("the model", "model"),
        row("the mean curve", "mean"),
        *(row(f"{name} alone", name) for name in METHODS if name != "mean"),
        row("90% intervals cover", "model", "{time_covered_pct:.1f} / {energy_covered_pct:.1f}"),
    ]
    broke, kept_pct = result["choices"]["broke_count"], result["choices"]["kept_pct"]
    kept = "there was nothing to save" if kept_pct is None else f"kept {kept_pct:.0f}% of the best saving"
    verdict = [
        f"Choosing within {result['max_slowdown_pct']:g}% from the default row broke that limit for "
        f"{broke:,} of {result['workload_count']:,} workloads, and {kept}."
    ]
    if unlike := [one["workload"] for one in result["workloads"] if one["unlike"]]:
        verdict.append(f"Unlike the other programs: {listed(unlike)}.")
    head = run.table([*_head(result), model_source.held_out(result["fold_count"], result["program_count"])])
    return [*head, "", *aligned(rows), "", *verdict]
