"""What follows from a program's rounds of measurement, each figure with its standard error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev

from wattsmith.core.outcome import KernelOutcome
from wattsmith.suite.base import Work

MAX_SETTLED_SPREAD = 0.01
MIN_ROUNDS = 3  # that show how energy varies


@dataclass(frozen=True)
class Figure:
    value: float
    spread: float | None  # one standard error, as a share of it

    def __mul__(self, other: "Figure") -> "Figure":
        return Figure(self.value * other.value, _in_quadrature(self.spread, other.spread))

    def __rtruediv__(self, number: float) -> "Figure":
        return Figure(number / self.value, self.spread)


def _in_quadrature(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else math.hypot(first, second)


def _spread(samples: Sequence[float]) -> float | None:
    return stdev(samples) / fmean(samples) / math.sqrt(len(samples)) if len(samples) > 1 else None


@dataclass(frozen=True)
class Rounds:
    outcomes: Sequence[KernelOutcome]

    @property
    def times_s(self) -> list[float]:
        return [time_s for outcome in self.outcomes for time_s in outcome.times_s]

    @property
    def time(self) -> Figure:
        return Figure(median(self.times_s), _spread(self.times_s))

    @property
    def power(self) -> Figure | None:
        if not (watts := [outcome.power_w for outcome in self.outcomes if outcome.power_w]):
            return None
        error_w = self.outcomes[0].power_error_w
        return Figure(fmean(watts), _spread(watts) if len(watts) > 1 or error_w is None else error_w / watts[0])

    @property
    def energy(self) -> Figure | None:
        joules = [outcome.energy_j for outcome in self.outcomes if outcome.energy_j]
        if not (joules and (power := self.power)):
            return None
        return Figure(
            fmean(joules), _spread(joules) if len(joules) > 1 else _in_quadrature(power.spread, self.time.spread)
        )

    @property
    def settled(self) -> bool:
        figures = [self.time, *filter(None, [self.energy])]
        enough = len(figures) == 1 or len(self.outcomes) >= MIN_ROUNDS
        return enough and all(one.spread is not None and one.spread <= MAX_SETTLED_SPREAD for one in figures)


@dataclass(frozen=True)
class DeviceRoofline:
    operations_per_s: Figure
    bytes_per_s: Figure

    def bound(self, work: Work) -> tuple[str, Figure]:
        """Which roof it meets, and the least time that allows."""
        times = {"arithmetic": work.operations / self.operations_per_s, "memory": work.bytes / self.bytes_per_s}
        return max(times.items(), key=lambda item: item[1].value)
