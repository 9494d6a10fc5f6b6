"""`run --setting`: steering's care for the GPUs, with one fixed setting in place of the governor."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from wattsmith.core.errors import Unsupported
from wattsmith.core.observation import Observation
from wattsmith.core.setting import AS_FOUND, Knob, Offer, Setting
from wattsmith.governor.policy import FIRST_LOOK_S
from wattsmith.keeper.keeper import Keeping
from wattsmith.workflows import crew, fixed
from wattsmith.workflows.crew import Member, Rules
from wattsmith.workflows.steering import HOLDS_AFTER_S, MISSES, Steering

LIMIT_HOLDS_WITHIN = 1.1


class Holding(Steering):
    def __init__(
        self, members: Sequence[Member], keeper: Keeping, rules: Rules, owner: crew.Owner, note: Callable[[str], None]
    ) -> None:
        super().__init__(members, keeper, rules, owner, note)
        self._asked = self._fitted = rules.setting or AS_FOUND
        self._looked_s = 0.0  # at GPUs that were at work as found
        self._reached: dict[Knob, list[int]] = {}  # the highest clock of each
        self._wanted: Setting | None = None

    @property
    def slack_s(self) -> None:
        return None

    @property
    def _begun(self) -> bool:
        return True

    def _use(self, offer: Offer) -> None:
        self._offer, self._fitted = offer, fixed.fit(self._asked, offer, self._note)
        self._looked_s, self._wanted = 0.0, None
        self._reached = {knob: [0] * len(self._crew) for knob in (Knob.CORE, Knob.MEMORY)}

    def _choose(self, seen: Observation) -> Setting:
        for knob, reached in self._reached.items():
            clocks = (gpu.core_mhz if knob is Knob.CORE else gpu.mem_mhz for gpu in seen.gpus)
            reached[:] = [max(most, mhz or 0) for most, mhz in zip(reached, clocks, strict=True)]
        if self._wanted is None and not seen.idle and self.setting == AS_FOUND:
            self._looked_s += seen.time_s - self._last_s
        # A ceiling that is somebody's lock shows only on a GPU that has been at work for a moment.
        if self._looked_s < FIRST_LOOK_S:
            return AS_FOUND
        fitted = self._fitted
        wanted = replace(
            fitted,
            core_mhz=fitted.core_mhz if self._lowers(Knob.CORE, fitted.core_mhz) else None,
            mem_mhz=fitted.mem_mhz if self._lowers(Knob.MEMORY, fitted.mem_mhz) else None,
        )
        if self._wanted is None:
            self._explain(wanted)
        self._wanted = wanted
        self._check_limit(seen)
        return wanted

    def _lowers(self, knob: Knob, mhz: int | None) -> bool:
        """A ceiling above the clock that a GPU reaches by itself could raise it."""
        reached = [most for most in self._reached[knob] if most]
        return bool(mhz) and (not reached or (min(reached) >= (mhz or 0) and max(reached) > (mhz or 0)))

    def _explain(self, wanted: Setting) -> None:
        """Say what is not held, unless the GPUs are there already."""
        assert self._offer is not None
        asked, fitted = self._asked, self._fitted
        missing = set(fixed.turned(asked) - self._offer.knobs)
        if all(member.found.power_limit_w == asked.power_limit_w for member in self._crew):
            missing.discard(Knob.POWER)
        for knob, mhz in (
            (Knob.CORE, fitted.core_mhz or asked.core_mhz),
            (Knob.MEMORY, fitted.mem_mhz or asked.mem_mhz),
        ):
            slowest = min(filter(None, self._reached[knob]), default=0)
            if set(self._reached[knob]) == {mhz}:
                missing.discard(knob)
            elif knob in fixed.turned(fitted) - fixed.turned(wanted):
                self._note(
                    f"The {knob} clock reaches only {slowest} MHz by itself, and is never raised. "
                    f"The ceiling of {mhz} MHz is set only if it gets there."
                )
        if missing:
            cause = f"--setting needs the {' and '.join(sorted(missing))} knob, which cannot be used here."
            if fitted == AS_FOUND:
                raise Unsupported(f"{cause} `wattsmith doctor` shows what each GPU offers.")
            self._note(f"{cause} The rest of it is held.")

    def _check_limit(self, seen: Observation) -> None:
        """A GPU can draw more than a low limit even at its lowest clock. The limit still helps, and stays."""
        limit_w = self.setting.power_limit_w
        if limit_w and seen.power_w and not seen.idle and seen.time_s - self._switched_s >= HOLDS_AFTER_S:
            above = seen.power_w / len(seen.gpus) > LIMIT_HOLDS_WITHIN * limit_w
            self._misses[Knob.POWER] = self._misses[Knob.POWER] + 1 if above else 0
            if self._misses[Knob.POWER] >= MISSES:
                self._note(f"The power limit of {limit_w:g} W is set, but does not hold: the GPU draws more.")
