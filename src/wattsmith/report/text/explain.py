"""The result of `model explain`, as text."""

from collections.abc import Iterator, Mapping

from wattsmith.core import words
from wattsmith.core.text import shown
from wattsmith.core.words import quantity
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.results.explain import CounterImportance, ExplainResult, PowerModelError, TreeNode

MAX_COUNTERS = 8
MODELS = {
    "blend": "blend, led by physics",
    "forest": "random forest",
    "ridge": "ridge regression",
    "linear": "linear regression",
    "tree": "one tree",
    "mean": "the mean",
}


def lines(result: ExplainResult) -> list[str]:
    counters = {counter["counter"]: counter for counter in result["counters"]}
    setting = words.setting(result["default"]) if result["default"] else "each workload's highest"
    basis = "SIMULATED" if result["simulated"] else "measured"
    sizes = f"{len(result['workloads']):,} workloads of {result['program_count']:,} programs"
    return [
        *run.table([("sweep", f"{result['sweep']} ({basis}), {sizes}"), ("setting", setting)]),
        "",
        "What drives power (predicted, with the other counters as they were):",
        *(f"  {finding}" for finding in result["findings"]),
        "",
        f"How far to trust that: {result['trust']}.",
        *(f"  {caution}" for caution in result["cautions"]),
        "",
        *aligned(
            [("importance", "shuffled", "splits", "top three"), *map(_counter, result["counters"][:MAX_COUNTERS])]
        ),
        *([f"and {len(counters) - MAX_COUNTERS:,} more, in --json"] if len(counters) > MAX_COUNTERS else []),
        "",
        f"Predicted power, holding out {held_out(result)}:",
        *aligned([("model", "error", "90% interval", "RMS"), *map(_model, result["models"])]),
        "",
        "One tree, with the mean power in each branch:",
        *_tree(result["tree"], "all", counters),
        *([""] if result["notes"] else []),
        *result["notes"],
    ]


def held_out(result: ExplainResult) -> str:
    folds = result["fold_count"]
    return "one program at a time" if folds == result["program_count"] else f"whole programs, in {folds} folds"


def _counter(counter: CounterImportance) -> tuple[str, ...]:
    return (
        shown(counter["counter"], 60),
        f"{counter['shuffle_rise_pct']:+z,.0f}%",
        f"{counter['split_importance']:.0f}",
        f"{counter['top_three_pct']:.0f}%",
    )


def _model(model: PowerModelError) -> tuple[str, ...]:
    low, high = model["error_interval_pct"]
    error, rms = f"{model['error_pct']:,.1f}%", quantity(model["rms_error_w"], "W")
    return MODELS[model["model"]], error, f"{low:,.1f} to {high:,.1f}", rms


def _tree(node: TreeNode, label: str, counters: Mapping[str, CounterImportance], indent: str = "  ") -> Iterator[str]:
    yield f"{indent}{label}: {words.figure(node['power_w'])} W ({node['workload_count']:,} workloads)"
    if (name := node["counter"]) is not None and node["threshold"] is not None:
        threshold = quantity(node["threshold"], counters[name]["unit"])
        for child, sign in ((node["below"], "<="), (node["above"], ">")):
            yield from _tree(child, f"{shown(name, 60)} {sign} {threshold}", counters, indent + "  ")
