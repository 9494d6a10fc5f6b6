"""The result of a finished session."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from wattsmith.control.monitor import Session
from wattsmith.core.measurement import Measurement
from wattsmith.core.objective import Objective
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.leases import slow_gpus
from wattsmith.meter.bill import Tariff, bill, doubts, total_j

MOST_SETTINGS = 20
TELEMETRY = ("period", "counters", "utilisation")
UNKNOWN: dict[str, Any] = {
    **dict.fromkeys(("saved_pct", "saved_interval_pct", "slowdown_pct", "slowdown_interval_pct", "slowdown_basis")),
    "curves": [],
}


def measured(session: Session, tariff: Tariff) -> dict[str, Any]:
    readings = session.measurements()
    for doubt in doubts(readings, session.uncounted):
        session.note(doubt)
    for member in session.members:
        if member.id in session.neighbours:
            session.note(f"The job was not seen on {member.label}, whose energy is somebody else's and is not counted.")
        elif member.shared and not member.found.mig:
            session.note(f"The energy of {member.label} is not the job's alone.")
        if not session.steering and (slowed := slow_gpus.slowed_in_use(member)):
            session.note(f"{member.label} {slowed.finding}. {slowed.remedy}")
    content = bill(readings, session.duration_s, session.steps, tariff, session.uncounted)
    for device, member in zip(content["devices"], session.members, strict=False):
        device |= {
            "shared": member.shared,
            "steered": member.steered,
            "power_limit_w": member.found.power_limit_w,
            "enforced_limit_w": member.found.enforced_limit_w,
            "throttled_by": sorted(member.throttled_by),
        }
    return content | {"notes": session.notes, "timeline": [asdict(point) for point in session.timeline.points]}


def signal(session: Session, heard: str | None) -> str:
    """What the job's speed was known from. `heard` is the source of its marks, if it gave any."""
    used = session.steering.governor.account().signal if session.steering else "none"
    return used if used in TELEMETRY else heard or "none"


def governed(
    session: Session,
    objective: Objective,
    fixed: Setting | None = None,
    gpus: Sequence[tuple[bool, Measurement]] | None = None,
) -> dict[str, Any]:
    """What steering did. A job that was never steered saved exactly nothing.

    `gpus` says of each whether it was steered and what it used, where the job has more than the session's own.
    """
    steering = session.steering
    content: dict[str, Any] = {
        "objective": None if fixed else objective.metric.value,
        "max_slowdown_pct": None if fixed else round(100 * objective.max_slowdown, 9),
        "fixed_setting": asdict(fixed) if fixed else None,
        "host_w": objective.host_w,
        "steered": bool(steering and steering.switches),
        "restored": not (steering and steering.leases.unrestored),
        "saved_pct": None,
        "saved_interval_pct": None,
        "slowdown_pct": 0.0,
        "slowdown_interval_pct": [0.0, 0.0],
        "slowdown_basis": "untouched",
        "switches": 0,
        "phases": steering.governor.phases if steering else 0,
        "settings": [],
        "remembered": bool(steering and steering.governor.recall.remembered),
        "prior": steering.prior if steering else None,
        "curves": [],
    }
    if gpus is None:
        pairs = zip(session.members, session.measurements(), strict=False)
        gpus = [(member.steered, measurement) for member, (_, measurement) in pairs]
    if not (steering and steering.switches):
        if why := steering and steering.why_unsteered():
            session.note(f"Only measuring: {why}")
        if total_j([measurement for _, measurement in gpus]) is not None:
            content |= {"saved_pct": 0.0, "saved_interval_pct": [0.0, 0.0]}
        return content

    seconds_at = {setting: seconds for setting, seconds in steering.seconds_at.items() if setting != AS_FOUND}
    seconds_at[AS_FOUND] = max(session.duration_s - sum(seconds_at.values()), 0.0)
    content["switches"] = steering.switches
    content["settings"] = [
        {"setting": asdict(setting), "time_pct": 100 * seconds / session.duration_s}
        for setting, seconds in sorted(seconds_at.items(), key=lambda used: -used[1])[:MOST_SETTINGS]
    ]
    if fixed:  # the job was never timed as found
        return content | UNKNOWN

    energy_j = total_j([measurement for steered, measurement in gpus if steered])
    account = steering.governor.account()
    outcome = account.outcome(energy_j or 0.0, session.duration_s, objective.host_w)
    saved, slowdown = outcome.saved, outcome.slowdown
    if energy_j is not None and not steering.leases.unrestored:
        content |= {"saved_pct": 100 * saved.value, "saved_interval_pct": [100 * saved.low, 100 * saved.high]}
    timed = account.signal != "none"
    return content | {
        "slowdown_pct": 100 * (slowdown.value if timed else slowdown.high),
        "slowdown_interval_pct": [100 * slowdown.low, 100 * slowdown.high],
        "slowdown_basis": "telemetry" if account.signal in TELEMETRY else "steps" if timed else "clock_ratio",
        "curves": [asdict(curve) for curve in steering.governor.recall.curves()],
    }
