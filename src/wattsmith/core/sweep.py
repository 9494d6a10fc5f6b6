"""Measurements by workload and setting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from wattsmith.core.setting import Setting


@dataclass(frozen=True)
class Point:
    """One workload at one setting: the mean of its repeats. A figure that was not recorded is None."""

    setting: Setting
    time_s: float | None
    power_w: float | None
    energy_j: float | None
    counters: Mapping[str, float] = field(default_factory=dict)  # by the file's own names, without `counter_`
    achieved: Setting = Setting()  # the clocks seen and the limit in force, where they were recorded
    repeats: Sequence[tuple[float, float]] = ()  # the time and energy of each that has both
    row: int = 0  # the first in the file, as a spreadsheet numbers it

    @property
    def place(self) -> Setting:
        """The setting, with what was seen standing in for each knob that was left as found."""
        asked, seen = self.setting, self.achieved
        return Setting(
            asked.core_mhz or seen.core_mhz, asked.mem_mhz or seen.mem_mhz, asked.power_limit_w or seen.power_limit_w
        )


@dataclass(frozen=True)
class Workload:
    name: str
    app: str  # the program that it is a variant of, and by default its own name
    points: Sequence[Point]


@dataclass(frozen=True)
class Sweep:
    name: str  # of its file, fit for a message
    workloads: Sequence[Workload]
    notes: Sequence[str] = ()
    simulated: bool = False
    gpu: str | None = None  # its model, where the file says
