"""Intel's cards, as sensors: the hwmon files of i915 and xe."""

import os
from collections.abc import Iterator

from wattsmith.core.observation import Activity
from wattsmith.devices import sysfs
from wattsmith.devices.base import SENSORS_ONLY, Gpu, Identity, Status
from wattsmith.devices.sysfs import PciDevice

ID_PREFIX = "INTEL"
MASK_VARIABLE = "ZE_AFFINITY_MASK"
# By hwmon channel, the widest first. The card's figure includes the package's.
_COVERS = {"i915": {1: "the whole device"}, "xe": {1: "the whole card", 2: "the GPU's package"}}


def gpus() -> list["IntelGpu"]:
    """Integrated graphics have no sensor of their own, and are left out: RAPL counts them with the CPU."""
    devices = [(device, covers) for driver, covers in _COVERS.items() for device in sysfs.pci_devices(driver)]
    found: list[IntelGpu] = []
    for device, covers in sorted(devices, key=lambda pair: pair[0].address):
        channels = [channel for channel in covers if os.path.exists(device.hwmon / f"energy{channel}_input")]
        if channels and device.in_reach:
            found.append(IntelGpu(device, len(found), channels[0], covers[channels[0]]))
    if len(found) > 1 and os.environ.get(MASK_VARIABLE):  # Level Zero does not publish its order of cards
        for gpu in found:
            gpu.split = f"may not be one that {MASK_VARIABLE} gives the job, so its energy may be somebody else's"
    return found


class IntelGpu(Gpu):
    def __init__(self, device: PciDevice, index: int, channel: int, covers: str) -> None:
        self._device, self._channel = device, channel
        self.split: str | None = None
        cards = [path / "gt_act_freq_mhz" for path in sysfs.listing(device.folder / "drm")]
        self._clock = next(filter(os.path.exists, cards), device.folder / "tile0" / "gt0" / "freq0" / "act_freq")
        self.identity = Identity(
            id=device.id(ID_PREFIX),
            name=device.name("Intel"),
            kind="gpu",
            label=f"Intel GPU {index}",
            refresh_s=0.1,
            vendor="intel",
            covers=covers,
            only_measured=SENSORS_ONLY,
        )

    def asleep(self) -> bool:
        return self._device.asleep()

    def _readings(self, per_unit: float, *names: str) -> Iterator[float]:
        self._device.require_present()
        return self._device.readings(per_unit, *names)

    def counter_j(self) -> float | None:
        return next(self._readings(1e6, f"energy{self._channel}_input"), None)

    def rated_w(self) -> float | None:
        names = (f"power{channel}_{limit}" for channel in (1, 2) for limit in ("max", "rated_max", "crit"))
        return max(self._readings(1e6, *names), default=None)

    def activity(self) -> Activity:
        return Activity(0.0) if self.asleep() else Activity(core_mhz=sysfs.number(self._clock) or None)

    def status(self) -> Status:
        return Status(split=self.split, power_limit_w=next(self._readings(1e6, f"power{self._channel}_max"), None))

    def temperature_c(self) -> float | None:
        return next(self._readings(1000, "temp1_input", "temp2_input"), None)
