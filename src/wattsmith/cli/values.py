"""Options' values, as users type them."""

import argparse
import functools
import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from wattsmith.core.errors import BadInput
from wattsmith.core.objective import Metric, Objective
from wattsmith.core.setting import Knob, Setting
from wattsmith.job.user import User
from wattsmith.meter.bill import Tariff
from wattsmith.store.defaults import MAX_BUDGET_PCT, MAX_RATE, Defaults, load_defaults, parse_currency
from wattsmith.sweeping.space import ValueRange

if TYPE_CHECKING:
    from wattsmith.trials.pool.base import Cluster

MAX_LISTED = 200
LISTS = {Knob.CORE: "core_clocks", Knob.MEMORY: "mem_clocks", Knob.POWER: "power_limits"}
_VALUE = r"\s*([1-9]\d{0,4})\s*(?:{unit})?\s*"
_CLOCK = r"([1-9]\d{0,4})\s*(?:mhz)?"
_CLOCKS = re.compile(rf"(?:{_CLOCK})?\s*(?:/\s*{_CLOCK})?", re.IGNORECASE | re.ASCII)
_WATTS = re.compile(r"([1-9]\d{0,4}(?:\.\d{1,3})?)\s*w(?:atts?)?", re.IGNORECASE | re.ASCII)


@functools.cache
def defaults() -> Defaults:
    """Under sudo, those of its caller, whose job it is."""
    return load_defaults(User.calling().environment())


def number(unit: str, highest: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text.strip().removesuffix(unit))
        except ValueError:
            value = math.nan
        if not 0 <= value <= highest:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {highest:,.0f}, written like 2.5")
        return value

    return parse


def whole(lowest: int, highest: int, unit: str = "") -> Callable[[str], int]:
    def parse(text: str) -> int:
        match = re.fullmatch(rf"\s*([0-9]{{1,18}})\s*(?:{unit})?\s*", text, re.IGNORECASE)
        if not (match and lowest <= int(match[1]) <= highest):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {lowest} to {highest:,}")
        return int(match[1])

    return parse


def ranges(unit: str, example: str) -> Callable[[str], list[ValueRange]]:
    value = _VALUE.replace("{unit}", unit)
    pattern = re.compile(rf"{value}(?:-{value}(?::{value})?)?", re.IGNORECASE | re.ASCII)

    def parse(text: str) -> list[ValueRange]:
        matches = [match for part in text.split(",") if (match := pattern.fullmatch(part))]
        if len(matches) != text.count(",") + 1 or len(matches) > MAX_LISTED:
            raise argparse.ArgumentTypeError(f"{text[:60]!r} is not a list of whole {unit}, such as {example}")
        numbers = ((int(match[1]), int(match[2] or match[1]), int(match[3] or 0)) for match in matches)
        return [ValueRange(min(one, other), max(one, other), step or None) for one, other, step in numbers]

    return parse


