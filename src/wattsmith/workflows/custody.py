"""Hold settings on a workload's GPUs, trial after trial, with the care that `run` takes."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from time import monotonic, sleep

from wattsmith.core.errors import Busy, DeviceLost, Unsupported, WattsmithError
from wattsmith.core.setting import AS_FOUND, Offer, Setting
from wattsmith.devices.base import Gpu
from wattsmith.devices.nvml import HARD_AT_WORK
from wattsmith.keeper.keeper import Keeping, Restoration
from wattsmith.meter.gauge import Gauge
from wattsmith.workflows import crew
from wattsmith.workflows.crew import Member, Owner, Rules
from wattsmith.workflows.recording import Recording, Track
from wattsmith.workflows.steering import REMINDER_S

SWITCH_S = 0.5  # the longest that a clock has been seen to take
CALM_S = 5.0  # for a GPU to let go of a process that has ended, and to lower its clock
ENOUGH_LOOKS = 15
HEAT = {"heat", "hardware slowdown", "power brake"}
ALONE = "Choose GPUs that are free with CUDA_VISIBLE_DEVICES, or for AMD with ROCR_VISIBLE_DEVICES."


def look_at(gpus: Sequence[Gpu], minds_locks: bool, just_freed: bool) -> list[Member]:
    """A GPU whose job has only just ended looks taken, and then locked, so it is given a little time."""
    until_s = monotonic() + CALM_S
    while True:
        members = [Member(gpu, Gauge(gpu), gpu.status(), gpu.lock_sign()) for gpu in gpus]
        for member in members:
            member.barred = bool(crew.barred(member.found))
        doubts = (just_freed if member.barred else minds_locks and member.lock_sign for member in members)
        if monotonic() >= until_s or not any(doubts):
            return members
        sleep(SWITCH_S)


def refuse_barred(member: Member) -> Busy:
    return Busy(f"{member.label} {crew.barred(member.found)}, so no trial can be made on it. {ALONE}")


class NoKeeper:
    """For trials at the settings as found, which need no rights."""

    def recover(self, gpu_ids: Sequence[str]) -> list[Restoration]:
        return []

    def lease(self, gpu_id: str) -> Offer:
        return Offer()

    def apply(self, setting: Setting) -> None:
        assert setting == AS_FOUND

    def release(self) -> list[Restoration]:
        return []


class Custody:
    """`learn` finds the workload's GPUs while it warms up, `hold` sets them, and `tend` keeps them so."""

    def __init__(self, members: Sequence[Member], keeper: Keeping, rules: Rules, note: Callable[[str], None]) -> None:
        self.members = members
        self.crew: list[Member] = []
        self.setting = AS_FOUND
        self.reached = AS_FOUND  # the clocks that all of the crew reach by themselves
        self.offer: Offer | None = None  # once `vet` has seen which knobs are safe
        self.unrestored: list[str] = []
        self._keeper, self._rules, self._note = keeper, rules, note
        self._offers: list[Offer] = []
        self._looks: Counter[tuple[str, str | None]] = Counter()  # at each GPU hard at work, by its sign of a lock
        self._told_s = 0.0
        self._released = False

    def recover(self) -> None:
        # No lock of ours makes an unused GPU rest high, so such a lock has been set since, and is not ours to lift.
        ours = {member.gpu.identity.id: member for member in self.members if member.found.pids or not member.lock_sign}
        for gpu in self._keeper.recover(list(ours)):
            if gpu.state == "restored":
                ours[gpu.gpu].found = ours[gpu.gpu].gpu.status()
                self._note(f"{gpu.gpu} had been left changed by a run that was killed, and is now restored.")

    def tracks(self, recording: Recording) -> list[Track]:
        return [track for member in self.crew for track in recording.tracks if track.member is member]

    def learn(self, recording: Recording, owner: Owner, has_marks: bool) -> None:
        for track in recording.tracks:
            member = track.member
            if any(member is known for known in self.crew):
                if self.offer is None and (member.activity.utilisation or 0) >= HARD_AT_WORK:
                    self._looks[member.label, member.gpu.lock_sign()] += 1
            elif member.barred:
                if any(owner(pid) is not False for pid in track.status.pids - member.found.pids):
                    raise refuse_barred(member)
            elif crew.is_the_jobs(member, self.members, has_marks):
                pids = member.gpu.status().pids
                if not pids or any(owner(pid) is not False for pid in pids):
                    self._enlist(member)
        self.tend(recording, owner)

    def _enlist(self, member: Member) -> None:
        if self.crew and member.gpu.identity.name != self.crew[0].gpu.identity.name:
            raise Unsupported("the job works on GPUs of different models. Give it one with CUDA_VISIBLE_DEVICES.")
        try:
            self._offers.append(self._keeper.lease(member.gpu.identity.id))
        except Busy as error:
            raise Busy(f"{member.label} cannot be set: {error}.") from error
        self.crew.append(member)
        self.offer = None
        if outside := crew.held_from_outside(member.found):
            self._note(f"{member.label} {outside}.")

    @property
    def seen_enough(self) -> bool:
        """A lock that is only a ceiling shows once a GPU is hard at work."""
        return bool(self.crew) and all(self._signs(member).total() >= ENOUGH_LOOKS for member in self.crew)

    def _signs(self, member: Member) -> Counter[str | None]:
        return Counter({sign: looks for (label, sign), looks in self._looks.items() if label == member.label})

    def vet(self, recording: Recording) -> Offer:
        """Decide which knobs are safe, from the workload's run as found."""
        offers, cores, memories = [], [], []
        for track, offer in zip(self.tracks(recording), self._offers, strict=True):
            member, seen = track.member, [now for _, now in track.activities if track.at_work(now)]
            cores.append(max((now.core_mhz or 0 for now in seen), default=0))
            memories.append(max((now.mem_mhz or 0 for now in seen), default=0))
            member.activity = max(seen, key=lambda now: now.mem_mhz or 0, default=member.activity)
            member.lock_sign = member.lock_sign or next((sign for sign, _ in self._signs(member).most_common(1)), None)
            knobs, doubt = crew.safe_knobs(member, offer, self._rules.slurm_locks)
            if doubt and offer.knobs and self._rules.knobs is None:
                self._note(f"{member.label} {doubt}. Only its power limit is used; --knobs core overrides that.")
            offers.append(offer.only(self._rules.knobs or knobs))
        self.reached = Setting(min(filter(None, cores), default=None), min(filter(None, memories), default=None))
        self.offer = reduce(Offer.shared_with, offers)
        return self.offer

    def hold(self, setting: Setting) -> bool:
        """False if the driver refuses a knob, which is then no longer on offer."""
        try:
            self._apply(setting)
        except Unsupported as error:
            if error.knob is None or self.offer is None:
                raise
            self._note(f"The {error.knob} knob is not used: {error}.")
            self.offer = self.offer.only(crew.ALL_KNOBS - {error.knob})
            self._apply(AS_FOUND)
            return False
        return True

    def _apply(self, setting: Setting) -> None:
        try:
            self._keeper.apply(setting)
        except Busy as error:
            raise Busy(f"a GPU is no longer as it was found: {error}.") from error
        self.setting, self._told_s = setting, monotonic()

    def wait_until_free(self) -> None:
        """Between trials any process is a stranger, which shows even where ids cannot be matched."""
        until_s = monotonic() + CALM_S
        while taken := [member for member in self.crew if member.gpu.status().pids]:
            if monotonic() >= until_s:
                raise Busy(f"{taken[0].label} computes for another process. Run again once that has ended.")
            sleep(0.1)

    def tend(self, recording: Recording, owner: Owner) -> None:
        for track in self.tracks(recording):
            member = track.member
            if member.gauge.lost:
                raise DeviceLost(f"{member.label} is lost: {member.gauge.lost}.")
            if crew.has_stranger(member, track.status, owner):
                raise Busy(f"{member.label} computes for a process that the job did not start. {ALONE}")
            limit_w, found_w = track.status.power_limit_w, member.found.power_limit_w
            if not self.setting.power_limit_w and limit_w and found_w and limit_w != found_w:
                raise Busy(f"somebody has changed the power limit of {member.label}. Run again once it is back.")
        if self.offer and recording.now_s - self._told_s >= REMINDER_S:
            self._apply(self.setting)

    def note_heat(self) -> None:
        if hot := HEAT & frozenset().union(*(member.throttled_by for member in self.crew)):
            self._note(f"The GPU was slowed by {' and '.join(sorted(hot))} at times, which blurs the comparison.")

    def release(self) -> None:
        if self._released:
            return
        self._released = True
        labels = {member.gpu.identity.id: member.label for member in self.crew}
        try:
            left = {gpu.gpu: gpu.detail for gpu in self._keeper.release() if gpu.state == "failed"}
        except WattsmithError as error:
            left = dict.fromkeys(labels, str(error))
        for gpu_id, why in left.items():
            self.unrestored.append(gpu_id)
            self._note(crew.not_restored(labels[gpu_id], why))
