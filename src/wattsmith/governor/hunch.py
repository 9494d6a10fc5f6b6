"""Start a phase from a prediction.

It says where to look and what to hope for. The budget's account keeps the generic odds, so no prediction can spend it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wattsmith.core.observation import Activity
from wattsmith.governor.grid import Array
from wattsmith.governor.priors import Prior

MOST_TRUST = 0.9
STEEPEST_POWER = 5.0  # a logarithm of power beyond this is no prediction


@dataclass(frozen=True)
class Look:
    """A phase at first sight, at the settings as found, and what is believed of any job there."""

    power_w: float  # of one GPU
    gpu: Activity
    headroom: float | None  # where the knob is the power limit: the depth at which that meets the mean power
    mem_depths: Sequence[float]
    time: Prior
    power: Prior


@dataclass(frozen=True)
class Hunch:
    trust: float  # the generic prior keeps the rest, so that nothing becomes impossible
    log_odds: Array | None = None  # of each generic shape of step time
    power: Array | None = None  # the curve


Guide = Callable[[Look], Hunch | None]


def guided(look: Look, guide: Guide) -> tuple[Prior, Prior]:
    """The priors of step time and power. A part of the hunch that is not a number is left out."""
    time, power, hunch = look.time, look.power, guide(look)
    if hunch is None or not hunch.trust > 0:
        return time, power
    trust = min(hunch.trust, MOST_TRUST)
    if hunch.log_odds is not None and np.isfinite(hunch.log_odds).all():
        odds = np.exp(hunch.log_odds - hunch.log_odds.max())
        time = replace(time, hopes=trust * odds / odds.mean() + 1 - trust)
    if hunch.power is not None and (np.abs(hunch.power) < STEEPEST_POWER).all():
        power = replace(power, shapes=np.vstack([hunch.power, power.shapes]), odds=np.array([trust, 1 - trust]))
    return time, power
