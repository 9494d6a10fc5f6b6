"""A record of a run that stays the same size however long the run lasts."""

from dataclasses import dataclass, replace

from wattsmith.core.setting import Setting

MAX_POINTS = 600


@dataclass(frozen=True)
class TimelinePoint:
    time_s: float  # since the job began; the point covers the time since the one before
    power_w: float | None  # the mean over that time; the rest is as of its end
    achieved_core_mhz: int | None
    achieved_mem_mhz: int | None
    steps: float | None
    setting: Setting
    slack_s: float | None  # the budget in hand, on a pessimistic view


class Timeline:
    def __init__(self) -> None:
        self.points: list[TimelinePoint] = []
        self._spacing_s = 1.0

    def due(self, time_s: float) -> bool:
        return time_s - (self.points[-1].time_s if self.points else 0) >= self._spacing_s

    def add(self, point: TimelinePoint) -> None:
        self.points.append(point)
        if len(self.points) >= MAX_POINTS:
            firsts, seconds = self.points[::2], self.points[1::2]
            starts_s = [0.0] + [second.time_s for second in seconds[:-1]]
            self.points = [_merged(*pair) for pair in zip(starts_s, firsts, seconds, strict=True)]
            self._spacing_s *= 2


def _merged(start_s: float, first: TimelinePoint, second: TimelinePoint) -> TimelinePoint:
    if first.power_w is None or second.power_w is None:
        return replace(second, power_w=None)
    energy_j = first.power_w * (first.time_s - start_s) + second.power_w * (second.time_s - first.time_s)
    return replace(second, power_w=energy_j / (second.time_s - start_s))
