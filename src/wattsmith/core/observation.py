"""What is seen of a running job."""

from collections.abc import Sequence
from dataclasses import dataclass

Mark = tuple[float, float]
"""A monotonic time in seconds, and the number of steps that the job had finished by then."""

IDLE_UTILISATION = 0.005


@dataclass(frozen=True)
class Activity:
    """One GPU at one moment. Clocks are the ones achieved, whatever was asked for."""

    utilisation: float | None = None  # 0 to 1
    mem_utilisation: float | None = None
    core_mhz: int | None = None
    mem_mhz: int | None = None

    @property
    def idle(self) -> bool:
        return self.utilisation is not None and self.utilisation < IDLE_UTILISATION


@dataclass(frozen=True)
class Observation:
    """The steered GPUs now, and what has happened since they were last observed."""

    time_s: float
    power_w: float | None  # their sum, as a mean since then
    gpus: Sequence[Activity]
    marks: Sequence[Mark] = ()

    @property
    def idle(self) -> bool:
        return all(gpu.idle for gpu in self.gpus)
