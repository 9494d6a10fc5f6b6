"""A Jetson's supply rails, as sensors: the INA3221 monitors on its module."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from wattsmith.core.errors import Denied
from wattsmith.core.observation import Activity
from wattsmith.devices import sysfs
from wattsmith.devices.base import SENSORS_ONLY, Gpu, Identity

ID_PREFIX = "JETSON"
_PARTS = {"GPU": "GPU", "CPU": "CPU", "SOC": "SoC", "CV": "vision engines", "MSS": "memory system"}
_INPUTS = ("VDD_IN", "POM_5V_IN")  # these feed all the others
_GPU_CLOCK = re.compile(r"gpu|\.g[a-z]\d\db$")  # as in 17000000.ga10b

_Factors = tuple[Path, ...]  # their product is power, each in thousandths


class Rail(Gpu):
    def __init__(self, identity: Identity, factors: _Factors) -> None:
        self.identity, self._factors = identity, factors
        clocks = sysfs.listing(sysfs.root() / "class" / "devfreq")
        self._devfreq = next((path for path in clocks if _GPU_CLOCK.search(path.name)), None)

    def power_w(self) -> float | None:
        watts = 1.0
        for path in self._factors:
            if (thousandths := sysfs.number(path)) is None:
                return None
            watts *= max(thousandths, 0) / 1000
        return watts

    def asleep(self) -> bool:
        """A GPU's own rail is switched off while it is idle, so here a zero is a true reading."""
        return self.power_w() == 0

    def activity(self) -> Activity:
        if not self._devfreq:
            return Activity()
        load, mhz = sysfs.number(self._devfreq / "device" / "load"), sysfs.positive(self._devfreq / "cur_freq", 1e6)
        return Activity(None if load is None else min(load / 1000, 1.0), core_mhz=round(mhz or 0) or None)


def rails() -> tuple[list[Rail], list[Rail]]:
    """The GPU's rail and the CPU's, which never overlap. An input rail is used only where the GPU has none."""
    found = dict(_channels())
    if not found:
        return [], []
    model = sysfs.text(sysfs.root() / "firmware" / "devicetree" / "base" / "model")
    # Other boards have these monitors too, and containers hide the model.
    inputs = [label for label in _INPUTS if label in found and "jetson" in model.lower()]
    gpu = next(iter([label for label in found if "GPU" in _words(label)] + inputs), None)
    if gpu is None:
        return [], []
    _require_readable(found[gpu][-1])
    with_cpu = gpu in _INPUTS or "CPU" in _words(gpu)
    identity = Identity(
        id=f"{ID_PREFIX}-{'-'.join(_words(gpu))}",
        name=model or "NVIDIA Jetson",
        kind="gpu",
        label="Jetson GPU",
        refresh_s=0.1,
        vendor="nvidia",
        covers=_covers(gpu),
        with_cpu=with_cpu,
        only_measured=SENSORS_ONLY,
    )
    cpus = [
        Rail(Identity(label, label, "cpu", f"CPU {label}", 0.1, vendor="nvidia", covers=_covers(label)), factors)
        for label, factors in found.items()
        if "CPU" in _words(label) and not with_cpu
    ]
    return [Rail(identity, found[gpu])], cpus


def _require_readable(path: Path) -> None:
    if os.path.exists(path) and not os.access(path, os.R_OK):
        raise Denied(f"only root may read this Jetson's rails. To allow it: sudo chmod a+r {path.parent}/*")


def _words(label: str) -> list[str]:
    return re.findall(r"[A-Z0-9]+", label.upper())


def _covers(label: str) -> str:
    *others, last = [_PARTS[word] for word in _words(label) if word in _PARTS] or ["whole board"]
    parts = f"{', '.join(others)} and {last}" if others else last
    return f"the {parts} (rail {label})"


def _channels() -> Iterator[tuple[str, _Factors]]:
    drivers = sysfs.root() / "bus" / "i2c" / "drivers"
    for hwmon in (path for chip in _chips(drivers / "ina3221") for path in sysfs.listing(chip / "hwmon")):
        for channel in (1, 2, 3):  # the higher ones are shunt voltages and sums
            if label := sysfs.text(hwmon / f"in{channel}_label"):
                yield label, (hwmon / f"in{channel}_input", hwmon / f"curr{channel}_input")
    # NVIDIA's own driver, up to JetPack 4.
    for iio in (path for chip in _chips(drivers / "ina3221x") for path in chip.glob("iio*device*")):
        for channel in (0, 1, 2):
            name = iio / f"rail_name_{channel}"
            _require_readable(name)
            if label := sysfs.text(name):
                yield label, (iio / f"in_power{channel}_input",)


def _chips(driver: Path) -> list[Path]:
    return [path for path in sysfs.listing(driver) if path.name[0].isdecimal()]
