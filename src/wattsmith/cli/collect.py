"""`model collect`: its options, and its result as text."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from wattsmith.cli import tune, values
from wattsmith.cli.messages import say
from wattsmith.core import words
from wattsmith.core.errors import BadInput
from wattsmith.core.text import shown
from wattsmith.core.tuning import first_error
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.store.result import Result, new_result

SETTINGS, MAX_SETTINGS = 40, 200
OF_A_RUN = ("output", "backend", "code", "size", "settings", "device", "timeout", "knobs", "sudo")


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("benchmarks", nargs="*", metavar="NAME", help="micro-benchmarks, or families of them (default: all)")
    add("--list", action="store_true", help="only list them, and with --json their source")
    add("-o", "--output", metavar="SWEEP.csv", help="the file to add trials to, and to resume from")
    add("--backend", type=str.lower, choices=("opencl", "cuda"), help="default: cuda for an NVIDIA GPU, or else opencl")
    add("--code", type=str.lower, choices=("ptx", "ir"), help="what features are counted in (default: ptx)")
    add("--size", type=str.lower, choices=("small", "normal"), help="small is only for tests (default: normal)")
    how_many = f"how many to measure, with the one as found (default: {SETTINGS})"
    add("--settings", type=values.whole(2, MAX_SETTINGS), metavar="N", help=how_many)
    values.add_list_options(parser)
    add("--device", metavar="D", help="its number, or a part of its name (default: the first GPU)")
    add("--timeout", type=values.number("s", 1e6), metavar="S", help="to build and verify one of them (default: 60)")
    values.add_knobs_option(parser, "core and memory, if they are safe")
    values.add_sudo_option(parser)


def perform(options: Namespace) -> tuple[Result, list[str]]:
    if options.list:
        tune.refuse_unused(options, (*OF_A_RUN, *values.LISTS.values()), "--list")
        return _listed(options.benchmarks)
    if options.output is None:
        raise BadInput("the trials need a file. Give -o SWEEP.csv, or --list to see the micro-benchmarks.")
    from wattsmith.commands.collect.command import Request, collect
    from wattsmith.kernels.base import Language

    request = Request(
        sweep=Path(options.output),
        settings=options.settings or SETTINGS,
        benchmarks=options.benchmarks,
        backend=options.backend and Language(options.backend),
        code=options.code or "ptx",
        size=options.size or "normal",
        access=tune.access(options),
        wishes=values.wishes_of(options),
    )
    result = collect(request, say)
    return result, _lines(result)


def _listed(names: list[str]) -> tuple[Result, list[str]]:
    from wattsmith.suite.micro.benchmarks import named
    from wattsmith.suite.micro.source import source

    rows, table = [], [("name", "family", "trips", "rounds in a trip")]
    for one in named(names):
        parts = [{"pattern": pattern, "rounds": rounds} for pattern, rounds in one.rounds.items()]
        rows.append(
            {"workload": one.name, "app": one.family, "trips": one.trips, "parts": parts, "source": source([one])}
        )
        table.append((one.name, one.family, str(one.trips), ", ".join(f"{n} {of}" for of, n in one.rounds.items())))
    return new_result("micro-benchmarks", benchmarks=rows), aligned(table, text=(0, 1, 3))


def _cells(row: Result) -> tuple[str, ...]:
    figures = (words.figure(1000 * row["time_s"]), words.figure(row["power_w"])) if row["time_s"] else ("", "")
    best = ("", "", "")
    if least := row["least_energy"]:
        best = (words.setting(least["setting"]), f"{least['saved_pct']:z.1f}%", f"{least['slowdown_pct']:z.1f}%")
    failure = f"FAILED ({row['failure']}): {shown(first_error(row['reason']), 200)}" if row["failure"] else ""
    return (row["workload"], str(row["trials"]), *figures, *best, failure)


def _lines(result: Result) -> list[str]:
    path, rows = result["sweep"], [row for row in result["results"] if row["trials"] or row["failure"]]
    head = [
        ("device", f"{shown(result['device'])}, by {result['backend']}; measured at size {result['size']}"),
        ("file", f"{shown(path, 4096)}, with features from {result['code']}"),
        ("trials", f"{result['trials']:,}, with {result['new_trials']:,} new; {len(result['settings'])} settings"),
    ]
    columns = ("benchmark", "trials", "ms", "W", "least energy at", "saved", "slower", "")
    grid = [*aligned([columns, *map(_cells, rows)], text=(0, 4, 7)), ""] if rows else []
    train = ["wattsmith", "model", "train", f"./{path}" if path.startswith("-") else path, "-o", "model.json"]
    if result["finished"]:
        advice = [f"To train on it: {shown(shlex.join(train), 8192)}"] * bool(result["trials"])
    else:
        advice = ["It was stopped. The same command goes on from there."]
    return [*run.table(head), "", *grid, *result["notes"], *advice]
