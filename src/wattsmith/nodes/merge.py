"""The nodes' parts as one result, in which each device counts once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from wattsmith.core import words
from wattsmith.core.measurement import Measurement
from wattsmith.devices.base import Identity
from wattsmith.meter.bill import Tariff, bill
from wattsmith.nodes.messages import DeviceUsage, NodeUsage, StepCount
from wattsmith.nodes.peers import pacer

MAX_NOTES = 50


def devices(parts: Sequence[NodeUsage]) -> list[tuple[NodeUsage, DeviceUsage]]:
    """Wrappers on one machine can see the same devices. Of each, the longest reading stands."""
    sightings: defaultdict[tuple[str, str], list[tuple[NodeUsage, DeviceUsage]]] = defaultdict(list)
    for part in parts:
        for device in part.devices:
            sightings[part.machine, device.identity.id].append((part, device))
    merged = []
    for seen in sightings.values():
        part, device = max(seen, key=lambda one: (one[1].measurement.energy_j is not None, one[0].duration_s))
        views = [view for _, view in seen]
        device = replace(
            device,
            counted=any(view.counted for view in views),
            steered=any(view.steered for view in views),
            shared=all(view.shared for view in views),  # a wrapper that came late may have taken a rank for a stranger
            throttled_by=tuple(sorted({reason for view in views for reason in view.throttled_by})),
        )
        merged.append((part, device))
    return sorted(merged, key=lambda one: one[1].identity.kind != "gpu")


def progress(parts: Sequence[NodeUsage]) -> StepCount:
    lead = pacer({at: part.progress for at, part in enumerate(parts)})
    return StepCount() if lead is None else parts[lead].progress


def measured(parts: Sequence[NodeUsage], wanted: int, tariff: Tariff) -> dict[str, Any]:
    """A total is unknown where a node is missing, or a machine has no reading of that kind."""
    found = devices(parts)
    readings = [(device.identity, device.measurement) for _, device in found]
    machines = {part.machine for part in parts}
    for kind in ("gpu", "cpu"):
        if len(parts) < wanted or machines - {part.machine for part, device in found if device.identity.kind == kind}:
            readings.append((Identity("", "", kind, "", 0.0), Measurement(0.0, None)))
    aside = {device.identity.id for _, device in found if not device.counted}
    content = bill(readings, max(part.duration_s for part in parts), progress(parts).steps, tariff, aside)
    content["devices"] = [
        row | marks(device) | {"host": part.host}
        for row, (part, device) in zip(content["devices"], found, strict=False)
    ]
    return content


def marks(device: DeviceUsage) -> dict[str, Any]:
    if device.identity.kind != "gpu":
        return {}
    limits = {"power_limit_w": device.power_limit_w, "enforced_limit_w": device.enforced_limit_w}
    return {"shared": device.shared, "steered": device.steered, **limits, "throttled_by": list(device.throttled_by)}


def node(part: NodeUsage) -> dict[str, Any]:
    gpus = [device.identity.id for device in part.devices if device.identity.kind == "gpu"]
    return {"host": part.host, "duration_s": part.duration_s, "exit_status": part.exit_status, "gpus": gpus}


def shortfall(parts: Sequence[NodeUsage], wanted: int, lost: Sequence[str]) -> str:
    known = [device for _, device in devices(parts) if device.identity.kind == "gpu" and device.counted]
    energy_j = sum(device.measurement.energy_j or 0 for device in known)
    missing = f" ({_some(lost)} did not)" if lost else ""
    least = f" At least {words.joules(energy_j)} were used." if energy_j else ""
    return f"Only {len(parts)} of {wanted} nodes gave their part{missing}, so the job's energy is unknown.{least}"


def notes(said: Sequence[str], others: Sequence[NodeUsage]) -> list[str]:
    """The leader's own, and then each of the others' once."""
    hosts: defaultdict[str, list[str]] = defaultdict(list)
    for part in others:
        for note in part.notes:
            if note not in said:
                hosts[note].append(part.host)
    # A GPU that is left changed must not be crowded out.
    theirs = sorted(hosts, key=lambda note: "NOT restored" not in note)[:MAX_NOTES]
    return [*said, *(f"On {_some(hosts[note])}: {note}" for note in theirs)]


def _some(hosts: Sequence[str]) -> str:
    names = list(dict.fromkeys(hosts))
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
