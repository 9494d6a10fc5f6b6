"""CPU and DRAM energy from Linux's powercap tree."""

import os
from pathlib import Path

from wattsmith.core.errors import Denied, Unavailable
from wattsmith.devices import sysfs
from wattsmith.devices.base import Identity, Sensors

ROOT_VARIABLE = "WATTSMITH_POWERCAP"  # containers often mount the tree elsewhere
_COVERS = {"dram": "the memory", "psys": "the whole platform"}
_VENDORS = {b"GenuineIntel": "intel", b"AuthenticAMD": "amd"}


class RaplZone(Sensors):
    def __init__(self, folder: Path, name: str, vendor: str | None) -> None:
        covers = _COVERS.get(name, "the CPU's package")
        self.identity = Identity(folder.name, name, "cpu", f"CPU {name}", 0.001, vendor=vendor, covers=covers)
        self._file = folder / "energy_uj"
        self._range_uj = int((folder / "max_energy_range_uj").read_text())
        self._last_uj = int(self._file.read_text())
        self._total_uj = 0

    def counter_j(self) -> float | None:
        """It wraps within minutes, so it must be read often: two wraps look like one."""
        if (now_uj := sysfs.number(self._file)) is None:
            return None
        self._total_uj += now_uj - self._last_uj + (self._range_uj if now_uj < self._last_uj else 0)
        self._last_uj = now_uj
        return self._total_uj / 1e6


def zones() -> list[RaplZone]:
    """The zones that add up without overlap: each package and its DRAM, or else the whole platform."""
    root = Path(os.environ.get(ROOT_VARIABLE, "/sys/class/powercap"))
    try:
        # The pattern leaves out intel-rapl-mmio, which repeats a package.
        named = [(path.parent, path.read_text().strip()) for path in sorted(root.glob("intel-rapl:*/name"))]
        packages = _packages(named)
        dram = [(folder, name) for folder, name in named if name == "dram"]
        chosen = packages + dram if packages else [(folder, name) for folder, name in named if name == "psys"]
        vendor = _vendor() if chosen else None
        found = [RaplZone(folder, name, vendor) for folder, name in chosen]
    except PermissionError as error:
        raise Denied(
            f"only root may read RAPL here. To allow it: sudo chmod a+r {root}/intel-rapl:*/energy_uj"
        ) from error
    except (OSError, ValueError) as error:
        raise Unavailable(f"RAPL under {root} is unreadable ({error}).") from error
    if not found:
        raise Unavailable(f"there is no RAPL under {root}, as in most virtual machines and containers.")
    return found


def _vendor() -> str | None:
    """AMD's zones are called intel-rapl too."""
    try:
        with open("/proc/cpuinfo", "rb", buffering=0) as file:
            start = file.read(256)  # all of it takes a while on many cores
    except OSError:
        return None
    return next((vendor for name, vendor in _VENDORS.items() if name in start), None)


def _packages(named: list[tuple[Path, str]]) -> list[tuple[Path, str]]:
    """Dies of one package ("package-0-die-1") may each have a counter, or all show the same one."""
    kept: list[tuple[Path, str]] = []
    for folder, name in named:
        if name.startswith("package-") and not any(
            name.partition("-die-")[0] == other_name.partition("-die-")[0] and _same_counter(folder, other)
            for other, other_name in kept
        ):
            kept.append((folder, name))
    return kept


def _same_counter(first: Path, second: Path) -> bool:
    before, between, after = (int((folder / "energy_uj").read_text()) for folder in (first, second, first))
    return before <= between <= after
