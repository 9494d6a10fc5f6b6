"""What has gone by since the last lap ended."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from wattsmith.governor import grid
from wattsmith.governor.ladder import Position


@dataclass(frozen=True)
class Tick:
    """The time between two observations."""

    power_w: float | None
    before: Position
    after: Position
    idle: bool = False
    steady: bool = False  # no switch was under way


class Metered:
    """Energy, and where the knob that sets power stood while it was used."""

    def __init__(self, levels: int) -> None:
        self.seconds = self.energy_j = 0.0
        self._knot_s, self.knot_j = grid.blank(levels), grid.blank(levels)

    def add(self, at: Position, power_w: float, seconds: float) -> None:
        grid.add(self._knot_s, at.knob_depth, at.level, seconds)
        grid.add(self.knot_j, at.knob_depth, at.level, power_w * seconds)
        self.seconds += seconds
        self.energy_j += power_w * seconds

    @property
    def row(self) -> grid.Array:
        return self._knot_s / (self.seconds or 1)

    @property
    def power_w(self) -> float:
        return self.energy_j / self.seconds


class Stretch:
    def __init__(self, mem_depths: Sequence[float]) -> None:
        self._mem_depths = mem_depths
        self.seconds = self.idle_s = 0.0
        self.bound_s = 0.0  # the most time that it can have lost
        self.travel = 0.0  # how far the clocks moved when they were switched
        self.traffic: list[float] = []  # samples of memory utilisation
        self.knot_s = grid.blank(len(mem_depths))  # busy seconds at each knot of the achieved clock
        self.steady_knot_s = grid.blank(len(mem_depths))  # the part of them since the last switch took hold
        self.metered = Metered(len(mem_depths))
        self.steady = Metered(len(mem_depths))  # the part of that which no switch blurs

    @property
    def busy_s(self) -> float:
        return self.seconds - self.idle_s

    def add(self, tick: Tick, seconds: float) -> None:
        self.seconds += seconds
        if tick.idle:
            self.idle_s += seconds
        if tick.idle or seconds <= 0:
            return
        for at in (tick.before, tick.after):
            grid.add(self.knot_s, at.clock_depth, at.level, seconds / 2)
            self.bound_s -= seconds / 2 * math.expm1(-max(at.clock_depth, self._mem_depths[at.level]))
        if tick.steady:
            grid.add(self.steady_knot_s, tick.after.clock_depth, tick.after.level, seconds)
        else:
            self.steady_knot_s[:] = 0
        if tick.power_w:
            self.metered.add(tick.before, tick.power_w, seconds)  # energy is read a little late
            if tick.steady:
                self.steady.add(tick.after, tick.power_w, seconds)
