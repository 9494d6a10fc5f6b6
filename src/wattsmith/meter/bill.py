"""Add up devices' energy, and turn it into kWh, money and CO2."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from wattsmith.core.errors import BadInput
from wattsmith.core.measurement import Measurement
from wattsmith.devices.base import Identity

JOULES_PER_KWH = 3.6e6

Reading = tuple[Identity, Measurement]


@dataclass(frozen=True)
class Tariff:
    price_per_kwh: float | None = None
    co2_g_per_kwh: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, int | float) and 0 <= value < 1e12):
                raise BadInput(f"{name} must be a number, 0 or more, and not {value!r}.")


def total_j(measurements: Sequence[Measurement]) -> float | None:
    """Unknown if any part is."""
    known = [part.energy_j for part in measurements if part.energy_j is not None]
    return sum(known) if known and len(known) == len(measurements) else None


def bill(readings: Sequence[Reading], duration_s: float, steps: float | None, tariff: Tariff) -> dict[str, Any]:
    """The keys that every result with an energy has."""
    gpus, cpus = ([part for identity, part in readings if identity.kind == kind] for kind in ("gpu", "cpu"))
    energy_j, cpu_j = total_j(gpus), total_j(cpus)
    parts = {kind: joules for kind, joules in (("gpu", energy_j), ("cpu", cpu_j)) if joules is not None}
    kwh = sum(parts.values()) / JOULES_PER_KWH if parts else None
    return {
        "duration_s": duration_s,
        "energy_j": energy_j,
        "energy_error_j": None if energy_j is None else math.hypot(*(part.error_j or 0 for part in gpus)),
        "mean_power_w": Measurement(duration_s, energy_j).mean_power_w,
        "cpu_energy_j": cpu_j,
        "steps": round(steps) if steps else None,
        "energy_per_step_j": energy_j / steps if energy_j is not None and steps else None,
        "total_kwh": kwh,
        "total_covers": list(parts),
        "cost": _times(kwh, tariff.price_per_kwh),
        "co2_g": _times(kwh, tariff.co2_g_per_kwh),
        "devices": [_device(identity, part) for identity, part in readings],
    }


def _times(kwh: float | None, rate: float | None) -> float | None:
    return None if kwh is None or rate is None else kwh * rate


def _device(identity: Identity, measurement: Measurement) -> dict[str, Any]:
    return {
        "id": identity.id,
        "kind": identity.kind,
        "name": identity.name,
        "energy_j": measurement.energy_j,
        "energy_error_j": measurement.error_j,
        "mean_power_w": measurement.mean_power_w,
        "source": measurement.source,
        "power_window_s": identity.power_window_s,
        "note": measurement.note,
    }
