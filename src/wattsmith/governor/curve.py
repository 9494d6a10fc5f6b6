"""A phase's curves as users see them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from wattsmith.core.setting import Setting
from wattsmith.governor.account import BLIND_MEAN, Z90
from wattsmith.governor.phase import Phase

BEYOND = 0.1  # how much deeper than the deepest setting tried the curve is shown


@dataclass(frozen=True)
class Point:
    setting: Setting
    core_mhz: int | None  # that the GPU is expected to achieve there
    slowdown_pct: float
    slowdown_interval_pct: tuple[float, float]
    saved_pct: float
    time_pct: float


@dataclass(frozen=True)
class Curve:
    duration_s: float
    signal: str
    points: list[Point]


def chart(phase: Phase, seconds_at: Counter[Setting]) -> Curve:
    rungs = phase.ladder.rungs()
    if phase.time.informed:
        slowdown, sd = phase.time.belief.along(rungs.time_rows)
        low, high = slowdown - Z90 * sd, slowdown + Z90 * sd
    else:
        slowdown, low, high = (share * rungs.clock_depths for share in (BLIND_MEAN, 0, 1))
    saved = -np.expm1(phase.power.belief.along(rungs.power_rows)[0] + slowdown)
    settings = [rungs.setting(rung) for rung in range(len(slowdown))]
    tried = [rung for rung, setting in enumerate(settings) if seconds_at[setting]] or [0]
    shown = (rungs.clock_depths <= rungs.clock_depths[tried].max() + BEYOND) & np.isin(
        rungs.mem_depths, [0, *rungs.mem_depths[tried]]
    )
    duration_s = float(seconds_at.total())
    points = [
        Point(
            settings[rung],
            phase.ladder.clock_mhz(rungs.clock_depths[rung]),
            _percent(np.expm1(slowdown[rung])),
            (_percent(np.expm1(low[rung])), _percent(np.expm1(high[rung]))),
            _percent(saved[rung]),
            _percent(seconds_at[settings[rung]] / (duration_s or 1)),
        )
        for rung in np.flatnonzero(shown)
    ]
    return Curve(duration_s, phase.booked.signal, points)


def _percent(share: float) -> float:
    return round(100 * float(share), 3) + 0.0  # never a negative zero
