"""What the administrator lets the service's callers ask for."""

from dataclasses import dataclass

from wattsmith.core.setting import Knob, SupportedSettings


@dataclass(frozen=True)
class Bounds:
    knobs: tuple[Knob, ...] = tuple(Knob)
    min_core_mhz: int | None = None
    min_mem_mhz: int | None = None
    min_power_limit_w: int | None = None

    def narrow(self, supported: SupportedSettings) -> SupportedSettings:
        """A lease refuses whatever is left out, and the governor plans within the rest. A knob needs two values."""
        core, memory = at_least(self.min_core_mhz, supported.core_mhz), at_least(self.min_mem_mhz, supported.mem_mhz)
        found_w, lowest_w = supported.power_limit_w or (0, 0)
        lowest_w = max(lowest_w, self.min_power_limit_w or 0)
        limits_w = (found_w, lowest_w) if lowest_w < found_w else None
        narrowed = SupportedSettings(core if len(core) > 1 else (), memory if len(memory) > 1 else (), limits_w)
        return narrowed.only(frozenset(self.knobs))

    def __str__(self) -> str:
        parts = (
            (Knob.CORE, "core clock", self.min_core_mhz, "MHz"),
            (Knob.MEMORY, "memory clock", self.min_mem_mhz, "MHz"),
            (Knob.POWER, "power limit", self.min_power_limit_w, "W"),
        )
        return ", ".join(
            f"a {name} from {floor} {unit}" if floor else f"any {name}"
            for knob, name, floor, unit in parts
            if knob in self.knobs
        )


def at_least(min_mhz: int | None, clocks_mhz: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(mhz for mhz in clocks_mhz if mhz >= (min_mhz or 0))
