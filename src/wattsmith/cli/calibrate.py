"""`calibrate`: its options, and its result as text."""

from argparse import ArgumentParser, Namespace
from importlib.util import find_spec

from wattsmith.cli import tune
from wattsmith.cli.messages import say
from wattsmith.cli.values import ranges
from wattsmith.core import words
from wattsmith.core.text import shown
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.store.result import Result

MAX_ROWS = 20


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--from", dest="source", metavar="CACHE", help="fit a Kernel Tuner cache, T4 results or a sweep's CSV instead")
    add(
        "--core-clocks",
        type=ranges("MHz", "600-1400:100"),
        metavar="LIST",
        help="these (default: ten across the range)",
    )
    add("--backend", type=str.lower, choices=("cuda", "opencl"), help="default: cuda, where it is installed")
    tune.add_device_options(parser)


def perform(options: Namespace) -> tuple[Result, list[str]]:
    from wattsmith.commands import calibrate
    from wattsmith.kernels.base import Language

    if options.source is None:
        language = Language(options.backend or ("cuda" if find_spec("cuda") else "opencl"))
        result = calibrate.on_gpu(language, tune.access(options), options.core_clocks or (), say)
    else:
        tune.refuse_unused(options, ("core_clocks", "backend", "device", "timeout", "knobs", "sudo"), "--from")
        result = calibrate.from_file(options.source)
    return result, _lines(result)


def _lines(result: Result) -> list[str]:
    origin = f" from {result['source']}" if result["source"] else ""
    clocks = ", ".join(map(str, result["clocks_mhz"]))
    rows = [
        ("GPU", f"{shown(result['gpu'] or 'unknown')}, {result['basis']}{origin}"),
        ("work", result["work"]),
        ("fit", f"off by {result['error_pct']:.2f}% on average"),
        ("ridge", f"{result['ridge_mhz']} MHz" if result["ridge_mhz"] else "not within this sweep"),
        ("best", f"{result['best_mhz']} MHz, for work that the core bounds"),
        ("to tune", f"{clocks} MHz, of {result['offered_count']:,} clocks"),
        ("kept", "for `wattsmith tune` on this GPU" if result["kept"] else "no"),
    ]
    points = [
        (
            *(str(one["core_mhz"]), str(one["achieved_mhz"] or "")),
            *(words.figure(one["power_w"]), words.figure(one["fitted_w"]), "" if one["reached"] else "not reached"),
        )
        for one in result["points"][:: -(-len(result["points"]) // MAX_ROWS)]
    ]
    table = aligned([("asked MHz", "ran at", "W", "fitted W", ""), *points], text=(4,))
    return [*run.table(rows), "", *table, *[""] * bool(result["notes"]), *result["notes"]]
