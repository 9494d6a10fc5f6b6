"""The results of `model collect` as text."""

import shlex

from wattsmith.core import words
from wattsmith.core.text import shown
from wattsmith.core.tuning import failure_text
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.report.text.trials import as_argument, device_text
from wattsmith.results.collect import CollectResult, CollectRow, MicroBenchmarksResult


def benchmark_lines(result: MicroBenchmarksResult) -> list[str]:
    table = [("name", "family", "trips", "rounds in a trip")]
    for one in result["benchmarks"]:
        parts = ", ".join(f"{part['rounds']} {part['pattern']}" for part in one["parts"])
        table.append((one["workload"], one["app"], str(one["trips"]), parts))
    return aligned(table, text=(0, 1, 3))


def collect_lines(result: CollectResult) -> list[str]:
    head = [
        ("device", device_text(result)),
        ("file", f"{shown(result['sweep'], 4096)}, with features from {result['code']}"),
        ("trials", f"{result['trials']:,}, with {result['new_trials']:,} new; {len(result['settings'])} settings"),
    ]
    columns = ("benchmark", "trials", "ms", "W", "least energy at", "saved", "slower", "")
    rows = [_cells(row) for row in result["results"] if row["trials"] or row["failure"]]
    grid = [*aligned([columns, *rows], text=(0, 4, 7)), ""] if rows else []
    lines = [*run.table(head), "", *grid, *result["notes"]]
    if not result["finished"]:
        lines.append("It was stopped. The same command goes on from there.")
    elif result["trials"]:
        train = ["wattsmith", "model", "train", as_argument(result["sweep"]), "-o", "model.json"]
        lines.append(f"To train on it: {shown(shlex.join(train), 8192)}")
    return lines


def _cells(row: CollectRow) -> tuple[str, ...]:
    figures, best = ("", ""), ("", "", "")
    if row["time_s"] and row["power_w"]:
        figures = (words.figure(1000 * row["time_s"]), words.figure(row["power_w"]))
    if least := row["least_energy"]:
        best = (words.setting(least["setting"]), f"{least['saved_pct']:z.1f}%", f"{least['slowdown_pct']:z.1f}%")
    failure = failure_text(row["failure"], row["reason"]) if row["failure"] else ""
    return (row["workload"], str(row["trials"]), *figures, *best, failure)
