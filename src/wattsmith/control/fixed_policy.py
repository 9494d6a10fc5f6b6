"""`run --setting`: a policy that holds one setting, with no budget."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from wattsmith.control.policy import GpuFacts, Policy, PolicySummary
from wattsmith.core.errors import Unsupported
from wattsmith.core.observation import Observation
from wattsmith.core.setting import AS_FOUND, Knob, Setting, SupportedSettings
from wattsmith.leases.fit import fit, turned
from wattsmith.leases.verify import LimitCheck

WARM_UP_S = 0.7  # the clocks that a GPU reaches by itself show only once it has worked for a moment


class FixedPolicy(Policy):
    def __init__(self, setting: Setting, note: Callable[[str], None]) -> None:
        self._asked = self._fitted = setting
        self._note = note
        self._supported = SupportedSettings()
        self._gpus: Sequence[GpuFacts] = ()
        self._busy_since_s: float | None = None
        self._held: Setting | None = None
        self._switched_s = 0.0
        self._limit_check = LimitCheck()

    def start(self, now_s: float, supported: SupportedSettings, gpus: Sequence[GpuFacts]) -> None:
        self._supported, self._gpus = supported, gpus
        self._fitted = fit(self._asked, supported, self._note)
        self._busy_since_s = self._held = None

    def observe(self, now: Observation) -> Setting:
        if self._busy_since_s is None and not now.idle:
            self._busy_since_s = now.time_s
        if self._busy_since_s is None or now.time_s - self._busy_since_s < WARM_UP_S:
            return AS_FOUND
        fitted = self._fitted
        setting = replace(
            fitted,
            core_mhz=fitted.core_mhz if self._lowers(Knob.CORE, fitted.core_mhz) else None,
            mem_mhz=fitted.mem_mhz if self._lowers(Knob.MEMORY, fitted.mem_mhz) else None,
        )
        if self._held is None:
            self._explain(setting)
        elif (limit_w := setting.power_limit_w) and self._limit_check.exceeded(limit_w, self._switched_s, now):
            self._note(f"The power limit of {limit_w:g} W is set, but does not hold: the GPU draws more.")
        self._held = setting
        return setting

    def switched(self, now_s: float, write_s: float) -> None:
        self._switched_s = now_s

    def summary(self) -> PolicySummary:
        return PolicySummary(had_time=self._held is not None)

    def _reached(self, knob: Knob) -> list[int]:
        """The highest clock of each GPU."""
        return [(gpu.reached.core_mhz if knob is Knob.CORE else gpu.reached.mem_mhz) or 0 for gpu in self._gpus]

    def _lowers(self, knob: Knob, mhz: int | None) -> bool:
        """A ceiling above the clock that a GPU reaches by itself could raise it."""
        reached = [highest for highest in self._reached(knob) if highest]
        return mhz is not None and (not reached or (min(reached) >= mhz and max(reached) > mhz))

    def _explain(self, setting: Setting) -> None:
        """Say what is not held, unless the GPUs are there already."""
        asked, fitted = self._asked, self._fitted
        missing = set(turned(asked) - self._supported.knobs)
        if all(gpu.found.power_limit_w == asked.power_limit_w for gpu in self._gpus):
            missing.discard(Knob.POWER)
        for knob, mhz in (
            (Knob.CORE, fitted.core_mhz or asked.core_mhz),
            (Knob.MEMORY, fitted.mem_mhz or asked.mem_mhz),
        ):
            slowest = min(filter(None, self._reached(knob)), default=0)
            if set(self._reached(knob)) == {mhz}:
                missing.discard(knob)
            elif knob in turned(fitted) - turned(setting):
                self._note(
                    f"The {knob} clock reaches only {slowest} MHz by itself, and is never raised. "
                    f"The ceiling of {mhz} MHz is set only if it gets there."
                )
        if missing:
            cause = f"--setting needs the {' and '.join(sorted(missing))} knob, which cannot be used here."
            if fitted == AS_FOUND:
                raise Unsupported(f"{cause} `wattsmith doctor` shows what each GPU offers.")
            self._note(f"{cause} The rest of it is held.")
