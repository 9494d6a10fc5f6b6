"""`analyze`: its options, and its result as text."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from wattsmith.cli.values import number
from wattsmith.core import words
from wattsmith.core.extras import extra
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.store.result import Result


def _interval(text: str) -> float:
    in_ms = text.strip().endswith("ms")
    seconds = number("ms" if in_ms else "s", 1e6)(text) / (1000 if in_ms else 1)
    if seconds < 1e-6:
        raise ArgumentTypeError(f"{text!r} is too short. Give the seconds between samples, like 0.1")
    return seconds


def _gpus(text: str) -> int:
    if not re.fullmatch(r"\d{1,4}", text.strip()) or not 1 <= int(text) <= 1024:
        raise ArgumentTypeError(f"{text!r} is not a count of GPUs from 1 to 1,024")
    return int(text)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.removeprefix("--query-gpu=").rstrip(", ").split(",")] if text.strip() else []


def add_options(parser: ArgumentParser) -> None:
    add, seconds = parser.add_argument, number("s", 1e10)
    add("log", metavar="LOG", help="a log of GPU power, as text or gzip; - reads standard input")
    add("--from", dest="from_s", type=seconds, default=0.0, metavar="S", help="begin S seconds after the first sample")
    add("--to", dest="to_s", type=seconds, default=math.inf, metavar="S", help="end S seconds after the first sample")
    add(
        "--columns",
        type=_names,
        default=[],
        metavar="A,B",
        help="name the columns in order, as in timestamp,index,power.draw; or pick among the log's own headings",
    )
    add("--interval", type=_interval, metavar="S", help="the seconds between a GPU's samples, for a log without times")
    add("--gpus", type=_gpus, metavar="N", help="how many GPUs take turns in a log that names none")


def perform(options: Namespace) -> tuple[Result, list[str]]:
    with extra("logs"):
        from wattsmith.commands.analyze import analyze
        from wattsmith.logs.read import Hints

    result = analyze(options.log, Hints(options.columns, options.interval, options.gpus), options.from_s, options.to_s)
    return result, _lines(result)


def _lines(result: Result) -> list[str]:
    devices = result["devices"]
    names = ", ".join(dict.fromkeys(device["name"] for device in devices if device["name"]))
    count = f"{len(devices)} GPU{'s' * (len(devices) > 1)}"
    rows = [
        ("log", f"{result['log']} ({result['log_format']}), {count}{f': {names}' if names else ''}"),
        ("energy", f"{words.joules(result['energy_j'])} in {words.duration(result['duration_s'])}"),
    ]
    grid = [("GPU", "energy", "mean", "peak", "idle", "gaps", "period", "an iteration"), *map(_cells, devices)]
    remarks = list(result["notes"])
    if any(device["idle_basis"] == "power" for device in devices):
        remarks.append("~ is estimated from power, because the log has no utilisation.")
    for reason in dict.fromkeys(device["period_note"] for device in devices if device["period_note"]):
        ids = ", ".join(device["id"] for device in devices if device["period_note"] == reason)
        remarks.append(f"No period on GPU {ids}: {reason.rstrip('.')}.")
    return [*run.table(rows), "", *aligned(grid, text=()), *([""] if remarks else []), *remarks]


def _cells(device: Result) -> tuple[str, ...]:
    idle, period, each = device["idle_pct"], device["period_s"], device["energy_per_iteration_j"]
    return (
        device["id"],
        words.joules(device["energy_j"]) + " (stuck?)" * device["stuck"],
        f"{words.figure(device['mean_power_w'])} W",
        f"{words.figure(device['peak_power_w'])} W",
        "unknown" if idle is None else f"{'~' * (device['idle_basis'] == 'power')}{idle:.0f}%",
        f"{device['gap_count']:,}",
        "none" if period is None else f"{words.figure(period)} s",
        "-" if each is None else words.joules(each),
    )
