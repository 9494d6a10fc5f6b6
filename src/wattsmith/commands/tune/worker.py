"""A tuner's worker: choose its settings, load the arguments, and measure variants."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from wattsmith.commands.tune.shortlist import Shortlist
from wattsmith.core.errors import BadInput
from wattsmith.core.outcome import Failed, KernelOutcome
from wattsmith.core.setting import AS_FOUND, Knob, Setting
from wattsmith.kernels.base import ComputeDevice
from wattsmith.store import calibrations
from wattsmith.sweeping.space import RequestedValues
from wattsmith.trials.pool.base import Note, WorkerHandle
from wattsmith.trials.settings import TunedSettings, among, choose
from wattsmith.trials.testbed import DeviceAccess, Needs, R, Testbed, TestbedWorker
from wattsmith.tuning.goal import Goal

UNVERIFIED = "No answer was given, so a variant that computes the wrong thing cannot be noticed."
ANSWERS_IN_INPUTS = (
    "The outputs hold their answers from the start, so a variant that does nothing passes. Check the inputs."
)
UNCALIBRATED = "This GPU has no calibration. `wattsmith calibrate` would find the few clocks that are worth tuning."
REFERENCE_ROUNDS = 2  # its error is in every trial of its GPU
PROVING_SAMPLES = 4  # of variants, among which one must be right to show that an array is an output
MAX_HELD = 16  # arrays that are tried so


@dataclass(frozen=True)
class KnobRequest:
    """Which settings to tune."""

    asked: Collection[Knob]
    requested: RequestedValues
    goal: Goal
    listed: Shortlist | None
    best_mhz: float | None  # of a calibration that was named
    uses_kept: bool  # whether to use the calibration that was kept for the GPU


@dataclass(frozen=True)
class WorkerPlan:
    access: DeviceAccess
    needs: Needs
    knobs: KnobRequest


@dataclass(frozen=True)
class TuneWorkerInfo:
    device: ComputeDevice
    gpu_id: str | None  # of a leased GPU
    limits_w: list[float | None]  # of each GPU that it may be
    reached: Setting
    settings: TunedSettings
    calibrated_mhz: float | None
    verified: bool
    max_ahead: int  # variants that it can compile at once

    @property
    def must_match(self) -> Mapping[str, object]:
        return {
            "device": self.device.name,
            "driver": self.device.driver,
            "power limit in watts": ", ".join(sorted({f"{limit_w:g}" for limit_w in self.limits_w if limit_w})),
            "choice of knobs": ", ".join(self.settings.tops) or "none",
        }


TuneHandle = WorkerHandle[TuneWorkerInfo]


@dataclass
class TuneWorker(TestbedWorker[R]):
    plan: WorkerPlan

    @abstractmethod
    def _testbed(self, note: Note) -> Testbed[R]: ...

    @abstractmethod
    def _load(self) -> str | None:
        """Returns why a wrong variant could pass, if one could."""

    def _check(self) -> None:
        """Whatever checks a variant's first launch in this process. Raises Failed."""

    def open(self, note: Note) -> TuneWorkerInfo:
        testbed = self.keep_testbed(self._testbed(note), note)
        (settings, calibrated_mhz), gpu = self._settings(testbed, note), testbed.gpu
        if doubt := self._load():
            note(doubt)
        return TuneWorkerInfo(
            testbed.runner.device,
            gpu.device.identity.id if gpu else None,
            [gpu.limit_w] if gpu else testbed.limits_w,
            testbed.reached,
            settings,
            calibrated_mhz,
            not doubt,
            testbed.runner.max_ahead,
        )

    def measure(self, variant: Any, setting: Setting) -> KernelOutcome:
        return self.testbed.measure(variant, setting, self._check)

    def compile_ahead(self, variants: Sequence[Any]) -> None:
        self.testbed.runner.compile_ahead(variants)

    def needs_restoring(self, variant: Any) -> bool:
        """True also if that cannot be told."""
        try:
            self.testbed.runner.prepare(variant)
            return self.testbed.runner.drop_needless_restoring()
        except Failed:
            return True

    def measure_reference(self, variant: Any) -> KernelOutcome:
        """The mean of several trials as found."""
        rounds = []
        for _ in range(REFERENCE_ROUNDS):
            rounds.append(self.measure(variant, AS_FOUND))
            if rounds[-1].failure:
                return rounds[-1]
        figures = {name: [getattr(one, name) for one in rounds] for name in ("time_s", "energy_j", "power_w")}
        means: dict[str, Any] = {name: sum(each) / len(each) for name, each in figures.items() if all(each)}
        return replace(rounds[0], **means)

    def _settings(self, testbed: Testbed[R], note: Note) -> tuple[TunedSettings, float | None]:
        knobs, gpu = self.plan.knobs, testbed.gpu
        if knobs.listed:
            knobs.listed.check(gpu.device.identity.name if gpu else testbed.runner.device.name)
            return among(testbed, knobs.listed.on(testbed.supported), knobs.goal, note), None
        best_mhz = knobs.best_mhz or (_kept_mhz(testbed, note) if knobs.uses_kept else None)
        settings = choose(testbed, knobs.asked, knobs.requested, best_mhz, knobs.goal, note)
        steers = Knob.CORE in settings.values and Knob.CORE not in knobs.requested
        if steers and not best_mhz and knobs.uses_kept:
            note(UNCALIBRATED)
        return settings, best_mhz if steers else None


def _kept_mhz(testbed: Testbed[Any], note: Note) -> float | None:
    gpu = testbed.gpu and testbed.gpu.device.identity
    path = gpu and calibrations.kept(gpu.id, gpu.name)
    try:
        return calibrations.read_best_mhz(path) if path else None
    except BadInput as error:
        note(f"The calibration that was kept is not used: {error}")
        return None
