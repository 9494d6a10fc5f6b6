"""`model collect`: its options."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from wattsmith.cli import tune, values
from wattsmith.cli.messages import say
from wattsmith.core.errors import BadInput
from wattsmith.report.text.collect import benchmark_lines, collect_lines
from wattsmith.results.base import Result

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
    values.add_cluster_options(parser)


def perform(options: Namespace) -> tuple[Result, list[str]]:
    from wattsmith.commands.collect.command import CollectRequest, collect, list_benchmarks
    from wattsmith.kernels.base import Language

    if options.list:
        tune.refuse_unused(options, (*OF_A_RUN, *tune.OF_A_POOL), "--list")
        listed = list_benchmarks(options.benchmarks)
        return listed, benchmark_lines(listed)
    if options.output is None:
        raise BadInput("the trials need a file. Give -o SWEEP.csv, or --list to see the micro-benchmarks.")
    request = CollectRequest(
        sweep=Path(options.output),
        settings=options.settings or SETTINGS,
        benchmarks=options.benchmarks,
        backend=options.backend and Language(options.backend),
        code=options.code or "ptx",
        size=options.size or "normal",
        access=tune.access(options),
        requested=values.wishes_of(options),
        cluster=values.cluster_of(options),
    )
    result = collect(request, say)
    return result, collect_lines(result)
