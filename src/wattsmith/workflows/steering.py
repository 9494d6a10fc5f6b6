"""Carry the governor's decisions to the keeper, and stand down when anything is amiss."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from wattsmith.core.errors import Busy, Denied, DeviceLost, Unsupported, WattsmithError
from wattsmith.core.lesson import Lesson
from wattsmith.core.observation import Counters, History, Mark, Observation
from wattsmith.core.setting import AS_FOUND, Knob, Offer, Setting
from wattsmith.governor.hunch import Hunch, Look
from wattsmith.governor.policy import Governor
from wattsmith.keeper.keeper import Keeping
from wattsmith.store.memory import Memory
from wattsmith.workflows import crew, guides
from wattsmith.workflows.crew import Member, Rules

REMINDER_S = 5.0  # the keeper restores a GPU whose client has gone quiet
HOLDS_AFTER_S = 0.7
HOLDS_WITHIN = 1.03
MISSES = 6  # busy samples in a row above the ceiling, before a knob counts as having no effect


class Steering:
    def __init__(
        self,
        members: Sequence[Member],
        keeper: Keeping,
        rules: Rules,
        owner: crew.Owner,
        note: Callable[[str], None],
        memory: Memory | None = None,
    ) -> None:
        self.setting = AS_FOUND
        self.seconds_at: defaultdict[Setting, float] = defaultdict(float)
        self.switches = 0
        self.unrestored: list[str] = []
        self.stopped = self.denied = False
        self.reason: str | None = None  # for stopping
        self.prior: str | None = None  # that the last phase started from
        self._members, self._keeper, self._rules, self._owner, self._note = members, keeper, rules, owner, note
        self._waiting = [member for member in members if not (member.barred or member.gpu.identity.only_measured)]
        self._crew: list[Member] = []
        self._offer: Offer | None = None
        self._memory = memory
        self.governor = Governor(Offer(), rules.objective, self._lessons(), self._guide)
        self._recovered = self._vetted = self._opened = False
        self._last_s = self._switched_s = self._told_s = 0.0
        self._misses: Counter[Knob] = Counter()

    @property
    def slack_s(self) -> float | None:
        """The budget in hand."""
        return self.governor.spare_s if self.switches else None

    @property
    def _begun(self) -> bool:
        return self.governor.phases > 0

    @property
    def _first(self) -> Member:
        """The GPU that speaks for the rest."""
        return self._crew[0]

    def _guide(self, look: Look) -> Hunch | None:
        self.prior, hunch = guides.hunch_for(self._rules, self._first, look, self._note)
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
        if self.stopped:
            return
        self._last_s = self._last_s or now_s
        try:
            self._recover()
            if not self._crew:
                self._count_waiting(now_s)
            for member in list(self._waiting):
                if crew.is_the_jobs(member, self._members, bool(marks)):
                    self._waiting.remove(member)
                    self._enlist(member)
            if self._crew:
                self._steer(now_s, marks)
        except WattsmithError as error:
            self.denied = isinstance(error, Denied)
            self.stop(str(error))
        self._last_s = now_s

    def _count_waiting(self, now_s: float) -> None:
        """A job earns budget from when it opens a GPU, though it may load data for a while before it computes."""
        if self._opened:
            self.governor.credit(min(now_s - self._last_s, 1.0))
        else:
            self._opened = any(member.gpu.status().pids for member in self._waiting if not member.gauge.lost)

    def _recover(self) -> None:
        if not self._recovered:
            self._recovered = True
            # No lock of ours makes an unused GPU rest high, so such a lock has been set since, and is not ours to lift.
            ours = [member.gpu.identity.id for member in self._members if member.found.pids or not member.lock_sign]
            for gpu in self._keeper.recover(ours):
                if gpu.state == "restored":
                    self._note(f"{gpu.gpu} had been left changed by a run that was killed, and is now restored.")

    def _enlist(self, member: Member) -> None:
        gpu_id = member.gpu.identity.id
        try:
            status = member.gpu.status()
            if crew.has_stranger(member, status, self._owner):
                raise Busy("it computes for a process that the job did not start")
            offer = self._lease(gpu_id)
        except Busy as error:
            self._note(f"{member.label} is only measured: {error}.")
            return
        if offer is None:
            return
        if status.clocks_held:
            self._note(f"{member.label} {status.clocks_held}, so its clocks are left alone.")
        knobs = self._rules.knobs
        if knobs is None:
            knobs, doubt = crew.safe_knobs(member, offer, self._rules.slurm_locks)
            if doubt:
                self._note(f"{member.label} {doubt}. Only its power limit is used; --knobs core overrides that.")
        offer = offer.only(knobs)
        self._crew.append(member)
        self._vetted = False
        self._use(offer if self._offer is None else self._offer.shared_with(offer))

    def _lease(self, gpu_id: str) -> Offer | None:
        return self._keeper.lease(gpu_id)

    def _use(self, offer: Offer) -> None:
        if not offer.knobs:
            raise Unsupported("no clock or power limit can be set. `wattsmith doctor` shows what each GPU offers.")
        self._offer = offer
        self.governor.start_over(offer)

    def _steer(self, now_s: float, marks: Sequence[Mark]) -> None:
        for member in self._crew:
            if member.gauge.lost:
                raise DeviceLost(f"{member.label} is lost.")
        if self._begun:
            self.seconds_at[self.setting] += now_s - self._last_s
        activities = [member.activity for member in self._crew]
        seen = Observation(now_s, crew.total_power_w(self._crew), activities, marks, *self._telemetry())
        self._carry_out(self._choose(seen), now_s, seen)

    def _telemetry(self) -> tuple[History, Counters | None]:
        return (
            self._first.gpu.history() if self.governor.wants_history else History(),
            self._first.gpu.counters() if self.governor.wants_counters else None,
        )

    def _carry_out(self, setting: Setting, now_s: float, seen: Observation | None) -> None:
        try:
            if seen:
                self._check_holding(seen)
            if setting.core_mhz and not self._vetted:
                self._check_unlocked()
            self._apply(setting, now_s)
        except Unsupported as error:
            if error.knob is None or self._offer is None:
                raise
            self._note(f"The {error.knob} knob is not used: {error}.")
            self._apply(AS_FOUND, now_s, even_so=True)
            self._use(self._offer.only(crew.ALL_KNOBS - {error.knob}))

    def _choose(self, seen: Observation) -> Setting:
        return self.governor.observe(seen)

    def _apply(self, setting: Setting, now_s: float, even_so: bool = False) -> None:
        reminds = setting != AS_FOUND and now_s - self._told_s >= REMINDER_S
        if self._crew and (even_so or setting != self.setting or reminds):
            self._keeper.apply(setting)
            self._told_s = now_s
        if setting != self.setting:
            self.setting, self._switched_s = setting, now_s
            self.switches += 1
            for member in self._crew:
                member.steered = True

    def _check_unlocked(self) -> None:
        """A lock that is only a ceiling shows once the GPU is at work, so look again before the first write."""
        for member in self._crew if self._rules.knobs is None else ():
            if member.gpu.status().pids and (sign := member.gpu.lock_sign()):
                doubt = f"{member.label} {sign}, so somebody may have locked it (--knobs core overrides that)"
                raise Unsupported(doubt, Knob.CORE)
        self._vetted = True

    def _check_holding(self, seen: Observation) -> None:
        """A driver can accept a clock and then ignore it."""
        if seen.idle or seen.time_s - self._switched_s < HOLDS_AFTER_S:
            return
        for knob, asked, achieved in (
            (Knob.CORE, self.setting.core_mhz, max(gpu.core_mhz or 0 for gpu in seen.gpus)),
            (Knob.MEMORY, self.setting.mem_mhz, max(gpu.mem_mhz or 0 for gpu in seen.gpus)),
        ):
            if asked:
                self._misses[knob] = self._misses[knob] + 1 if achieved > HOLDS_WITHIN * asked else 0
                if self._misses[knob] >= MISSES:
                    raise Unsupported(f"the clock stayed at {achieved} MHz when {asked} MHz was asked for", knob)

    def shun(self, member: Member) -> None:
        """Somebody else has begun to compute on a GPU, and never agreed to a slowdown."""
        if any(member is steered for steered in self._crew):
            self.stop(f"{member.label} is not the job's alone.")

    def stop(self, reason: str | None = None) -> None:
        """Give the GPUs back. The job goes on."""
        if self.stopped:
            return
        self.stopped, self.setting, self.reason = True, AS_FOUND, reason
        if reason:
            self._note(f"{'Steering has stopped' if self.switches else 'Only measuring'}: {reason}")
        labels = {member.gpu.identity.id: member.label for member in self._members}
        try:
            left = {gpu.gpu: gpu.detail for gpu in self._keeper.release() if gpu.state == "failed"}
        except WattsmithError as error:
            left = {member.gpu.identity.id: str(error) for member in self._crew if member.steered}
        for gpu_id, why in left.items():
            self.unrestored.append(gpu_id)
            self._note(crew.not_restored(labels.get(gpu_id, gpu_id), why))
        self.governor.start_over(as_before=True)
