"""One run of a workload at one setting."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from wattsmith.core.setting import Setting


class Span(StrEnum):
    """The part of a run that is measured."""

    STEPS = "steps"
    WORK = "work"
    COMMAND = "command"


@dataclass(frozen=True)
class SweepTrial:
    setting: Setting
    time_s: float
    power_w: float  # of one GPU
    achieved: Setting = Setting()  # the clocks at work, and the limit in force
    counters: Mapping[str, float] = field(default_factory=dict)  # by DCGM's names
    steps: float | None = None  # that `time_s` stands for
    problem: str | None = None  # the knob that did not hold, which makes it suspect

    @property
    def energy_j(self) -> float:
        return self.time_s * self.power_w
