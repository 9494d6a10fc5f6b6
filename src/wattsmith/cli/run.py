"""`wattsmith run` and `wattsmith measure`, and the rules that other commands share with them."""

import argparse
import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from wattsmith.cli.paths import keep_apart
from wattsmith.cli.values import whole
from wattsmith.core.errors import BadInput
from wattsmith.core.objective import Metric, Objective
from wattsmith.core.setting import Knob, Setting
from wattsmith.meter.bill import Tariff
from wattsmith.workflows.crew import Predictor, Rules
from wattsmith.workflows.fixed import turned

if TYPE_CHECKING:
    from wattsmith.job.meeting import Meeting
    from wattsmith.workflows.run import Request

_THREADS = "OPENBLAS_NUM_THREADS"
_CLOCK = r"([1-9]\d{0,4})\s*(?:mhz)?"
_CLOCKS = re.compile(rf"(?:{_CLOCK})?\s*(?:/\s*{_CLOCK})?", re.IGNORECASE | re.ASCII)
_WATTS = re.compile(r"([1-9]\d{0,4}(?:\.\d{1,3})?)\s*w(?:atts?)?", re.IGNORECASE | re.ASCII)


def setting(text: str) -> Setting:
    parts = [" ".join(part.split()) for part in text.split(",")]
    clocks = [match for part in parts if part and (match := _CLOCKS.fullmatch(part))]
    watts = [match for part in parts if (match := _WATTS.fullmatch(part))]
    if len(clocks) > 1 or len(watts) > 1 or len(clocks) + len(watts) < len(parts):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a setting. Write CORE[/MEM] or /MEM in MHz, a power limit, or both: 1200/877,200W"
        )
    core_mhz, mem_mhz = (int(mhz) if mhz else None for mhz in clocks[0].groups()) if clocks else (None, None)
    return Setting(core_mhz, mem_mhz, float(watts[0][1]) if watts else None)


def _pid(text: str) -> int:
    if not (text.strip().isdecimal() and len(text) < 12 and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not one process id")
    return int(text)


def add_options(parser: ArgumentParser) -> None:
    """Those of `run` alone. Call it last."""
    add = parser.add_argument
    add("--pid", type=_pid, help="govern this running process and its children, instead of a CMD")
    add("--no-memory", action="store_true", help="neither use nor keep what runs of this command learn")
    add_model_option(parser)
    add("--setting", type=setting, metavar="S", help="hold this, with no budget: 1200, 1200/877, /877, 200W or both")
    parser.set_defaults(max_slowdown=None, objective=None)  # --setting must know whether they were given


def add_node_options(parser: ArgumentParser) -> None:
    hint = "where the wattsmiths of a job on several nodes meet; none stays alone (default: where its launcher does)"
    parser.add_argument("--meet", metavar="HOST[:PORT]", help=hint)
    hint = "how many wattsmiths the job has, where its launcher does not say"
    parser.add_argument("--nodes", type=whole(1, 4096), metavar="N", help=hint)


def add_model_option(parser: ArgumentParser) -> None:
    hint = "start from this model of `model train`; none starts from no prediction (default: the bundled prior)"
    parser.add_argument("--model", metavar="FILE", help=hint)


def rules(options: Namespace) -> Rules:
    usual = Objective()
    budget = usual.max_slowdown if options.max_slowdown is None else options.max_slowdown / 100
    objective = Objective(Metric(options.objective or usual.metric), budget, options.host_watts)
    return Rules(objective, options.knobs, slurm_locks=bool(os.environ.get("SLURM_GPU_FREQ")))


def guided_rules(options: Namespace) -> Rules:
    """For a command that has --model."""
    if options.model is None:
        return rules(options)
    if options.model.strip().lower() == "none":
        return replace(rules(options), prior=None)
    keep_apart([options.model], "the model", {"--json": options.json})
    return replace(rules(options), prior=_read_model(options.model))


def _read_model(path: str) -> Predictor:
    # NumPy's threads would spin beside the job, whose own environment must stay as it is.
    threads, os.environ[_THREADS] = os.environ.get(_THREADS), "1"
    try:
        from wattsmith.models.stored import read_model
    finally:
        del os.environ[_THREADS]
        os.environ.update({} if threads is None else {_THREADS: threads})
    return read_model(Path(path))


def tariff(options: Namespace) -> Tariff:
    return Tariff(options.price_per_kwh, options.co2_g_per_kwh)


def request(options: Namespace, command: Sequence[str]) -> "Request":
    from wattsmith.nodes.output import Output
    from wattsmith.workflows.run import Request

    measured = Request(
        command,
        progress_regex=options.progress_regex,
        tariff=tariff(options),
        metrics_file=options.metrics_file,
        meeting=_meeting(options, command),
        output=Output(Path(options.json)) if options.json and options.json != "-" else None,
    )
    if options.metrics_file:
        keep_apart([options.metrics_file], "the metrics file", {"--json": options.json})
    if options.name == "measure":
        return measured
    steered = _fixed(options) if options.setting else guided_rules(options)
    return replace(measured, rules=steered, sudo=options.sudo, remembers=not options.no_memory)


def _meeting(options: Namespace, command: Sequence[str]) -> "Meeting | None":
    from wattsmith.job.meeting import find, parse_address

    if not command and (options.meet is not None or options.nodes):
        raise BadInput("a job that is already running is not steered across nodes. Leave out --meet and --nodes.")
    if not command or (options.meet or "").strip().lower() == "none":
        return None
    address = None if options.meet is None else parse_address(options.meet)
    if options.meet is not None and (address is None or address[1] == 0):
        raise BadInput(f"{options.meet[:80]!r} is not an address. Give --meet one like node1, node1:61000 or [::1].")
    return find(command, os.environ, address, options.nodes)


def _fixed(options: Namespace) -> Rules:
    for name in ("max_slowdown", "objective", "model"):
        if getattr(options, name) is not None:
            flag = f"--{name.replace('_', '-')}"
            raise BadInput(f"--setting holds one setting whatever it costs, so {flag} cannot apply. Leave one out.")
    needed = turned(options.setting)
    remedy = f"--knobs {','.join(sorted(needed))}"
    if options.knobs and not needed <= options.knobs:
        raise BadInput(f"--setting turns a knob that --knobs leaves out. Give {remedy}.")
    if options.pid and not options.knobs and needed != {Knob.POWER}:
        raise BadInput(f"somebody's clock lock is hard to see under a running job. If there is none, add {remedy}.")
    return replace(rules(options), setting=options.setting)
