"""What one result of a job adds to a total."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from wattsmith.job.naming import job_name
from wattsmith.meter.bill import JOULES_PER_KWH, Tariff
from wattsmith.store.fields import Fields
from wattsmith.store.result import Result

KINDS = ("run", "measure", "demo")
SAME_IN_A_COPY = ("kind", "host", "user", "job", "job_id", "started", "scope")


class Draw(NamedTuple):
    device: tuple[str | None, str | None]  # the same in every result that saw it
    energy_j: float


class Saving(NamedTuple):
    used_j: float  # what it is set against
    avoided_j: float
    ends_j: tuple[float, float] | None


@dataclass(frozen=True, slots=True)
class Usage:
    file: str
    user: str | None
    job: str | None
    job_id: str | None
    simulated: bool
    identity: tuple[object, ...]  # the same in a copy
    node: tuple[str | None, float | None] | None  # where it is one node's result
    merged: tuple[tuple[str | None, float | None], ...]  # the nodes whose results it holds
    started_s: float | None
    duration_s: float | None
    energy_j: float | None  # of GPUs and CPUs, so far as it is known
    whole: bool  # no GPU's energy is missing from it
    with_cpu: bool
    shared: bool
    draws: tuple[Draw, ...]
    rates: Tariff
    compared: bool  # a saving applies to it, known or not
    saving: Saving | None


def priced(result: Result, source: str, tariff: Tariff) -> Result:
    """With a cost and CO2 where it had none."""
    if tariff == Tariff() or result["kind"] not in (*KINDS, "window"):
        return result
    kwh = Fields(result, source).number("total_kwh")
    rates = {"cost": tariff.price_per_kwh, "co2_g": tariff.co2_g_per_kwh}
    return result | {
        key: kwh * rate for key, rate in rates.items() if kwh and rate is not None and result.get(key) is None
    }


def usage(file: str, result: Fields, tariff: Tariff) -> Usage:
    host, duration_s, kwh = result.text("host"), _amount(result, "duration_s"), _amount(result, "total_kwh")
    devices = [device for device in result.records("devices") if device.flag("counted") is not False]
    gpus = [device for device in devices if device.text("kind") == "gpu"]
    gpu_j = _amount(result, "energy_j")
    known_gpu_j = sum(_amount(gpu, "energy_j") or 0 for gpu in gpus) if gpu_j is None else gpu_j
    cpu_j = max((kwh or 0) * JOULES_PER_KWH - (gpu_j or 0), 0)
    cpu_j *= cpu_j > 1e-9 * known_gpu_j  # less is rounding
    nodes = tuple((node.text("host"), node.number("duration_s")) for node in result.records("nodes"))
    of_a_node = result.text("scope") == "node"
    return Usage(
        file=file,
        user=result.text("user") or None,
        job=job_name(result.text("job"), result.texts("command")),
        job_id=result.text("job_id") or None,
        simulated=bool(result.flag("simulated")),
        identity=(*map(result.text, SAME_IN_A_COPY), duration_s, gpu_j, *(gpu.text("id") for gpu in gpus)),
        node=(host, duration_s) if of_a_node else None,
        merged=() if of_a_node else nodes,
        started_s=_time_s(result.text("started")),
        duration_s=duration_s,
        energy_j=known_gpu_j + cpu_j or None,
        whole=gpu_j is not None and not result.flag("partial"),
        with_cpu=bool(cpu_j),
        shared=any(gpu.flag("shared") for gpu in gpus),
        draws=tuple(_draw(device, host) for device in (devices if cpu_j else gpus) if device.text("id")),
        rates=Tariff(
            _rate(_amount(result, "cost"), kwh, tariff.price_per_kwh),
            _rate(_amount(result, "co2_g"), kwh, tariff.co2_g_per_kwh),
        ),
        compared=result.text("kind") != "measure",
        saving=_saving(result, gpus, gpu_j, duration_s),
    )


def _amount(fields: Fields, key: str) -> float | None:
    value = fields.number(key)
    return fields.refuse(key, "0 or more", value) if value and value < 0 else value


def _rate(amount: float | None, kwh: float | None, otherwise: float | None) -> float | None:
    return amount / kwh if amount is not None and kwh and amount / kwh < 1e12 else otherwise


def _time_s(text: str | None) -> float | None:
    with suppress(ValueError):
        moment = datetime.fromisoformat(text or "")
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def _draw(device: Fields, host: str | None) -> Draw:
    """NVIDIA's UUIDs also show that containers, with host names of their own, shared a GPU."""
    name = device.text("id") or ""
    is_unique = name.startswith("GPU-") and not name.startswith("GPU-unknown")
    return Draw((None if is_unique else device.text("host") or host, name), _amount(device, "energy_j") or 0.0)


def _saving(result: Fields, gpus: list[Fields], gpu_j: float | None, duration_s: float | None) -> Saving | None:
    """A result's percentage is of what its steered GPUs, and its --host-watts, would have used as found."""
    pct, ends = result.number("saved_pct"), result.interval("saved_interval_pct")
    if pct is None or pct >= 100 or not gpu_j:
        return None
    host_j = (_amount(result, "host_w") or 0) * (duration_s or 0)
    steered_j = sum(_amount(gpu, "energy_j") or 0 for gpu in gpus if gpu.flag("steered")) or gpu_j

    def avoided_j(share_pct: float) -> float:
        return (min(steered_j, gpu_j) + host_j) * share_pct / (100 - share_pct)

    ends_j = (avoided_j(ends[0]), avoided_j(ends[1])) if ends and max(ends) < 100 else None
    return Saving(gpu_j + host_j, avoided_j(pct), ends_j)
