"""Did a setting take effect? A driver can accept one and then ignore it."""

import math
from collections.abc import Sequence
from statistics import fmean

from wattsmith.core.observation import Activity, Observation
from wattsmith.core.setting import Knob, Setting

CLOCK_TOLERANCE, LIMIT_TOLERANCE = 1.03, 1.1
UNMOVED_TOLERANCE = 1.004  # less than one step of any clock
MAX_SHARE_ABOVE = 0.1  # of a trial's readings
MISSES = 6  # readings in a row above the setting, before it counts as having no effect
MAX_SWITCH_S = 3.0  # until then the switch may only be slow
LIMIT_SETTLES_S = 0.7


class ClockCheck:
    """For a running job, one observation at a time."""

    def __init__(self) -> None:
        self._misses: dict[Knob, tuple[int, float]] = {}  # how many in a row, and since the switch at what time

    def ignored(self, setting: Setting, switched_s: float, now: Observation) -> tuple[Knob, str] | None:
        """The knob that has no effect, and what was seen. `now` is of busy GPUs that have had time to follow."""
        for knob in (Knob.CORE, Knob.MEMORY):
            asked_mhz, achieved_mhz = _clock(setting, knob), max(_clock(gpu, knob) for gpu in now.gpus)
            if not asked_mhz:
                continue
            count, since_s = self._misses.pop(knob, (0, switched_s))
            if achieved_mhz > CLOCK_TOLERANCE * asked_mhz:
                self._misses[knob] = (count + 1, since_s)
                if count + 1 >= MISSES and now.time_s - since_s >= MAX_SWITCH_S:
                    return knob, f"the clock stayed at {achieved_mhz} MHz when {asked_mhz} MHz was asked for"
        return None


class LimitCheck:
    """The same for a power limit. A GPU can draw more than a low one even at its lowest clock."""

    def __init__(self) -> None:
        self._misses = 0

    def exceeded(self, limit_w: float, switched_s: float, now: Observation) -> bool:
        if now.power_w and not now.idle and now.time_s - switched_s >= LIMIT_SETTLES_S:
            self._misses = self._misses + 1 if now.power_w / len(now.gpus) > LIMIT_TOLERANCE * limit_w else 0
        return self._misses >= MISSES


def ignored_in_trial(
    asked: Setting, found: Setting, at_work: Sequence[Activity], enforced_limit_w: float | None, power_w: float
) -> Knob | None:
    """For a whole trial. A clock below its ceiling is the GPU's own choice."""
    for knob in (Knob.CORE, Knob.MEMORY):
        asked_mhz, clocks = _clock(asked, knob), [mhz for now in at_work if (mhz := _clock(now, knob))]
        if asked_mhz and clocks:
            below_found = max((_clock(found, knob) or math.inf) - 1, UNMOVED_TOLERANCE * asked_mhz)
            if fmean(mhz > min(CLOCK_TOLERANCE * asked_mhz, below_found) for mhz in clocks) > MAX_SHARE_ABOVE:
                return knob
    limit_w = asked.power_limit_w
    if limit_w and ((enforced_limit_w or 0) > limit_w + 1 or power_w > LIMIT_TOLERANCE * limit_w):
        return Knob.POWER
    return None


def _clock(clocks: Setting | Activity, knob: Knob) -> int:
    return (clocks.core_mhz if knob is Knob.CORE else clocks.mem_mhz) or 0
