"""What this machine can measure and set, by reading alone."""

import os
import shutil
import time
from collections.abc import Sequence
from typing import Literal

from wattsmith.core import guard
from wattsmith.core.errors import Denied, DeviceLost, Unavailable, WattsmithError
from wattsmith.devices import nvml, sysfs
from wattsmith.devices.base import Gpu, Sleeper
from wattsmith.devices.discover import discover
from wattsmith.keeper import journal
from wattsmith.keeper.client import has_rights
from wattsmith.keeper.remote import find_service
from wattsmith.leases import gpu_state, occupancy, slow_gpus
from wattsmith.leases.gpu_state import GpuState
from wattsmith.leases.lock_signs import ENOUGH_READINGS
from wattsmith.results.base import header
from wattsmith.results.machine import DoctorCheck, DoctorResult
from wattsmith.store.result import masked

SAMPLES, PAUSE_S = 4, 0.1
CAP_SYS_ADMIN = 21

State = Literal["ok", "limited", "missing", "failed"]


def check(subject: str, state: State, finding: str, remedy: str | None = None, **figures: float | None) -> DoctorCheck:
    found = DoctorCheck(subject=subject, state=state, finding=finding, remedy=remedy)
    if figures:
        found["figures"] = figures
    return found


def doctor() -> DoctorResult:
    return masked(DoctorResult(**header("doctor"), checks=read_machine()))


def read_machine() -> list[DoctorCheck]:
    machine = discover()
    checks = [check("GPUs", "missing", machine.no_gpu)] if machine.no_gpu else []
    if machine.no_nvidia:
        checks.append(check("NVIDIA GPUs", "missing", machine.no_nvidia))
    if "nvidia" in _steerable(machine.gpus):
        checks.append(check("driver", "ok", f"NVIDIA {nvml.driver_version() or 'of unknown version'}"))
    for gpu in machine.gpus:
        try:
            checks += _gpu_checks(gpu)
        except DeviceLost as error:
            checks.append(check(gpu.identity.label, "missing", str(error), "See `dmesg`; it may need a reboot."))
    zones = ", ".join(cpu.identity.name for cpu in machine.cpus)
    source = "rails" if any(cpu.identity.vendor == "nvidia" for cpu in machine.cpus) else "RAPL"
    checks.append(check("CPU energy", "missing" if machine.no_cpu else "ok", machine.no_cpu or f"{source}: {zones}"))
    checks.append(_rights(_steerable(machine.gpus)))
    changed = journal.journalled()
    if left := [gpu.identity.label for gpu in machine.gpus if gpu.identity.id in changed]:
        remedy = slow_gpus.LEFT_CHANGED.remedy
        checks.append(check("journals", "limited", f"changed by Wattsmith now: {', '.join(left)}", remedy))
    return checks


def _steerable(gpus: Sequence[Gpu]) -> set[str | None]:
    """The makers of the GPUs that a keeper could write to."""
    return {gpu.identity.vendor for gpu in gpus if not gpu.identity.only_measured}


def _gpu_checks(device: Gpu) -> list[DoctorCheck]:
    knobs = _knobs(device)  # first, as it wakes an AMD card that sleeps
    gpu = _observed(device)
    identity, status = device.identity, gpu.found
    checks = [check(identity.label, "ok", f"{identity.name}, {identity.id}"), _energy(device), knobs]
    if reason := occupancy.barred(gpu, status):
        checks.append(check(identity.label, "limited", f"it {reason}", "`run` only measures it while that lasts."))
    for slowed in filter(None, (slow_gpus.locked(gpu), slow_gpus.limited(gpu))):
        checks.append(check(identity.label, "limited", f"it {slowed.finding}", slowed.remedy))
    if status.clocks_held:
        remedy = "`run` leaves its clocks alone until the level is auto."
        checks.append(check(identity.label, "limited", f"it {status.clocks_held}", remedy))
    if outside := gpu_state.held_from_outside(status):
        checks.append(check(identity.label, "limited", f"it {outside}", "Ask whoever manages this node's power."))
    return checks


