"""Carry the governor's decisions to the job's GPUs, and stand down when anything is amiss."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import monotonic

from wattsmith.control import predictor
from wattsmith.core.errors import Busy, Denied, Unsupported, WattsmithError
from wattsmith.core.keepalive import SILENCE_S
from wattsmith.core.lesson import Lesson
from wattsmith.core.observation import Counters, History, Mark, Observation
from wattsmith.core.setting import AS_FOUND, Knob, Offer, Setting
from wattsmith.governor.hunch import Hunch, Look
from wattsmith.governor.policy import Governor
from wattsmith.governor.switching import LONGEST_S
from wattsmith.keeper.keeper import Keeping
from wattsmith.leases import gpu_state, occupancy
from wattsmith.leases.gpu_leases import GpuLeases
from wattsmith.leases.gpu_state import Member, Rules
from wattsmith.store.profile_cache import Memory

HOLDS_WITHIN = 1.03
MISSES = 6  # busy samples in a row above the ceiling, before a knob counts as having no effect
VETTING_S = 5.0  # for which the GPUs are read often, so that steering can begin soon
LONG_VETTING_S = 30.0
TOO_LIGHT = (
    "Only measuring so far: the job loads its GPU too lightly to show whether somebody has capped the clock. "
    "If nobody has, --knobs core steers it at once."
)


class Steering:
    def __init__(
        self,
        members: Sequence[Member],
        keeper: Keeping,
        rules: Rules,
        owner: gpu_state.Owner,
        note: Callable[[str], None],
        memory: Memory | None = None,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self.leases = GpuLeases(members, keeper, rules.knobs, note, clock)
        self.seconds_at: defaultdict[Setting, float] = defaultdict(float)
        self.switches = 0
        self.job_ended_s = math.inf  # which may be while a keeper that has gone is being waited for
        self.stopped = self.denied = False
        self.reason: str | None = None  # for stopping
        self.prior: str | None = None  # that the last phase started from
        self._rules, self._owner, self._note, self._clock = rules, owner, note, clock
        self._memory = memory
        self.governor = Governor(Offer(), rules.objective, self._lessons(), self._guide)
        self._opened = False
        self._last_s = self._switched_s = self._vetting_s = 0.0
        self._seen: Observation | None = None
        self._misses: Counter[Knob] = Counter()
        self._missed_since_s: dict[Knob, float] = {}

    @property
    def setting(self) -> Setting:
        return self.leases.setting

    @property
    def slack_s(self) -> float | None:
        """The budget in hand."""
        return self.governor.spare_s if self.switches else None

    @property
    def hurried(self) -> bool:
        """Whether the next tick is wanted soon."""
        vetting = bool(self.leases.leased) and self.leases.offer is None and self._vetting_s < VETTING_S
        return not self.stopped and (vetting or self.governor.settling)

    @property
    def _first(self) -> Member:
        """The GPU that speaks for the rest."""
        return self.leases.leased[0]

    def _guide(self, look: Look) -> Hunch | None:
        self.prior, hunch = predictor.hunch_for(self._rules, self._first, look, self._note)
        return hunch

    def _lessons(self) -> list[Lesson]:
        try:
            return self._memory.load() if self._memory else []
        except WattsmithError as error:
            self._note(f"This run starts with nothing learnt: {error}.")
            return []

    def remember(self) -> None:
        """Once it has stopped."""
        try:
            if self._memory and self.switches:
                self._memory.save(self.governor.recall.lessons())
        except WattsmithError as error:
            self._note(f"What this run learnt is not kept: {error}. --no-memory stops it trying.")

    def tick(self, now_s: float, marks: Sequence[Mark]) -> None:
        seconds = self._count_time(now_s)
        if self.stopped:
            self._follow_unrestored(now_s)
            return
        try:
            self.leases.recover()
            if self.leases.offer is None:
                self._count_waiting(seconds)
            for member in self.leases.newly_used(self._owner, bool(marks)):
                if not member.gpu.identity.only_measured:
                    self._enlist(member)
            self.leases.require_present()
            if self.leases.leased and self.leases.offer is None:
                self._vet(seconds)
            elif self.leases.leased:
                self._steer(now_s, marks)
        except WattsmithError as error:
            self.denied = isinstance(error, Denied)
            self.stop(str(error))

    def _count_time(self, now_s: float) -> float:
        seconds, self._last_s = now_s - (self._last_s or now_s), now_s
        if seconds > SILENCE_S and not self.stopped:  # the keeper has put the GPUs back meanwhile
            self.seconds_at[self.setting] += SILENCE_S
            self.seconds_at[AS_FOUND] += seconds - SILENCE_S
        else:
            self.seconds_at[self.setting] += seconds
        return seconds

    def _count_waiting(self, seconds: float) -> None:
        """A job earns budget from when it opens a GPU, though it may load data for a while before it computes."""
        if self._opened:
            self.governor.credit(min(seconds, 1.0))
        else:
            self._notice_opening()

    def _notice_opening(self) -> None:
        free = (member for member in self.leases.members if not (member.barred or member.gauge.lost))
        self._opened = bool(self.leases.leased) or any(member.status().pids for member in free)

    def _enlist(self, member: Member) -> None:
        if stranger := occupancy.stranger(member, member.status(), self._owner):
            member.barred = f"computes for a process that the job did not start: {stranger}"
            self._note(f"{member.label} is only measured: it {member.barred}. {occupancy.FREE_GPU}")
            return
        try:
            self.leases.acquire(member)
        except Busy as error:
            member.barred = str(error)
            self._refused(member, error)
        self._opened, self._vetting_s = True, 0.0
        self._interrupt()

    def _refused(self, member: Member, error: Busy) -> None:
        self._note(f"{member.label} is only measured: {error}. {occupancy.FREE_GPU}")

    def _interrupt(self) -> None:
        """The GPUs are back as found, though the governor has not asked for that."""
        self.governor.start_over(as_before=True)

    def _vet(self, seconds: float) -> None:
        if not all(member.activity.idle for member in self.leases.leased):
            self._vetting_s += seconds
        began_s = self._clock()
        if (offer := self.leases.vet()) is not None:
            self._use(offer, self._clock() - began_s)
        elif self._vetting_s > LONG_VETTING_S:
            self._note(TOO_LIGHT)

    def _use(self, offer: Offer, took_s: float = 0.0) -> None:
        require_knobs(offer)
        self.governor.credit(took_s)
        self.governor.take_up(self._last_s + took_s, offer, self._rules.objective)

    def _steer(self, now_s: float, marks: Sequence[Mark]) -> None:
        history, counters = self._telemetry()
        seen = self._seen = replace(self._observation(now_s), marks=marks, history=history, counters=counters)
        if ignored := self._ignored(seen):
            self.leases.drop(*ignored)
            self._use(self.leases.offer or Offer())
        else:
            self._carry_out(self._choose(seen), now_s)

    def _observation(self, now_s: float) -> Observation:
        members = self.leases.leased
        activities = [member.activity for member in members]
        return Observation(now_s, gpu_state.total_power_w(members), activities)

    def _telemetry(self) -> tuple[History, Counters | None]:
        return (
            self._first.gpu.history() if self.governor.wants_history else History(),
            self._first.gpu.counters() if self.governor.wants_counters else None,
        )

    def _choose(self, seen: Observation) -> Setting:
        return self.governor.observe(seen)

    def _carry_out(self, setting: Setting, now_s: float) -> None:
        before = self.setting
        if not self.leases.apply(setting):
            self._use(self.leases.offer or Offer())
        if self.setting != before:
            self.switches += 1
            self._switched_s = now_s
            self._switched()

    def _switched(self) -> None:
        self.governor.written(self.leases.apply_s)

    def _ignored(self, seen: Observation) -> tuple[Knob, str] | None:
        """A driver can accept a clock and then ignore it. Returns that knob, and what was seen."""
        if seen.idle or seen.time_s - self._switched_s < self.leases.apply_s + self.governor.switch_s:
            return None
        for knob, asked, achieved in (
            (Knob.CORE, self.setting.core_mhz, max(gpu.core_mhz or 0 for gpu in seen.gpus)),
            (Knob.MEMORY, self.setting.mem_mhz, max(gpu.mem_mhz or 0 for gpu in seen.gpus)),
        ):
            if asked:
                if not self._misses[knob]:
                    self._missed_since_s[knob] = self._switched_s
                self._misses[knob] = self._misses[knob] + 1 if achieved > HOLDS_WITHIN * asked else 0
                if self._misses[knob] >= MISSES and seen.time_s - self._missed_since_s[knob] >= LONGEST_S:
                    return knob, f"the clock stayed at {achieved} MHz when {asked} MHz was asked for"
        return None

    def shun(self, member: Member) -> None:
        """Somebody else has begun to compute on a GPU, and never agreed to a slowdown."""
        if member in self.leases.leased:
            self.stop(f"{member.label} is not the job's alone.")

    def stop(self, reason: str | None = None) -> None:
        """Give the GPUs back. The job goes on."""
        if self.stopped:
            return
        self.stopped, self.reason, setting = True, reason, self.setting
        if reason:
            self._note(f"{'Steering has stopped' if self.switches else 'Only measuring'}: {reason}")
        began_s = self._clock()
        self.leases.release()
        if reason and self._seen and self.switches:  # a keeper that has gone takes seconds to replace
            self._drift(replace(self._seen, time_s=self._last_s + self._clock() - began_s), setting)
        if not self.leases.unrestored:
            self.governor.start_over(as_before=True)

    def _follow_unrestored(self, now_s: float) -> None:
        """The job goes on losing time on GPUs that are stuck at our setting."""
        if self.leases.unrestored and self.switches:
            self._drift(self._observation(now_s), self.setting)

    def _drift(self, seen: Observation, setting: Setting) -> None:
        self.governor.drift(replace(seen, time_s=min(seen.time_s, self.job_ended_s)), setting)

    def finish(self, now_s: float) -> None:
        """The job has ended."""
        self._count_time(now_s)
        if self.stopped and self.leases.unrestored:
            self._follow_unrestored(now_s)
            self.leases.release_again()
        self.stop()
        self.governor.start_over(as_before=True)

    def why_unsteered(self) -> str | None:
        """For a job that has ended with no setting changed, unless the cause has been given."""
        if self.switches or self.reason:
            return None
        if not self.leases.leased:
            if any(member.barred for member in self.leases.members):
                return None
            return "the job was not seen at work on any visible GPU. Check that it uses one, from its own processes."
        if self.leases.offer is None or not self.governor.decisions:
            return "the job's work on the GPU was over before it could be timed. Steering pays from about ten seconds."
        return "no setting promised a saving within the budget. A larger --max-slowdown may find one."


def require_knobs(offer: Offer) -> None:
    if not offer.knobs:
        raise Unsupported("no clock or power limit can be set. `wattsmith doctor` shows what each GPU offers.")
