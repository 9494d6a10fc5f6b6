"""`run --setting`: steering's care for the GPUs, with one fixed setting in place of the governor."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from wattsmith.control.controller import MISSES, Steering
from wattsmith.core.errors import Unsupported
from wattsmith.core.observation import Observation
from wattsmith.core.setting import AS_FOUND, Knob, Offer, Setting
from wattsmith.governor.policy import FIRST_LOOK_S
from wattsmith.keeper.keeper import Keeping
from wattsmith.leases import fit, gpu_state
from wattsmith.leases.gpu_state import Member, Rules

LIMIT_HOLDS_WITHIN, LIMIT_HOLDS_AFTER_S = 1.1, 0.7


class Holding(Steering):
    def __init__(
        self,
        members: Sequence[Member],
        keeper: Keeping,
        rules: Rules,
        owner: gpu_state.Owner,
        note: Callable[[str], None],
    ) -> None:
        super().__init__(members, keeper, rules, owner, note)
        self._asked = self._fitted = rules.setting or AS_FOUND
        self._looked_from_s: float | None = None  # at GPUs that are at work as found
        self._wanted: Setting | None = None

    @property
    def slack_s(self) -> None:
        return None

    def _use(self, offer: Offer, took_s: float = 0.0) -> None:
        self._fitted = fit.fit(self._asked, offer, self._note)
        self._looked_from_s, self._wanted = None, None

    def _drift(self, seen: Observation, setting: Setting) -> None:
        """No account is kept."""

    def why_unsteered(self) -> str | None:
        return super().why_unsteered() if self._wanted is None else None

    def _reached(self, knob: Knob) -> list[int]:
        """The highest clock of each GPU."""
        reached = (member.reached for member in self.leases.leased)
        return [(clocks.core_mhz if knob is Knob.CORE else clocks.mem_mhz) or 0 for clocks in reached]

    def _choose(self, seen: Observation) -> Setting:
        if self._looked_from_s is None and not seen.idle:
            self._looked_from_s = seen.time_s
        # The clocks that a GPU reaches by itself show only once it has been at work for a moment.
        if self._looked_from_s is None or seen.time_s - self._looked_from_s < FIRST_LOOK_S:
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
        reached = [most for most in self._reached(knob) if most]
        return bool(mhz) and (not reached or (min(reached) >= (mhz or 0) and max(reached) > (mhz or 0)))

    def _explain(self, wanted: Setting) -> None:
        """Say what is not held, unless the GPUs are there already."""
        assert self.leases.offer is not None
        asked, fitted = self._asked, self._fitted
        missing = set(fit.turned(asked) - self.leases.offer.knobs)
        if all(member.found.power_limit_w == asked.power_limit_w for member in self.leases.leased):
            missing.discard(Knob.POWER)
        for knob, mhz in (
            (Knob.CORE, fitted.core_mhz or asked.core_mhz),
            (Knob.MEMORY, fitted.mem_mhz or asked.mem_mhz),
        ):
            slowest = min(filter(None, self._reached(knob)), default=0)
            if set(self._reached(knob)) == {mhz}:
                missing.discard(knob)
            elif knob in fit.turned(fitted) - fit.turned(wanted):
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
        if limit_w and seen.power_w and not seen.idle and seen.time_s - self._switched_s >= LIMIT_HOLDS_AFTER_S:
            above = seen.power_w / len(seen.gpus) > LIMIT_HOLDS_WITHIN * limit_w
            self._misses[Knob.POWER] = self._misses[Knob.POWER] + 1 if above else 0
            if self._misses[Knob.POWER] >= MISSES:
                self._note(f"The power limit of {limit_w:g} W is set, but does not hold: the GPU draws more.")
