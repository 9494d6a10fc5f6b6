"""Steering's care for one node's GPUs, with the leader's orders in place of a governor of its own."""

from collections.abc import Callable, Sequence

from wattsmith.core.errors import Busy, WattsmithError
from wattsmith.core.observation import Counters, History, Mark, Observation
from wattsmith.core.setting import AS_FOUND, Knob, Offer, Setting
from wattsmith.keeper.keeper import Keeping
from wattsmith.store.memory import Memory
from wattsmith.workflows import crew
from wattsmith.workflows.crew import Member, Rules
from wattsmith.workflows.steering import Steering

LEAST_HOLD_S = 0.05  # however fast the orders come


class Following(Steering):
    """The leader follows its own orders too, and only there is `governor` used."""

    def __init__(
        self,
        members: Sequence[Member],
        keeper: Keeping,
        rules: Rules,
        owner: crew.Owner,
        note: Callable[[str], None],
        memory: Memory | None = None,
    ) -> None:
        super().__init__(members, keeper, rules, owner, note, memory)
        self.held: dict[str, str] = {}  # why a lease was refused, by GPU
        self._ordered = AS_FOUND
        self._reached: dict[tuple[str, Knob], int] = {}  # the highest that each GPU has been seen at

    @property
    def slack_s(self) -> float | None:
        return super().slack_s if self.governor.phases else None

    @property
    def crew(self) -> list[Member]:
        return [] if self.stopped else self._crew

    @property
    def offer(self) -> Offer:
        return self._offer or Offer()

    @property
    def barred(self) -> bool:
        return not self._waiting

    @property
    def opened(self) -> bool:
        return bool(self._opened or self._crew or self.held)

    @property
    def switched_s(self) -> float:
        return self._switched_s

    @property
    def _begun(self) -> bool:
        return False  # the time at each setting is counted in `tick`, with a crew or without

    @property
    def _first(self) -> Member:
        at_work = (member for member in self._members if member.gpu.identity.id in self.held)
        return next(iter((*self._crew, *at_work, *self._members)))

    def remember(self) -> None:
        if self.governor.phases:
            super().remember()

    def tick(self, now_s: float, marks: Sequence[Mark]) -> None:
        if (self.switches or self.governor.phases) and not self.stopped:
            self.seconds_at[self.setting] += now_s - self._last_s
        super().tick(now_s, marks)

    def telemetry(self) -> tuple[History, Counters | None]:
        try:
            return super()._telemetry()
        except WattsmithError as error:
            self.stop(str(error))
            return History(), None

    def obey(self, setting: Setting, now_s: float) -> None:
        self._ordered = setting
        allowed = self._allowed()
        too_soon = allowed != AS_FOUND and now_s - self._switched_s < LEAST_HOLD_S  # the next tick sees to it
        try:
            if not (self.stopped or too_soon or allowed == self.setting):
                self._carry_out(allowed, now_s, None)
        except WattsmithError as error:
            self.stop(str(error))

    def _count_waiting(self, now_s: float) -> None:
        """The leader credits the time."""
        if not self._opened:
            super()._count_waiting(now_s)

    def _lease(self, gpu_id: str) -> Offer | None:
        try:
            return super()._lease(gpu_id)
        except Busy as error:  # most likely by another rank's wrapper, which the leader can tell
            self.held[gpu_id] = str(error)
            return None

    def _use(self, offer: Offer) -> None:
        if not offer.knobs:
            super()._use(offer)
        self._offer = offer

    def _telemetry(self) -> tuple[History, Counters | None]:
        return History(), None  # reading it takes it away, and the leader asks when it needs it

    def _choose(self, seen: Observation) -> Setting:
        for member in self._crew:
            for knob, mhz in ((Knob.CORE, member.activity.core_mhz), (Knob.MEMORY, member.activity.mem_mhz)):
                if mhz:
                    key = (member.gpu.identity.id, knob)
                    self._reached[key] = max(self._reached.get(key, 0), mhz)
        return self._allowed()

    def _allowed(self) -> Setting:
        """An order may be anybody's. One that this node's GPUs do not offer, or that could raise a clock, is void."""
        ordered, offer = self._ordered, self.offer
        if not self._crew:  # its GPUs are in another wrapper's care
            return ordered
        for knob, mhz, offered in (
            (Knob.CORE, ordered.core_mhz, offer.core_mhz),
            (Knob.MEMORY, ordered.mem_mhz, offer.mem_mhz),
        ):
            reached = (most for (_, turned), most in self._reached.items() if turned is knob)
            if mhz and (mhz not in offered or mhz > min(reached, default=mhz)):
                return AS_FOUND
        highest_w, lowest_w = offer.power_limit_w or (0, 1)
        return ordered if not ordered.power_limit_w or lowest_w <= ordered.power_limit_w <= highest_w else AS_FOUND
