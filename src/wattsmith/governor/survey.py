"""Deep probes that a job saves up for, because no number of shallow ones would teach the same."""

import math

import numpy as np

from wattsmith.governor.forecast import Situation
from wattsmith.governor.grid import KNOTS, Array

# A noisy job is surveyed this many times deeper than one lap's scatter, within these depths...
CONTRAST, DEPTHS = 7.0, (0.25, 0.55)
# ...until the slope there is known this well, or is this unlikely to be this small.
DOUBT, HOPE, FLAT = 0.075, 0.03, 0.12
FRUITLESS_S = 5.0  # at one depth, without a reading


def survey(now: Situation, noise: float) -> int | None:
    """Shallow laps teach nothing about a noisy job. While it might lose no speed at all, only a deep rung is tried."""
    depth = min(CONTRAST * math.sqrt(noise), DEPTHS[1])
    if depth < DEPTHS[0] or (deep := _rung_at(now, depth)) is None:
        return None
    belief = now.phase.time.belief
    weights, means = belief.likely()
    slopes = means[:, : belief.knots] @ now.rungs.time_rows[deep] / depth
    doubt = math.sqrt(weights @ (slopes - weights @ slopes) ** 2)
    return deep if doubt > DOUBT and weights @ (slopes < FLAT) > HOPE else None


def _rung_at(now: Situation, depth: float) -> int | None:
    depths = np.where(now.rungs.mem_depths == 0, now.rungs.clock_depths, np.inf)
    deep = int(np.abs(depths - depth).argmin())
    unread_s, timed_s = (_around(knot_s, depths[deep]) for knot_s in (now.phase.unread_knot_s, now.phase.timed_knot_s))
    return deep if depths[deep] >= 0.8 * depth and unread_s < FRUITLESS_S + timed_s else None


def _around(knot_s: Array, depth: float) -> float:
    return float(knot_s[: len(KNOTS)][np.abs(KNOTS - depth) < 0.12].sum())
