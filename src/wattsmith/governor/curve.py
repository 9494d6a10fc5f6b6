"""A phase's curves as users see them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from wattsmith.core.setting import Setting
from wattsmith.governor.account import Z90
from wattsmith.governor.phase import Phase

_PERCENT, _DIGITS = 100, 3


@dataclass(frozen=True)
class CurvePoint:
    setting: Setting
    core_mhz: int | None  # that the GPU is expected to achieve there
    slowdown_pct: float
    slowdown_interval_pct: tuple[float, float]
    saved_pct: float
    time_pct: float


@dataclass(frozen=True)
class LearnedCurve:
    duration_s: float
    signal: str
    points: list[CurvePoint]


def curve_of(phase: Phase, seconds_at: Counter[Setting]) -> LearnedCurve:
    candidates = phase.grid.candidates()
    core, memory = candidates.log_clock_ratios, candidates.log_mem_ratios
    if phase.time.informed:
        slowdown, std = phase.time.posterior.along(candidates.time_rows)
        low, high = slowdown - Z90 * std, slowdown + Z90 * std
    else:
        slowdown, low, high = (share * core for share in (phase.params.budget.untimed_mean, 0, 1))
    saved = -np.expm1(phase.power.posterior.along(candidates.power_rows)[0] + slowdown)
    settings = [candidates.setting(candidate) for candidate in range(len(slowdown))]
    tried = [candidate for candidate, setting in enumerate(settings) if seconds_at[setting]] or [0]
    shown = core <= core[tried].max() + phase.params.grid.shown_beyond
    shown &= np.isin(memory, [0, *memory[tried]])
    duration_s = float(seconds_at.total())
    points = [
        CurvePoint(
            settings[candidate],
            phase.grid.clock_mhz(core[candidate]),
            _percent(np.expm1(slowdown[candidate])),
            (_percent(np.expm1(low[candidate])), _percent(np.expm1(high[candidate]))),
            _percent(saved[candidate]),
            _percent(seconds_at[settings[candidate]] / (duration_s or 1)),
        )
        for candidate in np.flatnonzero(shown)
    ]
    return LearnedCurve(duration_s, phase.booked.signal, points)


def _percent(share: float) -> float:
    return round(_PERCENT * float(share), _DIGITS) + 0.0  # never a negative zero
