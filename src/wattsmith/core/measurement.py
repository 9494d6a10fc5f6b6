"""Time and energy, with where they came from."""

from dataclasses import dataclass
from typing import Literal

Source = Literal["counter", "sampled", "simulated"]


@dataclass(frozen=True)
class Measurement:
    duration_s: float
    energy_j: float | None  # None when unknown, and never 0 in its place
    source: Source | None = None
    error_j: float | None = None  # one standard deviation from sampling; a sensor's own calibration comes on top
    note: str | None = None  # why the energy is missing, or may be wrong

    @property
    def mean_power_w(self) -> float | None:
        return None if self.energy_j is None or self.duration_s <= 0 else self.energy_j / self.duration_s
