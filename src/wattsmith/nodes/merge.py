"""Merge the nodes' usage, so that each device counts once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from wattsmith.core import words
from wattsmith.core.text import listed
from wattsmith.meter.bill import DeviceUsage
from wattsmith.nodes.messages import NodeUsage, StepCount
from wattsmith.nodes.peers import step_rank
from wattsmith.results.run import NodeRecord

MAX_NOTES = 50


def devices(usages: Sequence[NodeUsage]) -> list[DeviceUsage]:
    """Wrappers on one machine can see the same devices. Of each, the longest reading stands."""
    readings: defaultdict[tuple[str, str], list[tuple[NodeUsage, DeviceUsage]]] = defaultdict(list)
    for usage in usages:
        for device in usage.devices:
            readings[usage.machine, device.identity.id].append((usage, device))
    merged = []
    for seen in readings.values():
        usage, device = max(seen, key=lambda one: (one[1].measurement.energy_j is not None, one[0].duration_s))
        views = [view for _, view in seen]
        device = replace(
            device,
            host=usage.host,
            counted=any(view.counted for view in views),
            steered=any(view.steered for view in views),
            shared=all(view.shared for view in views),  # a late wrapper may have taken a rank for another user
            throttled_by=tuple(sorted({reason for view in views for reason in view.throttled_by})),
        )
        merged.append(device)
    return sorted(merged, key=lambda device: device.identity.kind != "gpu")


def progress(usages: Sequence[NodeUsage]) -> StepCount:
    lead = step_rank({at: usage.progress for at, usage in enumerate(usages)})
    return StepCount() if lead is None else usages[lead].progress


def missing(usages: Sequence[NodeUsage], expected: int) -> set[str]:
    """The kinds of device whose total is unknown: a node is missing, or a machine has no reading of that kind."""
    read = {(usage.machine, device.identity.kind) for usage in usages for device in usage.devices}
    return {
        kind
        for kind in ("gpu", "cpu")
        for usage in usages
        if len(usages) < expected or (usage.machine, kind) not in read
    }


def node(usage: NodeUsage) -> NodeRecord:
    gpus = [device.identity.id for device in usage.devices if device.identity.kind == "gpu"]
    return NodeRecord(host=usage.host, duration_s=usage.duration_s, exit_status=usage.exit_status, gpus=gpus)


def shortfall(usages: Sequence[NodeUsage], expected: int, lost: Sequence[str]) -> str:
    known = [device for device in devices(usages) if device.identity.kind == "gpu" and device.counted]
    energy_j = sum(device.measurement.energy_j or 0 for device in known)
    missing = f" ({_some(lost)} did not)" if lost else ""
    known_text = f" At least {words.joules(energy_j)} were used." if energy_j else ""
    return (
        f"Only {len(usages)} of {expected} nodes gave their part{missing}, so the job's energy is unknown.{known_text}"
    )


def notes(said: Sequence[str], others: Sequence[NodeUsage]) -> list[str]:
    """The leader's own, and then each of the others' once."""
    hosts: defaultdict[str, list[str]] = defaultdict(list)
    for usage in others:
        for note in usage.notes:
            if note not in said:
                hosts[note].append(usage.host)
    # A GPU that is left changed must not be crowded out.
    theirs = sorted(hosts, key=lambda note: "NOT restored" not in note)[:MAX_NOTES]
    return [*said, *(f"On {_some(hosts[note])}: {note}" for note in theirs)]


def _some(hosts: Sequence[str]) -> str:
    return listed(list(dict.fromkeys(hosts)), 3)
