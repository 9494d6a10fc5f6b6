"""The settings that a sweep may try."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wattsmith.core.errors import BadInput
from wattsmith.core.setting import AS_FOUND, Knob, Setting, SupportedSettings
from wattsmith.core.trial import SweepTrial

GRID_STEP_W = 25
MAX_MISSES = 2  # settings that did not hold, before a knob that has never held is given up
NAMES = {Knob.CORE: "core clock", Knob.MEMORY: "memory clock", Knob.POWER: "power limit"}


@dataclass(frozen=True)
class ValueRange:
    """Values that a user asked for. Without a step, all that are on offer; one value is a range with equal ends."""

    low: int
    high: int
    step: int | None = None


RequestedValues = Mapping[Knob, Sequence[ValueRange]]


def value_of(setting: Setting, knob: Knob) -> float | None:
    return {Knob.CORE: setting.core_mhz, Knob.MEMORY: setting.mem_mhz, Knob.POWER: setting.power_limit_w}[knob]


def candidates(supported: SupportedSettings, requested: RequestedValues, grid: bool) -> list[Setting]:
    """Each memory clock with each core clock, and with each limit. The setting as found is not among them.

    A limit works by lowering the core clock, so the two are never combined, and limits are only a fallback for clocks
    unless they were asked for.
    """
    cores = requested_values(Knob.CORE, supported.core_mhz, requested)
    memories = requested_values(Knob.MEMORY, supported.mem_mhz, requested) or [None]
    limits: list[int | None] = []
    if supported.power_limit_w and (grid or not cores or Knob.POWER in requested):
        found_w, lowest_w = math.ceil(supported.power_limit_w[0]), math.ceil(supported.power_limit_w[1])
        step_w = GRID_STEP_W if grid else 1
        usual = [watts for watts in range(found_w, lowest_w - 1, -1) if watts % step_w == 0 or watts == lowest_w]
        limits = requested_values(Knob.POWER, range(found_w, lowest_w - 1, -1), requested, [found_w, *usual])
    settings = [Setting(core, memory) for memory in memories for core in cores or ([] if limits else [None])]
    settings += [Setting(None, memory, limit) for memory in memories for limit in limits]
    return [setting for setting in dict.fromkeys(settings) if setting != AS_FOUND]


def requested_values(
    knob: Knob, offered: Sequence[int], requested: RequestedValues, usual: Sequence[int] = ()
) -> list[int | None]:
    """Highest first. The highest that is supported is no restriction, so it becomes None: as found."""
    if not offered:
        return []
    usual = usual or offered
    chosen: set[int] = set() if knob in requested else set(usual)
    for span in requested.get(knob, ()):
        if span.high < offered[-1] or span.low > offered[0]:
            asked = span.low if span.low == span.high else f"{span.low}-{span.high}"
            unit = "W" if knob is Knob.POWER else "MHz"
            raise BadInput(
                f"{asked} {unit} is not a {NAMES[knob]} on offer. Choose from {offered[-1]} to {offered[0]} {unit}."
            )
        within = [] if span.step else [value for value in usual if span.low <= value <= span.high]
        named = range(span.high, span.low - 1, -(span.step or span.high))
        near = (aim for aim in named if offered[-1] <= aim <= offered[0] or aim == span.high)
        chosen.update(within or (min(offered, key=lambda value: abs(value - aim)) for aim in near))
    return [None if value == offered[0] else value for value in sorted(chosen, reverse=True)]


def below(settings: Sequence[Setting], reached: Setting) -> list[Setting]:
    """A ceiling above the clock that the GPU reaches by itself could raise that clock, and one at it does nothing."""
    return [
        setting
        for setting in settings
        if (setting.core_mhz or 0) < (reached.core_mhz or math.inf)
        and (setting.mem_mhz or 0) < (reached.mem_mhz or math.inf)
    ]


def ignored(trials: Sequence[SweepTrial]) -> frozenset[Knob]:
    """The knobs that the driver accepts, and that have no effect."""
    held = {knob for trial in trials for knob in Knob if value_of(trial.setting, knob) and not trial.problem}
    return frozenset(knob for knob in set(Knob) - held if sum(trial.problem == knob for trial in trials) >= MAX_MISSES)


def holdable(settings: Sequence[Setting], trials: Sequence[SweepTrial]) -> list[Setting]:
    """Without the values that did not hold, and those below them."""
    floors = {
        knob: max((value_of(trial.setting, knob) or 0 for trial in trials if trial.problem == knob), default=0)
        for knob in Knob
    }
    return [one for one in settings if all((value_of(one, knob) or math.inf) > floors[knob] for knob in Knob)]
