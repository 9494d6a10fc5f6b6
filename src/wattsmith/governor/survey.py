"""Visits that are made whatever they cost, because the worth of one lap does not show why they matter."""

import math

import numpy as np

from wattsmith.governor.forecast import Forecast, Situation
from wattsmith.governor.grid import KNOTS, Array
from wattsmith.governor.hinting import SCALING_DEPTH
from wattsmith.progress.reading import Sign

# A noisy job is surveyed this many times deeper than one lap's scatter, within these depths...
CONTRAST, DEPTHS = 7.0, (0.25, 0.62)
# ...until the slope there is known this well, or is this unlikely to be this small.
DOUBT, HOPE, FLAT = 0.075, 0.03, 0.12
STEEP_HINT, HINTED_S = 0.45, 8.0  # a slope that leaves little of the budget's worth, and how long it takes to know one
FRUITLESS_S = 5.0  # at one depth, without a reading
STALE_S = 25.0
STALE_SHARE, IDLE_STALE_SHARE = 0.45, 0.75  # of the phase's age: while the budget binds, and otherwise
BINDS = 0.25  # the budget does, while less than this share of it is in hand


def survey(now: Situation, ahead: Forecast, noise: float) -> int | None:
    """The rung to visit next, if any. `noise` is the variance of one lap."""
    if _stale(now, ahead):
        return 0
    deep = _against_noise(now, noise) or _for_scale(now)
    return deep if deep is None or ahead.safe[deep] else 0  # it saves up as found


def _stale(now: Situation, ahead: Forecast) -> bool:
    """Every slowdown is measured from the speed as found, which must not rest on one or two laps long ago."""
    phase = now.phase
    if phase.lead is None or phase.lead.sign not in phase.found_at_s:
        return True
    binds = ahead.spare_s < BINDS * now.objective.allowance * now.elapsed_s
    unseen_s = phase.age_s - phase.found_at_s[phase.lead.sign]
    return unseen_s > max(STALE_S, (STALE_SHARE if binds else IDLE_STALE_SHARE) * phase.age_s)


def _against_noise(now: Situation, noise: float) -> int | None:
    """Shallow laps teach nothing about a noisy job. While it might lose no speed at all, only a deep rung is tried."""
    depth = min(CONTRAST * math.sqrt(noise), DEPTHS[1])
    if depth < DEPTHS[0] or (deep := _rung_at(now, depth)) is None:
        return None
    belief = now.phase.time.belief
    weights, means = belief.hoped(), belief.likely()[1]
    slopes = means[:, : belief.knots] @ now.rungs.time_rows[deep] / depth
    doubt = math.sqrt(weights @ (slopes - weights @ slopes) ** 2)
    return deep if doubt > DOUBT and weights @ (slopes < FLAT) > HOPE else None


def _for_scale(now: Situation) -> int | None:
    """A hint that falls steeply may have a high gain, which one deep lap can prove."""
    phase, stays_s = now.phase, now.phase.timed_knot_s[: len(KNOTS)]
    if not phase.hinted or phase.lesson or phase.time.knows(Sign.PACE) or stays_s[1:].sum() < HINTED_S:
        return None
    deep = _rung_at(now, SCALING_DEPTH)
    if deep is None or _around(stays_s, now.rungs.clock_depths[deep]):
        return None
    weights, means = phase.time.belief.hoped(), phase.time.belief.likely()[1]
    slope = (weights * phase.caution()) @ means[:, : len(KNOTS)] @ stays_s / (stays_s @ KNOTS)
    return deep if slope > STEEP_HINT else None


def _rung_at(now: Situation, depth: float) -> int | None:
    depths = np.where(now.rungs.mem_depths == 0, now.rungs.clock_depths, np.inf)
    deep = int(np.abs(depths - depth).argmin())
    unread_s, timed_s = (_around(knot_s, depths[deep]) for knot_s in (now.phase.unread_knot_s, now.phase.timed_knot_s))
    return deep if depths[deep] >= 0.8 * depth and unread_s < FRUITLESS_S + timed_s else None


def _around(knot_s: Array, depth: float) -> float:
    return float(knot_s[: len(KNOTS)][np.abs(KNOTS - depth) < 0.12].sum())
