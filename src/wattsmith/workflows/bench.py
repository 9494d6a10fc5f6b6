"""`bench`: verify the suite's programs on a device, and measure them."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from time import gmtime, monotonic, strftime

from wattsmith.core import words
from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.outcome import Failed, Failure
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.core.sweep import shown
from wattsmith.core.tuning import first_error, value_text
from wattsmith.devices.discover import discover
from wattsmith.kernels.base import Language
from wattsmith.store.result import Result, new_result
from wattsmith.suite import catalog
from wattsmith.suite.base import Work
from wattsmith.suite.figures import Roofline, Rounds
from wattsmith.sweeping.space import Wishes
from wattsmith.workflows import bench_rows
from wattsmith.workflows.bench_sweep import Study
from wattsmith.workflows.testbed import Access, Needs, Testbed

TIMEOUT_S = 600.0
SECONDS = {"small": 0.1, "light": 4.0, "normal": 15.0}
IDLE_S = 3.0


@dataclass(frozen=True)
class Request:
    programs: Sequence[str] = ()
    backend: Language | None = None
    size: str | None = None
    seed: int = 0
    seconds: float | None = None  # that a measurement may take to settle
    access: Access = Access(timeout_s=TIMEOUT_S)
    threads: Sequence[int] = ()
    sweep: Path | None = None
    wishes: Wishes = field(default_factory=dict)


def bench(request: Request, say: Callable[[str], None]) -> Result:
    return _Bench(request, say).run()


def _programs(asked: Sequence[str]) -> list[str]:
    known, names = catalog.names(), [name.strip().lower().replace("_", "-") for name in asked]
    for name in names:
        if name not in known:
            near = get_close_matches(name, known, 1)
            hint = f"Is it {near[0]}?" if near else f"The programs are {', '.join(known)}."
            raise BadInput(f"there is no program {shown(name)}. {hint}")
    return list(dict.fromkeys(names)) or known


def _usual_backend() -> Language:
    vendors = {gpu.identity.vendor for gpu in discover().gpus}
    if "nvidia" in vendors and find_spec("cuda"):
        return Language.CUDA
    return Language.OPENCL if vendors else Language.OPENMP


class _Bench:
    def __init__(self, request: Request, say: Callable[[str], None]) -> None:
        self._request, self._say = request, say
        self._names = _programs(request.programs)
        self._backend = request.backend or (Language.OPENMP if request.threads else _usual_backend())
        if self._backend is Language.OPENMP and request.access.device:
            raise BadInput(
                "OpenMP runs on this machine's CPU, so --device cannot apply. Give --backend opencl or cuda."
            )
        if self._backend is not Language.OPENMP and request.threads:
            raise BadInput("--threads is for --backend openmp. Leave one out.")
        self._note = Notes(say)
        self._rows: list[Result] = []
        self._idle: Rounds | None = None
        self._roofline: Roofline | None = None
        self._study: Study | None = None

    def run(self) -> Result:
        request, started, finished = self._request, strftime("%Y-%m-%dT%H:%M:%SZ", gmtime()), True
        needs = Needs(energy=bool(request.sweep), settings=bool(request.sweep), welcomes_energy=True)
        with Testbed(self._backend, Path(), request.access, needs, self._note, "wattsmith.suite.worker") as testbed:
            self._testbed, device = testbed, testbed.runner.device
            self._size = request.size or ("normal" if device.kind == "gpu" else "light")
            self._seconds = SECONDS[self._size] if request.seconds is None else request.seconds
            if request.sweep:
                self._study = Study(testbed, request.sweep, request.wishes, request.access.knobs, self._note)
            if max(request.threads, default=0) > device.units:
                self._note(f"Only {device.units} processors are ours, so more threads than that share them.")
            self._say(f"Running {len(self._names)} of the programs at size {self._size}, on {device.name}.")
            try:
                self._survey()
                for name in self._names:
                    self._rows += self._program(name)
            except KeyboardInterrupt:
                finished = False
            if testbed.custody:
                testbed.custody.note_heat()
        unsettled = list(dict.fromkeys(row["program"] for row in self._rows if row["settled"] is False))
        if unsettled and self._size != "small":
            self._note(
                f"Not settled to 1%: {', '.join(unsettled)}. A larger --seconds, or an idle machine, would help."
            )
        return new_result(
            "bench",
            basis="measured",
            host=os.uname().nodename,
            started=started,
            device=device.name,
            driver=device.driver,
            backend=self._backend.value,
            size=self._size,
            seed=request.seed,
            sensor=testbed.covers,
            **bench_rows.of_device(self._idle, self._roofline),
            sweep=str(request.sweep) if request.sweep else None,
            finished=finished,
            restored=testbed.restored,
            results=self._rows,
            notes=self._note.said,
        )

    def _survey(self) -> None:
        """The device itself: its power at rest, and its roofline."""
        runner = self._testbed.runner
        try:
            if self._testbed.covers:
                runner.ask("rest")
                self._rounds(AS_FOUND, 0)  # power falls slowly after work
                self._idle = self._rounds(AS_FOUND, min(self._seconds, IDLE_S))
            (arithmetic, peak), (traffic, copy) = (self._probe(name) for name in ("peak", "copy"))
            self._roofline = Roofline(arithmetic.operations / peak.time, traffic.bytes / copy.time)
        except Failed as failed:
            self._note(f"The device's roofline is not known, since a probe failed: {first_error(str(failed))}.")

    def _probe(self, name: str) -> tuple[Work, Rounds]:
        work = Work(**self._testbed.runner.ask("stage", name, self._size, 0))
        self._testbed.runner.ask("begin", None)
        return work, self._rounds(AS_FOUND, self._seconds)

    def _rounds(self, setting: Setting, seconds: float) -> Rounds:
        until_s, outcomes = monotonic() + seconds, [self._testbed.meter.measure(setting)]
        while not Rounds(outcomes).settled and monotonic() < until_s:
            outcomes.append(self._testbed.meter.measure(setting))
        return Rounds(outcomes)

    def _program(self, name: str) -> Iterator[Result]:
        runner, request, study = self._testbed.runner, self._request, self._study
        settings = study.begin(name, self._size, request.seed) if study else [AS_FOUND]
        if not settings:
            return
        counts: Sequence[int | None] = request.threads or [
            runner.device.units if self._backend is Language.OPENMP else None
        ]
        threads, setting, work = counts[0], AS_FOUND, None
        try:
            work = Work(**runner.ask("stage", name, self._size, request.seed))
            for threads in counts:
                transfers = runner.ask("begin", threads)
                for setting in settings:
                    yield self._said(self._measured(name, threads, setting, work, transfers))
        except Failed as failed:
            yield self._said(bench_rows.failed(name, threads, setting, work, failed))

    def _measured(self, name: str, threads: int | None, setting: Setting, work: Work, transfers: Result) -> Result:
        try:
            rounds = self._rounds(setting, self._seconds)
        except Failed as failed:
            if failed.failure is not Failure.SETTING:
                raise
            return bench_rows.failed(name, threads, setting, work, failed)
        self._testbed.runner.ask("check")  # the last pass too, since a race may show only now and then
        if self._study:
            self._study.add(setting, rounds)
        return bench_rows.measured(name, threads, setting, work, rounds, self._roofline) | transfers

    def _said(self, row: Result) -> Result:
        how = [f"{row['threads']} thread{'s' * (row['threads'] != 1)}"] * bool(self._request.threads)
        how += [words.setting(row["setting"])] * (row["setting"] != asdict(AS_FOUND))
        if row["failure"]:
            figures = f"FAILED ({row['failure']}): {shown(first_error(row['reason']), 200)}"
        else:
            figures = value_text(1000 * row["time_s"], "ms") + (
                f", {value_text(row['energy_j'], 'J')}" if row["energy_j"] else ""
            )
        place = f"[{self._names.index(row['program']) + 1}/{len(self._names)}]"
        self._say(f"{place} {', '.join([row['program'], *how])}: {figures}")
        return row
