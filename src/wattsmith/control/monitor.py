"""Watch the devices over one command. The caller owns the clock, so this runs in real and in virtual time alike."""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from wattsmith.core.errors import DeviceLost
from wattsmith.core.measurement import Measurement
from wattsmith.core.observation import Mark
from wattsmith.core.setting import AS_FOUND
from wattsmith.devices.base import Gpu, Identity, Sensors
from wattsmith.leases import gpu_state, occupancy
from wattsmith.leases.gpu_state import Member
from wattsmith.meter.bill import bystanders
from wattsmith.meter.gauge import PAUSES_S, Gauge
from wattsmith.meter.timeline import Point, Timeline

if TYPE_CHECKING:  # loading them must not delay the job's start
    from wattsmith.commands.run.estimate import Outlook
    from wattsmith.control.controller import Steering

SETTLING_S = 0.1
STATUS_EVERY_S = 10.0
LEAVING_S = 3.0  # for which a GPU may still show the job before this one
MOST_NOTES = 50


class Session:
    def __init__(
        self,
        gpus: Sequence[Gpu],
        cpus: Sequence[Sensors],
        now_s: float,
        on_note: Callable[[str], None] = lambda _: None,
        proof: gpu_state.Owner | None = None,
        is_kin: Callable[[int], bool] = lambda _: False,
        clock: Callable[[], float] | None = None,
    ) -> None:
        """`proof` is for a job that is under way already. It says which processes are surely the job's.

        `is_kin` knows those of the job's processes that other wrappers have started, perhaps before this one.
        `clock` stamps each device's reading, where reading takes time.
        """
        self.notes: list[str] = []
        self.timeline = Timeline()
        self.steps: float | None = None
        self.steering: Steering | None = None
        self.outlook: Outlook | None = None
        self.owner: gpu_state.Owner = proof or (lambda _: None)
        self.members = [Member(gpu, proof) for gpu in gpus]
        self._gauges = [member.gauge for member in self.members] + [Gauge(cpu) for cpu in cpus]
        self._on_note, self._is_kin, self._clock = on_note, is_kin, clock
        self.began_s = self._now_s = now_s
        self._status_s = now_s + 0.5
        self._since_point: tuple[float, float] = (0.0, 0.0)  # joules, over the seconds in which all were known
        self._jitter = random.Random(0)
        self._sample(now_s)
        self._starts = [gauge.totals() for gauge in self._gauges]
        for member in self.members:
            self._bar(member)
            if outside := gpu_state.held_from_outside(member.found):
                self.note(f"{member.label} {outside}.")
        self._maybe_leaving = [member for member in self.members if member.barred]

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < MOST_NOTES:
            self.notes.append(text)
            self._on_note(text)

    def _bar(self, member: Member) -> None:
        others = frozenset(pid for pid in member.found.pids if not self._is_kin(pid))
        member.barred = occupancy.barred(member, replace(member.found, pids=others))
        member.shared = bool(member.barred)

    def _review_barred(self, final: bool) -> None:
        """A GPU whose user leaves before the job comes to it is the job's after all."""
        for member in list(self._maybe_leaving):
            waits = not (final or member.found.mig or member.proof or member.gauge.lost)
            with suppress(DeviceLost):
                if waits and not occupancy.jobs_pids(member, member.status(), self.owner):
                    member.take_as_found()
                    self._bar(member)
                    if member.barred:
                        continue
            self._maybe_leaving.remove(member)
            if member.barred:
                self.note(f"{member.label} {member.barred}. It is only measured. {occupancy.remedy(member)}")

    @property
    def duration_s(self) -> float:
        return self._now_s - self.began_s

    @property
    def neighbours(self) -> set[str]:
        """The GPUs that work for somebody else, while the job works on others."""
        if not any(member.computed for member in self.members):
            return set()
        return {member.id for member in self.members if member.shared and not (member.computed or member.found.mig)}

    @property
    def uncounted(self) -> set[str]:
        """The GPUs whose energy is not the job's."""
        used = {member.id for member in self.members if member.computed}
        return bystanders([member.gpu.identity for member in self.members], used) | self.neighbours

    @property
    def counted(self) -> list[Member]:
        uncounted = self.uncounted
        return [member for member in self.members if member.id not in uncounted]

    def tick(self, now_s: float, marks: Sequence[Mark] = ()) -> float:
        """Sample, and steer if there is steering. Returns the seconds until the next tick."""
        seconds = now_s - self._now_s
        for member in self.members:  # before the energy, which is slow to read, so that the clocks are those of now
            member.observe()
        self._sample(now_s)
        self.count(marks)
        self._review_barred(final=self.duration_s > LEAVING_S)
        self._notice_work()
        if now_s >= self._status_s:
            self._status_s = now_s + STATUS_EVERY_S
            self._check_status()
        if self.timeline.due(self.duration_s):
            self._add_point()
        if self.outlook:
            self.outlook.add(seconds, self.owner, self.steps is not None)
        if self.steering:
            self.steering.tick(now_s, marks)
        return self.pause_s()

    def pause_s(self) -> float:
        return SETTLING_S if self.steering and self.steering.hurried else self._jitter.choice(PAUSES_S)

    def finish(self, now_s: float) -> None:
        self._sample(now_s)
        if self._since_point[1]:
            self._add_point()
        if self.steering:
            self.steering.finish(now_s)
        self._review_barred(final=True)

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
            gauge.sample(self._clock() if self._clock else now_s, self._clock)
        if (power_w := gpu_state.total_power_w(self.counted)) is not None:
            self._since_point = (self._since_point[0] + power_w * seconds, self._since_point[1] + seconds)

    def _notice_work(self) -> None:
        for member in self.members:
            if not (member.computed or member.activity.idle):
                with suppress(DeviceLost):
                    status = member.status()
                    apu = member.gpu.identity.with_cpu
                    member.computed = bool(status.pids if apu else occupancy.jobs_pids(member, status, self.owner))

    def _check_status(self) -> None:
        for member in self.members:
            with suppress(DeviceLost):
                status = member.status()
                member.throttled_by |= set(status.throttled_by)
                if member not in self._maybe_leaving and (stranger := occupancy.stranger(member, status, self.owner)):
                    self._share(member, stranger)

    def _share(self, member: Member, stranger: str) -> None:
        if not member.shared:
            self.note(f"{member.label} now computes for someone else too: {stranger}.")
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
