"""Add up devices' energy, and turn it into kWh, money and CO2."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from wattsmith.core import words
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


def bystanders(identities: Sequence[Identity], used: Collection[str]) -> set[str]:
    """APUs that stand unused beside a card. Their power is the CPU's, and would pass for the job's GPU energy."""
    gpus = [identity for identity in identities if identity.kind == "gpu"]
    apus = {gpu.id for gpu in gpus if gpu.with_cpu and gpu.vendor == "amd"}
    return apus.difference(used) if len(apus) < len(gpus) else set()


def bill(
    readings: Sequence[Reading], duration_s: float, steps: float | None, tariff: Tariff, aside: Collection[str] = ()
) -> dict[str, Any]:
    """The keys that every result with an energy has. `aside` has the ids of devices whose energy is not the job's."""
    counted = [(identity, part) for identity, part in readings if identity.id not in aside]
    gpus, cpus = ([part for identity, part in counted if identity.kind == kind] for kind in ("gpu", "cpu"))
    energy_j, cpu_j = total_j(gpus) or None, total_j(cpus) or None  # of devices that only slept, nothing was read
    parts = {kind: joules for kind, joules in (("gpu", energy_j), ("cpu", cpu_j)) if joules is not None}
    if energy_j is not None and any(identity.with_cpu for identity, _ in counted):
        parts["cpu"] = 0.0  # it is in the GPUs' figure already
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
        "devices": [_device(identity, part, identity.id not in aside) for identity, part in readings],
    }


def doubts(readings: Sequence[Reading], aside: Collection[str] = ()) -> list[str]:
    """What a reader of the bill must know."""
    notes = []
    for identity, part in readings:
        if identity.id not in aside:
            notes += [words.doubt(identity.label, part)] if part.note else []
            notes += [f"The energy of {identity.label} is that of {identity.covers}."] if identity.with_cpu else []
    return notes


def _times(kwh: float | None, rate: float | None) -> float | None:
    return None if kwh is None or rate is None else kwh * rate


def _device(identity: Identity, measurement: Measurement, counted: bool) -> dict[str, Any]:
    return {
        "id": identity.id,
        "kind": identity.kind,
        "name": identity.name,
        "vendor": identity.vendor,
        "covers": identity.covers,
        "counted": counted,
        "energy_j": measurement.energy_j,
        "energy_error_j": measurement.error_j,
        "mean_power_w": measurement.mean_power_w,
        "source": measurement.source,
        "power_window_s": identity.power_window_s,
        "note": measurement.note,
    }
