"""`calibrate`: its options."""

from argparse import ArgumentParser, Namespace

from wattsmith.cli import tune
from wattsmith.cli.messages import say
from wattsmith.cli.values import ranges
from wattsmith.report.text.calibrate import calibrate_lines
from wattsmith.results.base import Result


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--from", dest="source", metavar="CACHE", help="fit a Kernel Tuner cache, T4 results or a sweep's CSV instead")
    add(
        "--core-clocks",
        type=ranges("MHz", "600-1400:100"),
        metavar="LIST",
        help="these (default: ten across the range)",
    )
    add("--backend", type=str.lower, choices=("cuda", "opencl"), help="default: cuda for an NVIDIA GPU, or else opencl")
    tune.add_device_options(parser)


def perform(options: Namespace) -> tuple[Result, list[str]]:
    from wattsmith.commands import calibrate
    from wattsmith.kernels.base import Language

    if options.source is None:
        language = options.backend and Language(options.backend)
        result = calibrate.on_gpu(language, tune.access(options), options.core_clocks or (), say)
    else:
        tune.refuse_unused(options, ("core_clocks", "backend", "device", "timeout", "knobs", "sudo"), "--from")
        result = calibrate.from_file(options.source)
    return result, calibrate_lines(result)