def knobs(text: str) -> frozenset[Knob]:
    try:
        return frozenset(Knob(name.strip().lower()) for name in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of {', '.join(Knob)}") from None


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


def add_goal_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    hint = "the slowdown allowed (default: as configured, or 5)"
    add("--max-slowdown", type=number("%", MAX_BUDGET_PCT), metavar="PCT", help=hint)
    add(
        "--objective",
        type=str.lower,
        choices=[metric.value for metric in Metric],
        default="energy",
        help="what to minimise (default: energy)",
    )


def add_saving_option(parser: argparse.ArgumentParser) -> None:
    hint = "take the least time that saves this much, with no slowdown limit unless one is given"
    parser.add_argument("--min-saving", type=_saving, metavar="PCT", help=hint)


def _saving(text: str) -> float:
    """As a share."""
    pct = number("%", 100)(text)
    if pct in (0, 100):
        raise argparse.ArgumentTypeError(f"{text!r} is not a saving above 0 and below 100, written like 15")
    return pct / 100


def objective_of(options: argparse.Namespace) -> Objective:
    """For a command that has --min-saving."""
    budget = budget_of(options, Objective().max_slowdown if options.min_saving is None else math.inf)
    return Objective(Metric(options.objective), budget, options.host_watts, options.min_saving)


def budget_of(options: argparse.Namespace, usual: float = Objective().max_slowdown) -> float:
    """As a share. A default of 0 opts a job out of being steered, and so means nothing to other commands than `run`."""
    pct = options.max_slowdown
    if pct is None:
        pct = defaults().max_slowdown_pct
        if pct is None or (pct == 0 and options.name != "run"):
            return usual
    return float(pct) / 100


def add_host_option(parser: argparse.ArgumentParser) -> None:
    hint = "the power of the rest of the machine"
    parser.add_argument("--host-watts", type=number("W", 1e6), default=0.0, metavar="W", help=hint)


def add_risk_option(parser: argparse.ArgumentParser) -> None:
    hint = "the highest chance of breaking the limit that a predicted setting may have (default: 25)"
    parser.add_argument("--max-risk", type=number("%", 100), default=25.0, metavar="PCT", help=hint)


def add_knobs_option(parser: argparse.ArgumentParser, default: str = "all that are safe") -> None:
    hint = f"use these of core, memory and power (default: {default})"
    parser.add_argument("--knobs", type=knobs, metavar="LIST", help=hint)


def add_sudo_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sudo", action="store_true", help="start the keeper, and nothing else, through sudo")


def _currency(text: str) -> str:
    try:
        return parse_currency(text)
    except BadInput as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_tariff_options(parser: argparse.ArgumentParser, of: str = "") -> None:
    add, rate = parser.add_argument, number("", MAX_RATE)
    add("--price-per-kwh", type=rate, metavar="PRICE", help=f"your price{of}")
    add("--currency", type=_currency, metavar="NAME", help=f"of that price, such as EUR{of}")
    add("--co2-g-per-kwh", type=rate, metavar="GRAMS", help=f"your grid's carbon intensity{of}")


def tariff_of(options: argparse.Namespace) -> Tariff:
    return Tariff(options.price_per_kwh, options.co2_g_per_kwh, options.currency).over(defaults())


def add_list_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    clocks, limits = "1200,1305 or 900-1400 or 900-1400:100", "200,250 or 150-300 or 150-300:50"
    add("--core-clocks", type=ranges("MHz", clocks), metavar="LIST", help=f"only these, in MHz: {clocks}")
    add("--mem-clocks", type=ranges("MHz", clocks), metavar="LIST", help="only these, in MHz")
    add("--power-limits", type=ranges("W", limits), metavar="LIST", help="only these, in watts")


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--scheduler", metavar="ADDRESS", help="spread the trials over a Dask cluster: its address, or scheduler file")
    add("--wait", type=number("s", 1e6), metavar="S", help="for the scheduler, or for a worker (default: 30)")


def cluster_of(options: argparse.Namespace) -> "Cluster | None":
    from wattsmith.trials.pool.base import Cluster

    if options.scheduler is None and options.wait is not None:
        raise BadInput("--wait is for a cluster. Give --scheduler, or leave it out.")
    if options.scheduler is None:
        return None
    if not options.scheduler.strip():
        raise BadInput("--scheduler is empty. Give it an address, such as tcp://node1:8786, or a scheduler file.")
    return Cluster(options.scheduler) if options.wait is None else Cluster(options.scheduler, options.wait)


def wishes_of(options: argparse.Namespace) -> dict[Knob, list[ValueRange]]:
    wishes = {knob: listed for knob, name in LISTS.items() if (listed := getattr(options, name))}
    if options.knobs and (left_out := sorted(set(wishes) - options.knobs)):
        raise BadInput(f"--{LISTS[left_out[0]].replace('_', '-')} needs {left_out[0]} among --knobs. Add it.")
    return wishes
