"""The sensors of this machine that a job would use."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from wattsmith.core.errors import DeviceLost, WattsmithError
from wattsmith.devices import intel, jetson, nvml, rapl, sysfs
from wattsmith.devices.base import Gpu, Sensors

# These decide which GPUs are found.
VARIABLES = (*(f"{runtime}_VISIBLE_DEVICES" for runtime in ("CUDA", "ROCR", "HIP")), sysfs.ROOT_VARIABLE)
_TEGRA = re.compile(r"Orin|Thor|Tegra|nvgpu")

_Found = TypeVar("_Found")


@dataclass
class Machine:
    gpus: list[Gpu] = field(default_factory=list)
    cpus: list[Sensors] = field(default_factory=list)
    no_gpu: str | None = None  # why there is none, and the remedy
    no_cpu: str | None = None
    no_nvidia: str | None = None  # why there are only other makers' GPUs, on a machine with NVIDIA's driver

    @property
    def gpu_note(self) -> str | None:
        if self.no_gpu:
            return f"No GPU is measured: {self.no_gpu}"
        return self.no_nvidia and f"No NVIDIA GPU is measured: {self.no_nvidia}"


def discover() -> Machine:
    nvidia, no_nvidia = _attempt("NVML", _nvidia)
    radeons, no_amd = _attempt("Reading amdgpu's files", _amd)
    arcs, no_intel = _attempt("Reading Intel's hwmon", intel.gpus)
    rails, no_jetson = _attempt("Reading the Jetson's rails", jetson.rails)
    gpu_rails, cpu_rails = rails or ([], [])
    cards = [gpu for gpu in nvidia or () if not (gpu_rails and _is_integrated(gpu))]
    machine = Machine([*cards, *gpu_rails, *(radeons or ()), *(arcs or ())], [*cpu_rails])
    has_driver = no_nvidia not in nvml.NO_DRIVER or bool(sysfs.pci_devices("nvidia"))
    if not machine.gpus:
        reasons = [reason for reason in (no_amd, no_intel, no_jetson) if reason]
        if no_nvidia and (has_driver or not reasons):
            reasons.insert(0, no_nvidia)
        machine.no_gpu = " Also, ".join(reasons)
    elif has_driver and not gpu_rails:
        machine.no_nvidia = no_nvidia
    if not machine.cpus:
        zones, machine.no_cpu = _attempt("Reading RAPL", rapl.zones)
        machine.cpus = [*(zones or ())]
    return machine


def _attempt(what: str, find: Callable[[], _Found]) -> tuple[_Found | None, str | None]:
    try:
        return find(), None
    except WattsmithError as error:
        return None, str(error)
    except Exception as error:  # a job must start whatever a driver or its binding does
        return None, f"{what} failed in an unforeseen way ({error!r}). Please report this."


def _nvidia() -> list[nvml.NvmlGpu]:
    nvml.start()
    return nvml.visible_gpus()


def _amd() -> list[Gpu]:
    if not sysfs.listing(sysfs.root() / "bus" / "pci" / "drivers" / "amdgpu"):
        return []
    from wattsmith.devices import amd  # the job waits while it loads

    return [*amd.visible_gpus()]


def _is_integrated(gpu: Gpu) -> bool:
    """On a Jetson NVML lists the GPU that the rails measure, mostly without power. A card beside it gives some."""
    try:
        return bool(_TEGRA.search(gpu.identity.name)) or not any(gpu.counter_j() or gpu.power_w() for _ in range(3))
    except DeviceLost:
        return False
