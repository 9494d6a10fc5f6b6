"""Start a phase from a prediction.

It says where to look and what to hope for. The budget's account keeps the generic odds, so no prediction can spend it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wattsmith.core.observation import Activity
from wattsmith.governor import priors
from wattsmith.governor.grid import Array
from wattsmith.governor.ladder import Ladder
from wattsmith.governor.priors import Prior

MAX_TRUST = 0.9


@dataclass(frozen=True)
class Look:
    """A phase at first sight, at the settings as found."""

    power_w: float  # of one GPU
    gpu: Activity
    mem_depths: Sequence[float]
    generic: Prior  # of step time


@dataclass(frozen=True)
class Hunch:
    """It holds no curve of power. A true one gained nothing, and one too steep kept jobs at the edge of the budget."""

    trust: float  # the generic prior keeps the rest, so that nothing becomes impossible
    log_odds: Array  # of each generic shape
    peaks: float = 0.0  # a power limit begins to bite this much higher than is generic, as a logarithm


Guide = Callable[[Look], Hunch | None]


def guided(ladder: Ladder, first: Activity, power_w: float, guide: Guide) -> tuple[Prior, Prior]:
    """The priors of step time and of power."""
    depths = ladder.mem_depths
    time = priors.slowdown(depths, first)
    power = priors.power_by_limit(depths, ladder.headroom) if ladder.by_limit else priors.power_by_clock(depths)
    hunch = guide(Look(power_w, first, depths, time))
    if hunch is None or not np.isfinite(hunch.log_odds).all():
        return time, power
    trust, odds = min(hunch.trust, MAX_TRUST), np.exp(hunch.log_odds - hunch.log_odds.max())
    if ladder.by_limit and hunch.peaks:
        earlier = priors.power_by_limit(depths, ladder.headroom - hunch.peaks)
        power = replace(power, shapes=np.vstack([earlier.shapes, power.shapes]), odds=np.array([trust, 1 - trust]))
    return replace(time, hopes=trust * odds / odds.mean() + 1 - trust), power
