"""Choose the settings at which `model collect` measures every micro-benchmark."""

from collections.abc import Collection, Sequence

import numpy as np

from wattsmith.core.setting import Knob, Setting
from wattsmith.sweeping.space import value_of


def spread(settings: Sequence[Setting], begun: Collection[Setting], count: int) -> list[Setting]:
    """Farthest-point sampling, from the first. So any prefix of the list is well spread, and high and low clocks
    alternate, which keeps the chip's temperature from following them.

    Those that are `begun` go before the rest. The clock that a GPU reaches varies, and must not shift a resumed plan.
    """
    places = np.array([_ranks([value_of(one, knob) or np.inf for one in settings]) for knob in Knob]).T
    gaps, bonus = np.full(len(settings), np.inf), np.array([10 if one in begun else 0 for one in settings])
    chosen: list[Setting] = []
    while len(chosen) < min(count, len(settings)):
        at = int(np.argmax(np.where(gaps > 0, gaps + bonus, 0)))
        chosen.append(settings[at])
        gaps = np.minimum(gaps, np.linalg.norm(places - places[at], axis=1))
    return chosen


def _ranks(values: Sequence[float]) -> Sequence[float]:
    """From 0 to 1."""
    ranks = np.unique(values, return_inverse=True)[1]
    return list(ranks / max(ranks.max(), 1))
