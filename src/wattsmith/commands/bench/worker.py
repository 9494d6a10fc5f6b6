"""The part of a benchmark that stands beside the device: survey it, and verify and measure programs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from wattsmith.commands.bench import rows
from wattsmith.core.errors import BadInput
from wattsmith.core.outcome import Failed, Failure
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.core.tuning import first_error
from wattsmith.devices.discover import discover
from wattsmith.kernels.base import Device, Language
from wattsmith.store.result import Result
from wattsmith.suite.base import Work
from wattsmith.suite.figures import Roofline, Rounds
from wattsmith.sweeping.space import Wishes
from wattsmith.trials import settings as tune_settings
from wattsmith.trials.pool.base import Note
from wattsmith.trials.settings import Settings
from wattsmith.trials.testbed import Access, Needs, Testbed, default_language, on_a_worker
from wattsmith.tuning.goal import TIME

SECONDS = {"small": 0.1, "light": 4.0, "normal": 15.0}
IDLE_S = 3.0


@dataclass(frozen=True)
class Gpu:
    id: str
    name: str
    limit_w: float | None
    reached: Setting
    settings: Settings


@dataclass(frozen=True)
class Opened:
    device: Device
    backend: Language
    size: str
    sensor: str | None
    gpu: Gpu | None  # whose settings are swept

    @property
    def likeness(self) -> Mapping[str, object]:
        return {
            "device": self.device.name,
            "back end": self.backend,
            "driver": self.device.driver,
            "count of processors": self.device.units,
            "sensor": self.sensor or "none",
            "power limit in watts": self.gpu and self.gpu.limit_w,
            "choice of knobs": self.gpu and ", ".join(self.gpu.settings.tops),
        }


@dataclass(frozen=True)
class Measured:
    row: Result
    rounds: Rounds | None = None
    ends_program: bool = False


def usual_backend() -> Language:
    gpus = discover().gpus
    return default_language(gpus) if gpus else Language.OPENMP


@dataclass
class BenchStation:
    backend: Language | None  # None on a worker, for its GPU's
    size: str | None
    seed: int
    seconds: float | None
    access: Access
    wishes: Wishes | None  # None where no setting is swept
    is_remote: bool
    _opened: Testbed | None = None

    def open(self, note: Note) -> Opened:
        backend, sweeps = self.backend or usual_backend(), self.wishes is not None
        access = on_a_worker(self.access, backend) if self.is_remote else self.access
        folder, needs = Path("/" if self.is_remote else ""), Needs(sweeps, sweeps, welcomes_energy=True)
        testbed = self._opened = self._testbed = Testbed(backend, folder, access, needs, note, "wattsmith.suite.worker")
        device, self._note = testbed.runner.device, note
        self._size = self.size or ("normal" if device.kind == "gpu" else "light")
        self._seconds = SECONDS[self._size] if self.seconds is None else self.seconds
        self._roofline: Roofline | None = None
        self._staged: tuple[str, Work] | None = None
        self._begun: tuple[int | None, Result] | None = None  # the threads, and the transfers
        return Opened(device, backend, self._size, testbed.covers, self._gpu())

    def close(self) -> bool:
        if not self._opened:
            return True
        self._opened.note_heat()
        self._opened.close()
        return self._opened.restored

    def survey(self) -> Result:
        """The device itself: its power at rest, and its roofline."""
        idle = None
        try:
            if self._testbed.covers:
                self._testbed.runner.ask("rest")
                self._rounds(AS_FOUND, 0)  # power falls slowly after work
                idle = self._rounds(AS_FOUND, min(self._seconds, IDLE_S))
            (arithmetic, peak), (traffic, copy) = (self._probe(name) for name in ("peak", "copy"))
            self._roofline = Roofline(arithmetic.operations / peak.time, traffic.bytes / copy.time)
        except Failed as failed:
            self._note(f"The device's roofline is not known, since a probe failed: {first_error(str(failed))}.")
        return rows.of_device(idle, self._roofline)

    def measure(self, name: str, threads: int | None, setting: Setting) -> Measured:
        runner, work = self._testbed.runner, None
        try:
            if not (self._staged and self._staged[0] == name):
                self._staged = self._begun = None
                self._staged = name, Work(**runner.ask("stage", name, self._size, self.seed))
            work = self._staged[1]
            if not (self._begun and self._begun[0] == threads):
                self._begun = threads, runner.ask("begin", threads)
            rounds = self._rounds(setting, self._seconds)
            runner.ask("check")  # the last pass too, since a race may show only now and then
        except Failed as failed:
            row = rows.failed(name, threads, setting, work, failed)
            return Measured(row, ends_program=failed.failure is not Failure.SETTING)
        row = rows.measured(name, threads, setting, work, rounds, self._roofline)
        return Measured(row | self._begun[1], rounds)

    def _gpu(self) -> Gpu | None:
        testbed, gpu, wishes = self._testbed, self._testbed.gpu, self.wishes
        if wishes is None or not gpu:
            return None
        chosen = tune_settings.choose(testbed, {*wishes, *(self.access.knobs or ())}, wishes, None, TIME, self._note)
        if chosen.every == [AS_FOUND]:
            raise BadInput(f"there is no setting to try on {gpu.label}. `wattsmith doctor` shows what it offers.")
        return Gpu(gpu.device.identity.id, gpu.device.identity.name, gpu.limit_w, testbed.reached, chosen)

    def _probe(self, name: str) -> tuple[Work, Rounds]:
        work = Work(**self._testbed.runner.ask("stage", name, self._size, 0))
        self._testbed.runner.ask("begin", None)
        return work, self._rounds(AS_FOUND, self._seconds)

    def _rounds(self, setting: Setting, seconds: float) -> Rounds:
        until_s, outcomes = monotonic() + seconds, [self._testbed.meter.measure(setting)]
        while not Rounds(outcomes).settled and monotonic() < until_s:
            outcomes.append(self._testbed.meter.measure(setting))
        return Rounds(outcomes)
