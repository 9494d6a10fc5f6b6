"""The settings at which `model collect` measures every micro-benchmark."""

from collections.abc import Collection, Sequence

import numpy as np

from wattsmith.core.errors import Unsupported
from wattsmith.core.setting import AS_FOUND, Knob, Setting
from wattsmith.sweeping.space import NAMES, Wishes, below, candidates, value_of
from wattsmith.trials.testbed import Testbed

LOWEST = 1 / 3  # of the core clock that the GPU reaches. Below it, only the time rises
MEMORY_COUNT = 4


def on_offer(testbed: Testbed, wishes: Wishes, knobs: Collection[Knob]) -> list[Setting]:
    """As found first. Each knob is tried once, so that a refusal comes now."""
    assert testbed.gpu
    while True:
        supported, reached, label = testbed.supported, testbed.reached, testbed.gpu.label
        if lacking := sorted({*wishes, *knobs} - supported.knobs):
            raise Unsupported(
                f"the {NAMES[lacking[0]]} of {label} cannot be set. `wattsmith doctor` shows what it offers."
            )
        settings = below(candidates(supported, wishes, grid=False), reached)
        if Knob.CORE not in wishes:
            lowest_mhz = LOWEST * (reached.core_mhz or max(supported.core_mhz, default=0))
            settings = [one for one in settings if not one.core_mhz or one.core_mhz >= lowest_mhz]
        if Knob.MEMORY not in wishes:
            settings = [one for one in settings if one.mem_mhz in (None, *supported.mem_mhz[:MEMORY_COUNT])]
        if not settings:
            raise Unsupported(
                f"there is no setting to try on {label} below those at which it runs by itself. "
                "`wattsmith doctor` shows what it offers."
            )
        trying = (next((one for one in settings if value_of(one, knob)), None) for knob in Knob)
        if all(testbed.can_hold(one) for one in dict.fromkeys(trying) if one):
            return [AS_FOUND, *settings]


def spread(settings: Sequence[Setting], begun: Collection[Setting], count: int) -> list[Setting]:
    """The first, and then each as far as can be from those before. So any beginning of the list is well spread, and
    high and low clocks alternate, which keeps the chip's temperature from following them.

    Those that are `begun` go before the rest. The clock that a GPU reaches varies, and must not shift a resumed plan.
    """
    places = np.array([_ranks([value_of(one, knob) or np.inf for one in settings]) for knob in Knob]).T
    gaps, favours = np.full(len(settings), np.inf), np.array([10 * (one in begun) for one in settings])
    chosen: list[Setting] = []
    while len(chosen) < min(count, len(settings)):
        at = int(np.argmax(np.where(gaps > 0, gaps + favours, 0)))
        chosen.append(settings[at])
        gaps = np.minimum(gaps, np.linalg.norm(places - places[at], axis=1))
    return chosen


def _ranks(values: Sequence[float]) -> Sequence[float]:
    """From 0 to 1."""
    ranks = np.unique(values, return_inverse=True)[1]
    return list(ranks / max(ranks.max(), 1))
