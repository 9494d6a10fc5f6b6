"""`bench`: its options."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from wattsmith.cli import tune, values
from wattsmith.cli.messages import say
from wattsmith.core.errors import BadInput
from wattsmith.core.text import shown
from wattsmith.report.text.bench import bench_lines, comparison_lines, program_lines
from wattsmith.results.base import Result

MAX_THREADS = 4096
OF_A_RUN = ("backend", "size", "seed", "seconds", "threads", "output", "device", "timeout", "knobs", "sudo")


def _counts(text: str) -> list[int]:
    return sorted(set(map(values.whole(1, MAX_THREADS), text.split(","))))


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("programs", nargs="*", metavar="PROGRAM", help="default: all")
    add("--list", action="store_true", help="only list the programs")
    add("--sources", metavar="FOLDER", help="only write their kernels there, as .cl and .cu files for `predict`")
    add("--backend", type=str.lower, choices=("opencl", "cuda", "openmp"), help="default: a GPU's, or else openmp")
    add("--size", type=str.lower, choices=("small", "light", "normal"), help="default: normal on a GPU, or else light")
    add("--seed", type=values.whole(0, 10**17), metavar="S", help="of the inputs (default: 0)")
    add("--seconds", type=values.number("s", 1e5), metavar="S", help="how long a measurement may take to settle")
    add("--threads", type=_counts, metavar="LIST", help="run OpenMP with each of these counts, as in 1,2,4")
    add("-o", "--output", metavar="SWEEP.csv", help="run at several clocks or limits, and add them to this sweep")
    values.add_list_options(parser)
    tune.add_device_options(parser, timeout_s=600)
    values.add_cluster_options(parser)
    add("--compare", nargs="+", metavar="RESULT", help="compare devices, from their --json files, instead")


def perform(options: Namespace) -> tuple[Result, list[str]]:
    if options.list:
        from wattsmith.commands.bench.command import list_programs

        programs = list_programs()
        return programs, program_lines(programs)
    if options.sources is not None:
        from wattsmith.commands.bench.command import write_sources

        sources = write_sources(options.programs, Path(options.sources))
        return sources, [shown(name, 4096) for name in sources["files"]]
    if options.compare:
        from wattsmith.commands.bench.compare import compare

        if options.programs:
            raise BadInput("--compare takes every program that its results share. Name none.")
        tune.refuse_unused(options, (*OF_A_RUN, *tune.OF_A_POOL), "--compare")
        compared = compare(options.compare)
        return compared, comparison_lines(compared)
    from wattsmith.commands.bench.command import TIMEOUT_S, BenchRequest, bench
    from wattsmith.kernels.base import Language

    requested = values.wishes_of(options)
    if (requested or options.knobs) and options.output is None:
        raise BadInput("clocks and limits are measured into a sweep file. Give -o SWEEP.csv.")
    request = BenchRequest(
        programs=options.programs,
        backend=options.backend and Language(options.backend),
        size=options.size,
        seed=options.seed or 0,
        seconds=options.seconds,
        access=replace(tune.access(options), timeout_s=options.timeout or TIMEOUT_S),
        threads=options.threads or (),
        sweep=None if options.output is None else Path(options.output),
        requested=requested,
        cluster=values.cluster_of(options),
    )
    result = bench(request, say)
    return result, bench_lines(result)
