"""A GPU's power against its clock, after Schoonhoven et al., "Going Green" (PMBS 2022).

P(f) = min(P_max, P_idle + alpha f v²), where the voltage v is 1 up to a ridge and rises linearly above it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

MIN_CLOCKS = 5
NEAR_SHARE, MAX_TUNED_CLOCKS, TUNED_ONE_IN = 0.1, 10, 5
RISES = np.linspace(0, 5, 501)  # of the voltage, over the highest clock
MIN_NOISE = 0.003  # of a power reading
FLAT = 0.02  # readings within this share of each other may be at a power limit

Array = NDArray[np.float64]


@dataclass(frozen=True)
class PowerModel:
    idle_w: float
    w_per_mhz: float
    ridge_mhz: float
    rise_per_mhz: float
    max_w: float | None = None

    def __call__(self, mhz: ArrayLike) -> Array:
        clocks = np.asarray(mhz, float)
        voltage = 1 + self.rise_per_mhz * np.maximum(clocks - self.ridge_mhz, 0)
        return np.asarray(np.minimum(self.idle_w + self.w_per_mhz * clocks * voltage**2, self.max_w or np.inf))


@dataclass(frozen=True)
class Fit:
    model: PowerModel
    error: float  # mean absolute, as a share
    has_ridge: bool

    def best_among(self, clocks: Sequence[int]) -> int:
        """For work that the core bounds, whose energy goes as power over clock. A capped clock is never reached."""
        mhz = np.array(sorted(clocks))
        watts = self.model(mhz)
        return int(mhz[np.where(watts < (self.model.max_w or np.inf), watts / mhz, np.inf).argmin()])


def fit(clocks_mhz: Sequence[float], powers_w: Sequence[float]) -> Fit:
    mhz, watts = np.array(clocks_mhz, float), np.array(powers_w, float)
    distinct = np.unique(mhz)
    # Two clocks below a ridge fix the line that it leaves.
    bent, bent_error = _least_squares(mhz, watts, np.linspace(distinct[1], distinct[-2], 200))
    plain, plain_error = _least_squares(mhz, watts, distinct[:1])
    # An F-test. The threshold follows Student's t at 95%, and is raised because the ridge was searched for.
    degrees = len(mhz) - 4
    variance = max(bent_error**2 * len(mhz) / degrees, MIN_NOISE**2)
    found = len(mhz) * (plain_error**2 - bent_error**2) / variance > 1.5 * (2 + 2.4 / degrees + 8 / degrees**3) ** 2
    model = bent if found else plain
    return Fit(model, float(np.abs(model(mhz) / watts - 1).mean()), bool(found))


def _least_squares(mhz: Array, watts: Array, ridges: Array) -> tuple[PowerModel, float]:
    """The best model, and its RMS error. A grid search over ridge and rise, with least squares for the rest."""
    rises = RISES / mhz.max()
    work = mhz * (1 + rises[:, None] * np.maximum(mhz - ridges[:, None, None], 0)) ** 2
    order, tried = np.argsort(mhz), []
    # A power limit flattens the last readings, where the clocks that were really reached are not known.
    for capped in (0, *range(2, len(mhz) - MIN_CLOCKS + 1)):
        free, flat = np.split(order, [len(mhz) - capped])
        if capped and np.ptp(watts[flat]) > FLAT * watts[flat].mean():
            break
        if capped and np.ptp(mhz[flat]) < 3 * FLAT * mhz.max():
            continue
        max_w = float(watts[flat].mean()) if capped else None
        ones, terms = 1 / watts[free], work[..., free] / watts[free]
        a, b, c = ones @ ones, terms @ ones, (terms**2).sum(axis=-1)
        idle = np.maximum((c * ones.sum() - b * terms.sum(axis=-1)) / (a * c - b**2 + 1e-30), 0)
        slope = np.maximum((terms.sum(axis=-1) - idle * b) / c, 0)
        predicted = np.minimum(idle[..., None] + slope[..., None] * work, max_w or np.inf)
        errors = np.sqrt(((predicted / watts - 1) ** 2).mean(axis=-1))
        at = np.unravel_index(errors.argmin(), errors.shape)
        model = PowerModel(float(idle[at]), float(slope[at]), float(ridges[at[0]]), float(rises[at[1]]), max_w)
        tried.append((model, float(errors[at])))
    return min(tried, key=lambda pair: pair[1])


def nearest(offered: Sequence[int], mhz: float) -> int:
    return min(offered, key=lambda one: abs(one - mhz))


def spread(offered: Sequence[int], low_mhz: float, high_mhz: float, count: int) -> list[int]:
    """Up to so many, evenly from one clock to another, rising."""
    return sorted({nearest(offered, mhz) for mhz in np.linspace(low_mhz, high_mhz, count)})


def worth_tuning(aim_mhz: float, offered: Sequence[int]) -> list[int]:
    """Up to ten within a tenth of the best, or else its neighbours, and never over a fifth of those on offer."""
    max_count = max(min(MAX_TUNED_CLOCKS, len(offered) // TUNED_ONE_IN), 1)
    by_distance = sorted(offered, key=lambda mhz: (abs(mhz - aim_mhz), mhz))
    best_mhz = by_distance[0]
    near = sorted(mhz for mhz in offered if abs(mhz - best_mhz) <= NEAR_SHARE * best_mhz)
    stride = math.ceil(len(near) / max_count)
    chosen = near[near.index(best_mhz) % stride :: stride]
    return sorted(chosen if len(chosen) >= min(max_count, 3) else by_distance[: min(max_count, 3)])