def _observed(device: Gpu) -> GpuState:
    """One reading proves no lock."""
    gpu = GpuState(device)
    for _ in range(ENOUGH_READINGS):
        if gpu.signs.complete or (gpu.activity.idle and not gpu.signs.sign):
            break
        time.sleep(PAUSE_S)
        gpu.observe()
    return gpu


def _energy(gpu: Gpu) -> DoctorCheck:
    counter_j = power_w = None
    for _ in range(SAMPLES):  # one failure proves nothing
        counter_j, power_w = gpu.counter_j() or counter_j, gpu.power_w() or power_w
        if counter_j and power_w:
            break
        time.sleep(PAUSE_S)
    subject, window_s = f"{gpu.identity.label} energy", gpu.identity.power_window_s
    power = f"{power_w:.0f} W now" + (f", a mean over {window_s:g} s" if window_s else "") if power_w else "no power"
    if gpu.identity.covers:
        power += f"; covers {gpu.identity.covers}"
    if counter_j:
        return check(subject, "ok", f"counter; {power}")
    if power_w:
        return check(subject, "limited", f"no counter, so power is integrated; {power}", "Measure ten seconds or more.")
    if isinstance(gpu, Sleeper) and gpu.asleep():
        return check(subject, "limited", "it is powered down, and is read only when awake", "Look while it works.")
    return check(subject, "missing", "it reports neither energy nor power", "Virtual GPUs hide both: use the host.")


def _knobs(gpu: Gpu) -> DoctorCheck:
    supported, subject = gpu.supported(), f"{gpu.identity.label} knobs"
    ranges = (
        ("core", supported.core_mhz, "MHz"),
        ("memory", supported.mem_mhz, "MHz"),
        ("power limit", supported.power_limit_w, "W"),
    )
    found = [f"{name} {values[-1]:g}-{values[0]:g} {unit}" for name, values, unit in ranges if values]
    if reason := gpu.identity.only_measured:
        return check(subject, "missing", f"it {reason}", "`measure` works all the same.")
    if not found:
        return check(subject, "missing", "no clocks or power limit on offer", "`measure` works all the same.")
    return check(subject, "ok", f"{', '.join(found)} (as listed; --test-control proves them)")


def _rights(vendors: set[str | None]) -> DoctorCheck:
    if guard.read_only():
        return check("rights", "missing", f"{guard.VARIABLE} is set", "Unset it to let `run` change settings.")
    try:
        service = find_service()
    except Unavailable as absence:
        own = _own_rights(vendors)
        own["finding"] += f"; {absence}"
        return own
    try:
        return check("rights", "ok", f"the service at {service.path} answers, and allows {service.allows()}")
    except WattsmithError as error:
        remedy = "Tell the administrator. --sudo does without it."
        return check("rights", "limited", f"there is a service at {service.path}, but {error}", remedy)


def _own_rights(vendors: set[str | None]) -> DoctorCheck:
    if "amd" in vendors and os.statvfs(sysfs.root()).f_flag & os.ST_RDONLY:
        return check("rights", "missing", f"{sysfs.root()} is read-only", "Mount it writable in the container.")
    if vendors != {"amd"} and os.geteuid() == 0 and not _has_capability(CAP_SYS_ADMIN):
        return check(
            "rights", "missing", "root, but without SYS_ADMIN", "Start the container with --cap-add SYS_ADMIN."
        )
    if has_rights():
        try:
            journal.require_lasting()
        except Denied as error:
            cause, _, remedy = str(error).partition(". ")
            return check("rights", "missing", cause, remedy)
        return check("rights", "ok", f"a keeper can start, and journal in {journal.folder()}")
    if shutil.which("sudo"):
        return check("rights", "limited", "changing settings needs root", "Use `wattsmith run --sudo`.")
    remedy = "Ask the administrator for `wattsmith keeper`. `measure` needs no rights."
    return check("rights", "missing", "changing settings needs root", remedy)


def _has_capability(number: int) -> bool:
    with open("/proc/self/status", "rb") as status:
        return bool(int(status.read().partition(b"CapEff:")[2].split()[0], 16) >> number & 1)
