"""Options' values, as users type them."""

import argparse
import math
import re
from collections.abc import Callable

from wattsmith.core.objective import Metric
from wattsmith.core.setting import Setting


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


def clocks(text: str) -> Setting:
    """For `--default`."""
    match = re.fullmatch(r"\s*([1-9]\d{1,4})\s*(?:mhz)?\s*(?:/\s*([1-9]\d{1,4})\s*(?:mhz)?\s*)?", text, re.IGNORECASE)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not CORE or CORE/MEM in MHz, written like 1410 or 1100/3600")
    return Setting(int(match[1]), int(match[2]) if match[2] else None)


def add_goal_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--max-slowdown", type=number("%", 1000), default=5.0, metavar="PCT", help="the slowdown allowed (default: 5)")
    add(
        "--objective",
        type=str.lower,
        choices=[metric.value for metric in Metric],
        default="energy",
        help="what to minimise (default: energy)",
    )


def add_host_option(parser: argparse.ArgumentParser) -> None:
    hint = "the power of the rest of the machine"
    parser.add_argument("--host-watts", type=number("W", 1e6), default=0.0, metavar="W", help=hint)


def add_risk_option(parser: argparse.ArgumentParser) -> None:
    hint = "the highest chance of breaking the limit that a predicted setting may have (default: 25)"
    parser.add_argument("--max-risk", type=number("%", 100), default=25.0, metavar="PCT", help=hint)
