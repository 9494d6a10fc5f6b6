"""An AMD card in amdgpu's files: the dies that share its power sensor, and the settings that it has."""

import math
import re
from dataclasses import dataclass

from wattsmith.core.errors import Unavailable
from wattsmith.core.setting import SupportedSettings
from wattsmith.devices import sysfs
from wattsmith.devices.base import NOT_VISIBLE
from wattsmith.devices.sysfs import PciDevice

ID_PREFIX = "AMD"
LEVEL, CLOCK_TABLE, CAP = "power_dpm_force_performance_level", "pp_od_clk_voltage", "power1_cap"
TWO_DIES = (0x7408, 0x740C)  # the MI250X and MI250, by PCI id
_MI300A = 0x74A0
_CLOCK_STEP_MHZ = 25  # the driver takes any clock, and lists none
_MIN_SHARE = 1 / 3  # of the cap, where the driver names no lowest one
# A floor and a ceiling. Tables with voltages (up to Vega 10) or with an offset (RDNA 4) do not match.
_CLOCK_BOUNDS = re.compile(r"^OD_SCLK:\s+0: +(\d+)mhz\s+1: +(\d+)mhz *$(?!\s+2:)", re.IGNORECASE | re.MULTILINE)
_CLOCK_RANGE = re.compile(r"^SCLK: +(\d+)mhz +(\d+)mhz", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class AmdCard:
    dies: tuple[PciDevice, ...]  # the first has the power sensor and the cap

    @property
    def first(self) -> PciDevice:
        return self.dies[0]

    @property
    def id(self) -> str:
        return self.first.id(ID_PREFIX)

    @property
    def is_apu(self) -> bool:
        return self.first.model == _MI300A or sysfs.text(self.first.hwmon / "in1_label") == "vddnb"

    def level(self) -> str:
        return sysfs.text(self.first.folder / LEVEL)

    def cap_w(self) -> float | None:
        return sysfs.positive(self.first.hwmon / CAP, 1e6)

    def ceiling_mhz(self) -> int | None:
        bounds = _CLOCK_BOUNDS.search(sysfs.text(self.first.folder / CLOCK_TABLE))
        return int(bounds[2]) or None if bounds else None

    def supported(self) -> SupportedSettings:
        self.first.wake()
        return SupportedSettings(core_mhz=self._core_clocks(), power_limit_w=self._limits_w())

    def _core_clocks(self) -> tuple[int, ...]:
        table = sysfs.text(self.first.folder / CLOCK_TABLE)
        bounds, allowed = _CLOCK_BOUNDS.search(table), _CLOCK_RANGE.search(table)
        # Any other level is somebody's choice. A second die would have a ceiling of its own.
        if not bounds or self.level() != "auto" or self.first.model in TWO_DIES:
            return ()
        floor, ceiling = int(bounds[1]), int(bounds[2])
        if allowed and ceiling > int(allowed[2]):  # it could not be written back
            return ()
        lowest = max(floor + 1, int(allowed[1]) if allowed else 0)
        lower = range((ceiling - 1) // _CLOCK_STEP_MHZ * _CLOCK_STEP_MHZ, lowest - 1, -_CLOCK_STEP_MHZ)
        return (ceiling, *lower) if lower else ()

    def _limits_w(self) -> tuple[float, float] | None:
        cap_w = self.cap_w()
        lowest_w, highest_w = (sysfs.positive(self.first.hwmon / f"{CAP}_{end}", 1e6) for end in ("min", "max"))
        # An APU's cap slows its CPU, and so everybody on the machine. One above the highest could not be written back.
        if not cap_w or self.is_apu or cap_w > (highest_w or cap_w):
            return None
        lowest_w = float(math.ceil(lowest_w or _MIN_SHARE * cap_w))
        return (cap_w, lowest_w) if lowest_w < cap_w else None


def cards() -> list[AmdCard]:
    """An MI250's second die follows its first on the bus, and shows neither a cap nor power."""
    found: list[AmdCard] = []
    for die in sysfs.pci_devices("amdgpu"):
        if die.model in TWO_DIES and not _has_power(die) and found and _lacks_a_die(found[-1]):
            found[-1] = AmdCard((found[-1].first, die))
        else:
            found.append(AmdCard((die,)))
    return found


def find_card(gpu_id: str) -> AmdCard:
    """The id is only compared, so no part of a path comes from a keeper's client."""
    for card in cards():
        if card.id == gpu_id:
            return card
    raise Unavailable(NOT_VISIBLE)


def _has_power(die: PciDevice) -> bool:
    return any(sysfs.positive(die.hwmon / name, 1) for name in (CAP, "power1_average", "power1_input"))


def _lacks_a_die(card: AmdCard) -> bool:
    return card.first.model in TWO_DIES and len(card.dies) == 1 and _has_power(card.first)
