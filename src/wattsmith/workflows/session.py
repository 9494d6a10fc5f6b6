"""Watch the devices over one command. The caller owns the clock, so this runs in real and in virtual time alike."""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from wattsmith.core.errors import DeviceLost
from wattsmith.core.measurement import Measurement
from wattsmith.core.observation import Activity, Mark
from wattsmith.core.setting import AS_FOUND
from wattsmith.devices.base import Gpu, Identity, Sensors, Status
from wattsmith.meter.bill import bystanders
from wattsmith.meter.gauge import PAUSES_S, Gauge
from wattsmith.meter.timeline import Point, Timeline
from wattsmith.workflows import crew
from wattsmith.workflows.crew import Member

if TYPE_CHECKING:  # loading them must not delay the job's start
    from wattsmith.workflows.outlook import Outlook
    from wattsmith.workflows.steering import Steering

SETTLING_S = 0.1
STATUS_EVERY_S = 10.0
MOST_NOTES = 50


class Session:
    def __init__(
        self,
        gpus: Sequence[Gpu],
        cpus: Sequence[Sensors],
        now_s: float,
        on_note: Callable[[str], None] = lambda _: None,
        proof: crew.Owner | None = None,
        is_kin: Callable[[int], bool] = lambda _: False,
    ) -> None:
        """`proof` is for a job that is under way already. It says which processes are surely the job's.

        `is_kin` knows those of the job's processes that other wrappers have started, perhaps before this one.
        """
        self.notes: list[str] = []
        self.timeline = Timeline()
        self.steps: float | None = None
        self.steering: Steering | None = None
        self.outlook: Outlook | None = None
        self.owner: crew.Owner = proof or (lambda _: None)
        self.members = [_member(gpu) for gpu in gpus]
        self._gauges = [member.gauge for member in self.members] + [Gauge(cpu) for cpu in cpus]
        self._on_note = on_note
        self.began_s = self._now_s = now_s
        self._status_s = now_s + 0.5
        self._since_point: tuple[float, float] = (0.0, 0.0)  # joules, over the seconds in which all were known
        self._jitter = random.Random(0)
        for gauge in self._gauges:
            gauge.sample(now_s)
        self._starts = [gauge.totals() for gauge in self._gauges]
        for member in self.members:
            self._note_as_found(member, proof, is_kin)

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < MOST_NOTES:
            self.notes.append(text)
            self._on_note(text)

    def _note_as_found(self, member: Member, proof: crew.Owner | None, is_kin: Callable[[int], bool]) -> None:
        member.needs_proof = proof is not None
        others = frozenset(pid for pid in member.found.pids if not is_kin(pid))
        if reason := crew.barred(replace(member.found, pids=others), proof):
            member.shared = member.barred = True
            self.note(f"{member.label} {reason}. It is only measured.")
        if outside := crew.held_from_outside(member.found):
            self.note(f"{member.label} {outside}.")

    @property
    def duration_s(self) -> float:
        return self._now_s - self.began_s

    @property
    def used_apus(self) -> set[str]:
        return {member.gpu.identity.id for member in self.members if member.computed}

    @property
    def counted(self) -> list[Member]:
        aside = bystanders([member.gpu.identity for member in self.members], self.used_apus)
        return [member for member in self.members if member.gpu.identity.id not in aside]

    def tick(self, now_s: float, marks: Sequence[Mark] = ()) -> float:
        """Sample, and steer if there is steering. Returns the seconds until the next tick."""
        seconds = now_s - self._now_s
        self._sample(now_s)
        self.count(marks)
        for member in self.members:
            member.activity = Activity()
            with suppress(DeviceLost):  # its gauge reports that
                member.activity = member.gpu.activity()
                if member.gpu.identity.with_cpu and not (member.computed or member.activity.idle):
                    member.computed = bool(member.gpu.status().pids)
        if now_s >= self._status_s:
            self._status_s = now_s + STATUS_EVERY_S
            self._check_status()
        if self.timeline.due(self.duration_s):
            self._add_point()
        if self.outlook:
            self.outlook.add(seconds, self.steps is not None)
        if self.steering:
            self.steering.tick(now_s, marks)
        return self.pause_s()

    def pause_s(self) -> float:
        return SETTLING_S if self.steering and self.steering.governor.settling else self._jitter.choice(PAUSES_S)

    def finish(self, now_s: float) -> None:
        self._sample(now_s)
        if self._since_point[1]:
            self._add_point()
        if self.steering:
            self.steering.stop()

    def measurements(self) -> list[tuple[Identity, Measurement]]:
        """GPUs first, in the order of `members`."""
        pairs = zip(self._gauges, self._starts, strict=True)
        return [(gauge.sensors.identity, gauge.since(start)) for gauge, start in pairs]

    def count(self, marks: Sequence[Mark]) -> None:
        if marks:
            self.steps = marks[-1][1]

    def _sample(self, now_s: float) -> None:
        seconds, self._now_s = now_s - self._now_s, now_s
        for gauge in self._gauges:
            gauge.sample(now_s)
        if (power_w := crew.total_power_w(self.counted)) is not None:
            self._since_point = (self._since_point[0] + power_w * seconds, self._since_point[1] + seconds)

    def _check_status(self) -> None:
        for member in self.members:
            status = _status(member.gpu)
            member.throttled_by |= set(status.throttled_by)
            if crew.has_stranger(member, status, self.owner):
                if not member.shared:
                    self.note(f"{member.label} now computes for someone else too, whose energy is counted.")
                member.shared = True
                if self.steering:
                    self.steering.shun(member)

    def _add_point(self) -> None:
        (energy_j, seconds), self._since_point = self._since_point, (0.0, 0.0)
        self.timeline.add(self.point(energy_j / seconds if seconds else None))

    def point(self, power_w: float | None) -> Point:
        shown = [member.activity for member in self.counted if member.steered or not member.activity.idle]
        steering = self.steering
        return Point(
            time_s=self.duration_s,
            power_w=power_w,
            achieved_core_mhz=min((gpu.core_mhz for gpu in shown if gpu.core_mhz), default=None),
            achieved_mem_mhz=min((gpu.mem_mhz for gpu in shown if gpu.mem_mhz), default=None),
            steps=self.steps,
            setting=steering.setting if steering else AS_FOUND,
            slack_s=steering.slack_s if steering else None,
        )


def _member(gpu: Gpu) -> Member:
    try:
        return Member(gpu, Gauge(gpu), gpu.status(), gpu.lock_sign())
    except DeviceLost:
        return Member(gpu, Gauge(gpu), Status(), None)


def _status(gpu: Gpu) -> Status:
    try:
        return gpu.status()
    except DeviceLost:
        return Status()
