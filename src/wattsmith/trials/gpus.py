"""Find the GPUs that a workload uses, and see that they stay fit for trials."""

from collections.abc import Callable, Sequence
from time import monotonic, sleep

from wattsmith.core.errors import Busy, Unsupported
from wattsmith.core.setting import AS_FOUND, Offer, Setting
from wattsmith.devices.base import Gpu
from wattsmith.keeper.keeper import Inspection, Restoration
from wattsmith.leases import gpu_state, occupancy
from wattsmith.leases.gpu_leases import GpuLeases
from wattsmith.leases.gpu_state import Member, Owner
from wattsmith.leases.occupancy import FREE_GPU
from wattsmith.trials.recording import Recording, Track

SWITCH_S = 0.5  # the longest that a clock has been seen to take
CALM_S = 5.0  # for a GPU to let go of a process that has ended, and to lower its clock
HEAT = {"heat", "hardware slowdown", "power brake"}


class NoKeeper:
    """For trials at the settings as found, which need no rights."""

    def recover(self, gpu_ids: Sequence[str]) -> list[Restoration]:
        return []

    def lease(self, gpu_id: str) -> Offer:
        return Offer()

    def inspect(self) -> list[Inspection]:
        return []

    def apply(self, setting: Setting) -> None:
        assert setting == AS_FOUND

    def release(self) -> list[Restoration]:
        return []


def look_at(gpus: Sequence[Gpu], minds_locks: bool, just_freed: bool) -> list[Member]:
    """A GPU whose job has only just ended looks taken, and then locked, so it is given a little time."""
    until_s = monotonic() + CALM_S
    while True:
        members = [Member(gpu) for gpu in gpus]
        for member in members:
            member.barred = occupancy.barred(member, member.found)
        unsettled = (just_freed if member.barred else minds_locks and member.signs.sign for member in members)
        if monotonic() >= until_s or not any(unsettled):
            return members
        sleep(SWITCH_S)


def refuse_barred(member: Member) -> Busy:
    return Busy(f"{member.label} {member.barred}, so no trial can be made on it. {FREE_GPU}")


def tracks(leases: GpuLeases, recording: Recording) -> list[Track]:
    return [track for member in leases.leased for track in recording.tracks if track.member is member]


def warm_up(
    leases: GpuLeases, recording: Recording, owner: Owner, has_marks: bool, note: Callable[[str], None]
) -> None:
    """Lease each GPU as the workload begins to use it."""
    for track in recording.tracks:
        if track.member.barred and occupancy.jobs_pids(track.member, track.status, owner):
            raise refuse_barred(track.member)
    for member in leases.newly_used(owner, has_marks):
        if leases.leased and member.gpu.identity.name != leases.leased[0].gpu.identity.name:
            raise Unsupported("the job works on GPUs of different models. Give it one with CUDA_VISIBLE_DEVICES.")
        try:
            leases.acquire(member)
        except Busy as error:
            raise Busy(f"{member.label} cannot be set: {error}.") from error
        if outside := gpu_state.held_from_outside(member.found):
            note(f"{member.label} {outside}.")
    watch(leases, recording, owner)


def watch(leases: GpuLeases, recording: Recording, owner: Owner) -> None:
    """Keep the setting alive, and raise if the trial no longer measures what it should."""
    leases.require_present()
    for track in tracks(leases, recording):
        member = track.member
        if stranger := occupancy.stranger(member, track.status, owner):
            raise Busy(f"{member.label} computes for a process that the job did not start: {stranger}. {FREE_GPU}")
        limit_w, found_w = track.status.power_limit_w, member.found.power_limit_w
        if not leases.setting.power_limit_w and limit_w and found_w and limit_w != found_w:
            raise Busy(f"somebody has changed the power limit of {member.label}. Run again once it is back.")
    leases.apply(leases.setting)


def wait_until_free(leases: GpuLeases) -> None:
    """Between trials any process is a stranger, which shows even where ids cannot be matched."""
    until_s = monotonic() + CALM_S
    for member in leases.leased:
        while pids := member.status().pids:
            if monotonic() >= until_s:
                raise Busy(f"{member.label} computes for {occupancy.named(pids)}. Run again once that has ended.")
            sleep(0.1)


def note_heat(leases: GpuLeases, note: Callable[[str], None]) -> None:
    if hot := HEAT & frozenset().union(*(member.throttled_by for member in leases.leased)):
        note(f"The GPU was slowed by {' and '.join(sorted(hot))} at times, which blurs the comparison.")
