"""The sensors of this machine that a job would use."""

from dataclasses import dataclass, field

from wattsmith.core.errors import WattsmithError
from wattsmith.devices import nvml, rapl
from wattsmith.devices.base import Gpu, Sensors


@dataclass
class Machine:
    gpus: list[Gpu] = field(default_factory=list)
    cpus: list[Sensors] = field(default_factory=list)
    no_gpu: str | None = None  # why there is none, and the remedy
    no_cpu: str | None = None


def discover() -> Machine:
    machine = Machine()
    try:
        nvml.start()
        machine.gpus = list(nvml.visible_gpus())
    except WattsmithError as error:
        machine.no_gpu = str(error)
    except Exception as error:  # a job must start whatever the driver or its binding does
        machine.no_gpu = f"NVML failed in an unforeseen way ({error!r}). Please report this."
    try:
        machine.cpus = list(rapl.zones())
    except WattsmithError as error:
        machine.no_cpu = str(error)
    return machine
