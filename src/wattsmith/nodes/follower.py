"""Steering's care for one node's GPUs, with the leader's orders in place of a governor of its own."""

from collections.abc import Callable, Sequence

from wattsmith.control.controller import Steering, require_knobs
from wattsmith.core.errors import Busy, WattsmithError
from wattsmith.core.observation import Counters, History, Observation
from wattsmith.core.setting import AS_FOUND, Offer, Setting
from wattsmith.keeper.keeper import Keeping
from wattsmith.leases import gpu_state
from wattsmith.leases.gpu_state import Member, Rules
from wattsmith.store.profile_cache import Memory

LEAST_HOLD_S = 0.05  # however fast the orders come


class Following(Steering):
    """The leader follows its own orders too, and only there is `governor` used."""

    def __init__(
        self,
        members: Sequence[Member],
        keeper: Keeping,
        rules: Rules,
        owner: gpu_state.Owner,
        note: Callable[[str], None],
        memory: Memory | None = None,
    ) -> None:
        super().__init__(members, keeper, rules, owner, note, memory)
        self.held: dict[str, str] = {}  # why a lease was refused, by GPU
        self._ordered = AS_FOUND

    @property
    def slack_s(self) -> float | None:
        return super().slack_s if self.governor.phases else None

    @property
    def crew(self) -> list[Member]:
        return [] if self.stopped or self.leases.offer is None else self.leases.leased

    @property
    def offer(self) -> Offer:
        return self.leases.offer or Offer()

    @property
    def barred(self) -> bool:
        """Whether no GPU is left that it could come to steer."""
        steerable = (member for member in self.leases.members if not member.gpu.identity.only_measured)
        return all(member.barred or member in self.crew for member in steerable)

    @property
    def opened(self) -> bool:
        return self._opened

    @property
    def switched_s(self) -> float:
        return self._switched_s + self.leases.apply_s

    @property
    def _first(self) -> Member:
        at_work = (member for member in self.leases.members if member.id in self.held)
        return next(iter((*self.leases.leased, *at_work, *self.leases.members)))

    def remember(self) -> None:
        if self.governor.phases:
            super().remember()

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
                self._carry_out(allowed, now_s)
        except WattsmithError as error:
            self.stop(str(error))

    def why_unsteered(self) -> None:
        """The leader says."""

    def _count_waiting(self, seconds: float) -> None:
        """The leader credits the time."""
        if not self._opened:
            self._notice_opening()

    def _refused(self, member: Member, error: Busy) -> None:
        self.held[member.id] = str(error)  # most likely by another rank's wrapper, which the leader can tell

    def _interrupt(self) -> None:
        """The leader sees that from this node's next report."""

    def _switched(self) -> None:
        """Likewise."""

    def _drift(self, seen: Observation, setting: Setting) -> None:
        """The governor knows the whole job's GPUs, and not this node's alone."""

    def _use(self, offer: Offer, took_s: float = 0.0) -> None:
        require_knobs(offer)

    def _telemetry(self) -> tuple[History, Counters | None]:
        return History(), None  # reading it takes it away, and the leader asks when it needs it

    def _choose(self, seen: Observation) -> Setting:
        return self._allowed()

    def _allowed(self) -> Setting:
        """An order that this node's GPUs do not offer, or that could raise a clock, is void."""
        ordered, offer, reached = self._ordered, self.offer, self.leases.reached
        if not self.leases.leased:  # its GPUs are in another wrapper's care
            return ordered
        for mhz, offered, reached_mhz in (
            (ordered.core_mhz, offer.core_mhz, reached.core_mhz),
            (ordered.mem_mhz, offer.mem_mhz, reached.mem_mhz),
        ):
            if mhz and (mhz not in offered or mhz > (reached_mhz or mhz)):
                return AS_FOUND
        highest_w, lowest_w = offer.power_limit_w or (0, 1)
        return ordered if not ordered.power_limit_w or lowest_w <= ordered.power_limit_w <= highest_w else AS_FOUND
