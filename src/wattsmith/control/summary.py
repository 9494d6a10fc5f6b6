"""The result of a finished job."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from wattsmith.control.controller import Controller
from wattsmith.control.monitor import Monitor
from wattsmith.control.policy import PolicySummary
from wattsmith.core.measurement import Measurement
from wattsmith.core.objective import Objective
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.leases import slow_gpus
from wattsmith.meter.bill import Tariff, bill, doubts, total_j

MAX_SETTINGS = 20
TELEMETRY = ("period", "counters", "utilisation")
UNKNOWN: dict[str, Any] = {
    **dict.fromkeys(("saved_pct", "saved_interval_pct", "slowdown_pct", "slowdown_interval_pct", "slowdown_basis")),
    "curves": [],
}


def measured(monitor: Monitor, controller: Controller | None, tariff: Tariff) -> dict[str, Any]:
    readings = monitor.measurements()
    for doubt in doubts(readings, monitor.uncounted):
        monitor.note(doubt)
    for gpu in monitor.gpus:
        if gpu.id in monitor.neighbours:
            monitor.note(f"The job was not seen on {gpu.label}, whose energy is somebody else's and is not counted.")
        elif gpu.shared and not gpu.found.mig:
            monitor.note(f"The energy of {gpu.label} is not the job's alone.")
        if not controller and (slowed := slow_gpus.slowed_in_use(gpu)):
            monitor.note(f"{gpu.label} {slowed.finding}. {slowed.remedy}")
    content = bill(readings, monitor.duration_s, monitor.steps, tariff, monitor.uncounted)
    for device, gpu in zip(content["devices"], monitor.gpus, strict=False):
        device |= {
            "shared": gpu.shared,
            "steered": gpu.steered,
            "power_limit_w": gpu.found.power_limit_w,
            "enforced_limit_w": gpu.found.enforced_limit_w,
            "throttled_by": sorted(gpu.throttled_by),
        }
    return content | {"notes": monitor.note.said, "timeline": [asdict(point) for point in monitor.timeline.points]}


def signal(controller: Controller | None, heard: str | None) -> str:
    """What the job's speed was known from. `heard` is the source of its marks, if it gave any."""
    account = controller.policy.summary().account if controller else None
    used = account.signal if account else "none"
    return used if used in TELEMETRY else heard or "none"


def governed(
    monitor: Monitor,
    controller: Controller | None,
    objective: Objective,
    fixed: Setting | None = None,
    gpus: Sequence[tuple[bool, Measurement]] | None = None,
    ended: bool = True,
) -> dict[str, Any]:
    """What steering did. A job that was never steered saved exactly nothing.

    `gpus` says of each whether it was steered and what it used, where the job has more than the monitor's own.
    """
    policy = controller.policy.summary() if controller else PolicySummary()
    content: dict[str, Any] = {
        "objective": None if fixed else objective.metric.value,
        "max_slowdown_pct": None if fixed else round(100 * objective.max_slowdown, 9),
        "fixed_setting": asdict(fixed) if fixed else None,
        "host_w": objective.host_w,
        "steered": bool(controller and controller.switches),
        "restored": not (controller and controller.leases.unrestored),
        "saved_pct": None,
        "saved_interval_pct": None,
        "slowdown_pct": 0.0,
        "slowdown_interval_pct": [0.0, 0.0],
        "slowdown_basis": "untouched",
        "switches": 0,
        "phases": policy.phases,
        "settings": [],
        "remembered": policy.remembered,
        "prior": policy.prior,
        "curves": [],
    }
    if gpus is None:
        pairs = zip(monitor.gpus, monitor.measurements(), strict=False)
        gpus = [(gpu.steered, measurement) for gpu, (_, measurement) in pairs]
    if not (controller and controller.switches):
        if why := ended and controller and controller.why_unsteered():
            monitor.note(f"Only measuring: {why}")
        if total_j([measurement for _, measurement in gpus]) is not None:
            content |= {"saved_pct": 0.0, "saved_interval_pct": [0.0, 0.0]}
        return content

    seconds_at = {setting: seconds for setting, seconds in controller.seconds_at.items() if setting != AS_FOUND}
    seconds_at[AS_FOUND] = max(monitor.duration_s - sum(seconds_at.values()), 0.0)
    content["switches"] = controller.switches
    content["settings"] = [
        {"setting": asdict(setting), "time_pct": 100 * seconds / monitor.duration_s}
        for setting, seconds in sorted(seconds_at.items(), key=lambda used: -used[1])[:MAX_SETTINGS]
    ]
    if (account := policy.account) is None:
        return content | UNKNOWN

    energy_j = total_j([measurement for steered, measurement in gpus if steered])
    outcome = account.outcome(energy_j or 0.0, monitor.duration_s, objective.host_w)
    saved, slowdown = outcome.saved, outcome.slowdown
    if energy_j is not None and not controller.leases.unrestored:
        content |= {"saved_pct": 100 * saved.value, "saved_interval_pct": [100 * saved.low, 100 * saved.high]}
    timed = account.signal != "none"
    return content | {
        "slowdown_pct": 100 * (slowdown.value if timed else slowdown.high),
        "slowdown_interval_pct": [100 * slowdown.low, 100 * slowdown.high],
        "slowdown_basis": "telemetry" if account.signal in TELEMETRY else "steps" if timed else "clock_ratio",
        "curves": [asdict(curve) for curve in policy.curves],
    }
