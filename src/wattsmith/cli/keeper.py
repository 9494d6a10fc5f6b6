"""`wattsmith keeper`."""

import grp
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from wattsmith.cli import values
from wattsmith.core.setting import Knob
from wattsmith.results.machine import KeeperResult


def add_options(parser: ArgumentParser) -> None:
    add, mhz, watts = parser.add_argument, values.whole(1, 99_999, "MHz"), values.whole(1, 99_999, "W")
    add("--socket", type=Path, metavar="PATH", help="listen here (default: /run/wattsmith/keeper.sock)")
    add("--group", type=_group, metavar="NAME", help="serve only this group, and root (default: everybody)")
    add("--knobs", type=values.knobs, metavar="LIST", help="allow these of core, memory and power (default: all)")
    add("--min-core-clock", type=mhz, metavar="MHZ", help="the lowest core clock that users may ask for")
    add("--min-mem-clock", type=mhz, metavar="MHZ", help="the lowest memory clock")
    add("--min-power-limit", type=watts, metavar="W", help="the lowest power limit")


def _group(name: str) -> int:
    if name.isdecimal():
        return values.whole(0, 2**32 - 2)(name)
    try:
        return grp.getgrnam(name).gr_gid
    except (KeyError, ValueError):
        raise ArgumentTypeError(f"there is no group {name!r}") from None


def perform(options: Namespace) -> tuple[KeeperResult, list[str]]:
    from wattsmith.commands.keeper import serve
    from wattsmith.keeper.bounds import Bounds

    knobs = tuple(knob for knob in Knob if knob in (options.knobs or Knob))
    bounds = Bounds(knobs, options.min_core_clock, options.min_mem_clock, options.min_power_limit)
    return serve(options.socket, options.group, bounds), []
