"""What a sweep may still try, given its request, its file and the GPUs, and what it must refuse."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from wattsmith.core.errors import BadInput, Unsupported, WattsmithError
from wattsmith.core.setting import AS_FOUND, Offer, Setting
from wattsmith.core.sweep import shown
from wattsmith.core.trial import Span, Trial
from wattsmith.leases.gpu_leases import ALL_KNOBS, safe_knobs
from wattsmith.leases.gpu_state import Member, Rules
from wattsmith.store.result import source_name
from wattsmith.store.sweep_writer import ANOTHER, Conditions, SweepWriter
from wattsmith.sweeping import planner, space
from wattsmith.trials.gpus import refuse_barred
from wattsmith.trials.pool.base import Cluster


@dataclass(frozen=True)
class Request:
    command: Sequence[str]
    output: Path
    workload: str
    app: str | None  # by default the file's, or else the workload
    rules: Rules
    settings: int | None  # None takes them all
    repeats: int
    wishes: space.Wishes = field(default_factory=dict)
    span: Span | None = None
    sudo: bool = False
    progress_regex: str | None = None
    cluster: Cluster | None = None

    @property
    def writes(self) -> bool:
        return self.settings != 1


@dataclass(frozen=True)
class Held:
    """What the file held at the start, for a machine that does not have it."""

    workload: str
    app: str
    trials: Sequence[Trial]
    gpus: set[str]
    conditions: Conditions | None

    @classmethod
    def of(cls, writer: SweepWriter) -> "Held":
        return cls(writer.workload, writer.app, list(writer.trials), writer.gpus, writer.conditions)


class Scope:
    def __init__(self, request: Request, writer: SweepWriter | Held) -> None:
        self.name = source_name(str(request.output))
        self.plan = planner.Plan(request.rules.objective, request.settings, request.repeats)
        self._request, self._writer = request, writer
        if request.app not in (None, writer.app):
            raise BadInput(f"{shown(writer.workload)} is under the app {shown(writer.app)} already. Leave out --app.")
        if writer.conditions and request.span not in (None, writer.conditions.span):
            raise BadInput(f"the trials in {self.name} have --span {writer.conditions.span}. {ANOTHER}")

    @property
    def valid(self) -> list[Trial]:
        return [trial for trial in self._writer.trials if not trial.problem]

    @property
    def _found(self) -> Setting | None:
        """The clocks and the limit of the first trial as found."""
        return next((trial.achieved for trial in self.valid if trial.setting == AS_FOUND), None)

    def allowed(self, offer: Offer, reached: Setting = AS_FOUND) -> list[Setting]:
        trials = self._writer.trials
        settings = space.holdable(self._candidates(offer.only(ALL_KNOBS - space.ignored(trials))), trials)
        return space.below(space.below(settings, reached), self._found or AS_FOUND)

    def _candidates(self, offer: Offer) -> list[Setting]:
        """Listing the values of some knobs leaves the others alone, unless --knobs names them."""
        request = self._request
        if request.wishes and not request.rules.knobs:
            offer = offer.only(frozenset(request.wishes))
        return space.candidates(offer, request.wishes, grid=request.settings is None)

    def left(self, allowed: Sequence[Setting]) -> int:
        return planner.trials_left(self.plan, allowed, self.valid)

    def check_at_rest(self, members: Sequence[Member]) -> None:
        """Which GPUs the job will use is not known yet, so one that could do is enough."""
        refusals = []
        for member in sorted(members, key=lambda member: bool(member.barred)):
            try:
                if member.barred:
                    raise refuse_barred(member)
                self._check_model(member)
                self.check_any(self._candidates(self._offer_at_rest(member)), member)
                return
            except WattsmithError as error:
                refusals.append(error)
        raise refusals[0]

    def is_finished(self, members: Sequence[Member]) -> bool:
        for member in members:
            if self._found and self._writer.gpus == {member.gpu.identity.name}:
                with suppress(BadInput):
                    allowed = self.allowed(self._offer_at_rest(member))
                    return bool(allowed or not self._request.writes) and not self.left(allowed)
        return False

    def _offer_at_rest(self, member: Member) -> Offer:
        """What the warm-up would most likely leave of it."""
        offer, rules = member.gpu.offer(), self._request.rules
        safe, _ = safe_knobs(member, offer, (self._found or AS_FOUND).mem_mhz or max(offer.mem_mhz, default=None))
        return offer.only(rules.knobs or safe)

    def check_crew(self, members: Sequence[Member]) -> None:
        """The job's GPUs against the file."""
        first, then_w = members[0], (self._found or AS_FOUND).power_limit_w
        self._check_model(first)
        now_w = min(filter(None, (member.found.enforced_limit_w for member in members)), default=None)
        if then_w and now_w and abs(then_w - now_w) >= 1:
            raise BadInput(f"{first.label} was found at {then_w:g} W before, and is at {now_w:g} W now. {ANOTHER}")

    def _check_model(self, member: Member) -> None:
        if others := self._writer.gpus - {member.gpu.identity.name}:
            raise BadInput(
                f"{self.name} was measured on {shown(min(others))}, and {member.label} is "
                f"{shown(member.gpu.identity.name)}. Give each model a file of its own."
            )

    def check_any(self, settings: Sequence[Setting], member: Member) -> None:
        if self._request.writes and not settings:
            raise Unsupported(self.no_setting(member))

    def no_setting(self, member: Member) -> str:
        _, doubt = safe_knobs(member, member.gpu.offer(), None)
        if doubt and self._request.rules.knobs is None:
            return f"there is no setting to try: {member.label} {doubt}. --knobs core overrides that."
        return f"there is no setting to try on {member.label}. `wattsmith doctor` shows what it offers."

    def explain(self, offer: Offer, reached: Setting, note: Callable[[str], None]) -> None:
        """Say what is left out of what the user asked for."""
        wishes = self._request.wishes if self._request.writes else {}
        for knob in sorted(set(wishes) - offer.knobs):
            note(f"The {knob} knob cannot be used here, so its list is left out.")
        for knob in sorted(space.ignored(self._writer.trials)):
            note(f"The {knob} knob is not used, because rows of {self.name} show that it does not hold.")
        for knob in wishes:
            mhz = space.value_of(reached, knob)
            if mhz and any((space.value_of(setting, knob) or 0) > mhz for setting in self._candidates(offer)):
                note(f"The {knob} clock reaches only {mhz} MHz by itself, so the clocks above that are left out.")
