"""`landscape`: its options, and its result as text."""

from argparse import ArgumentParser, Namespace

from wattsmith.cli import tune
from wattsmith.core.text import shown
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.store.result import Result

GAPS_PCT = (0, 1, 5, 10, 15)
MEANING = "The figures are proportions of centrality: roughly, the chance that a descent ends so near the optimum."


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("cache", metavar="CACHE", help="a whole space, as a Kernel Tuner cache or T4 results")
    parser.add_argument("--objective", metavar="NAME", help="as for `tune` (default: time, and energy if recorded)")
    tune.add_direction_options(parser)


def perform(options: Namespace) -> tuple[Result, list[str]]:
    from wattsmith.commands.tune.landscape import landscape

    result = landscape(options.cache, options.objective, options.maximize)
    failed = f"; {result['failed_count']:,} failed, and are left out" * bool(result["failed_count"])
    head = run.table([("kernel", tune.subject(result)), ("space", tune.space_text(result) + failed)])
    rows = [
        (
            shown(one["objective"]) + (f", by {one['knobs']}" if one["knobs"] else ""),
            f"{one['minimum_count']:,}",
            *(f"{one['centrality'][gap]['proportion']:.2f}" for gap in GAPS_PCT),
            one["difficulty"],
        )
        for one in result["landscapes"]
    ]
    table = aligned([("objective", "local minima", *(f"{gap}%" for gap in GAPS_PCT), ""), *rows], text=(0, 7))
    return result, [*head, "", *table, "", MEANING, *result["notes"]]
