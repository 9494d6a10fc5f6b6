"""What can be asked of a GPU."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

KnobKey = Literal["core_mhz", "mem_mhz", "power_limit_w"]


class Knob(StrEnum):
    CORE = "core"
    MEMORY = "memory"
    POWER = "power"


@dataclass(frozen=True)
class Setting:
    """Ceilings on a GPU. None leaves that knob as it was found."""

    core_mhz: int | None = None
    mem_mhz: int | None = None
    power_limit_w: float | None = None

    @property
    def rank(self) -> tuple[float, ...]:
        """For sorting. A knob left as found ranks above every value."""
        return tuple(value or math.inf for value in (self.core_mhz, self.mem_mhz, self.power_limit_w))


AS_FOUND = Setting()


@dataclass(frozen=True)
class SupportedSettings:
    """The values that each knob can take, highest first. A knob that is missing has none."""

    core_mhz: tuple[int, ...] = ()
    mem_mhz: tuple[int, ...] = ()
    power_limit_w: tuple[float, float] | None = None  # as found, and lowest

    @property
    def knobs(self) -> frozenset[Knob]:
        present = {Knob.CORE: self.core_mhz, Knob.MEMORY: self.mem_mhz, Knob.POWER: self.power_limit_w}
        return frozenset(knob for knob, values in present.items() if values)

    def only(self, knobs: frozenset[Knob]) -> "SupportedSettings":
        return SupportedSettings(
            self.core_mhz if Knob.CORE in knobs else (),
            self.mem_mhz if Knob.MEMORY in knobs else (),
            self.power_limit_w if Knob.POWER in knobs else None,
        )

    def shared_with(self, other: "SupportedSettings") -> "SupportedSettings":
        """What two GPUs can both be asked for."""
        clocks = SupportedSettings(
            tuple(mhz for mhz in self.core_mhz if mhz in other.core_mhz),
            tuple(mhz for mhz in self.mem_mhz if mhz in other.mem_mhz),
        )
        if not (self.power_limit_w and other.power_limit_w):
            return clocks
        highest = min(self.power_limit_w[0], other.power_limit_w[0])
        lowest = max(self.power_limit_w[1], other.power_limit_w[1])
        return replace(clocks, power_limit_w=(highest, lowest) if lowest < highest else None)
