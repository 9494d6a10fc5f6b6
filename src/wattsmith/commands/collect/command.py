"""`model collect`: sweep the micro-benchmarks on a GPU, with the features of their source."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from time import gmtime, monotonic, strftime
from typing import Literal

from wattsmith.commands.collect import settings as collect_settings
from wattsmith.commands.collect.file import Collection
from wattsmith.core import words
from wattsmith.core.errors import BadInput, Unavailable, Unsupported
from wattsmith.core.notes import Notes
from wattsmith.core.outcome import Failed, Failure
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.core.text import listed, shown
from wattsmith.core.tuning import first_error
from wattsmith.devices.discover import discover
from wattsmith.kernels.base import Language
from wattsmith.kernels.static.extract import Code, count_source
from wattsmith.store.result import Result, new_result
from wattsmith.suite.micro.benchmarks import Benchmark, named
from wattsmith.suite.micro.source import source
from wattsmith.sweeping.space import MISSES, Wishes
from wattsmith.trials.gpus import SWITCH_S
from wattsmith.trials.testbed import Access, Needs, Testbed, default_language

WORKER = "wattsmith.suite.micro.worker"
SET_UP_S = 3.0  # to build a benchmark and move its data, roughly


@dataclass(frozen=True)
class Request:
    sweep: Path
    settings: int  # how many, with the one as found
    benchmarks: Sequence[str] = ()
    backend: Language | None = None
    code: Code = "ptx"
    size: str = "normal"
    access: Access = Access()
    wishes: Wishes = field(default_factory=dict)


def collect(request: Request, say: Callable[[str], None]) -> Result:
    benchmarks, backend = named(request.benchmarks), _backend(request)
    started, note = strftime("%Y-%m-%dT%H:%M:%SZ", gmtime()), Notes(say)
    with Testbed(backend, Path(), request.access, Needs(energy=True, settings=True), note, WORKER) as testbed:
        assert testbed.leases
        collector, finished = _Collector(request, testbed, benchmarks, say, note), True
        try:
            collector.run()
        except KeyboardInterrupt:
            finished = False
        testbed.note_heat()
    return new_result(
        "collect",
        basis="measured",
        host=os.uname().nodename,
        started=started,
        device=testbed.runner.device.name,
        driver=testbed.runner.device.driver,
        backend=backend.value,
        code=request.code,
        size=request.size,
        sweep=str(request.sweep),
        finished=finished,
        restored=testbed.restored,
        **collector.summary(),
        notes=note.said,
    )


def features_of(benchmarks: Sequence[Benchmark], backend: Language, code: Code) -> Mapping[str, Mapping[str, float]]:
    language: Literal["cuda", "opencl"] = "cuda" if backend is Language.CUDA else "opencl"
    counted = {kernel.name: kernel.features for kernel in count_source(source(benchmarks), language, code)}
    return {one.name: counted[one.kernel] for one in benchmarks}


def _backend(request: Request) -> Language:
    if request.code == "ir" and request.backend is Language.CUDA:
        raise BadInput("LLVM IR is counted only from OpenCL C. Give --backend opencl, or leave out --code.")
    if request.backend:
        return request.backend
    machine = discover()
    if not machine.gpus:
        raise Unavailable(f"there is no GPU to sweep: {machine.no_gpu}")
    return default_language(machine.gpus) if request.code == "ptx" else Language.OPENCL


class _Collector:
    """Whatever can be refused is refused when it is made, before the first trial."""

    def __init__(
        self, request: Request, testbed: Testbed, benchmarks: list[Benchmark], say: Callable[[str], None], note: Notes
    ) -> None:
        self._testbed, self._size, self._say, self._note = testbed, request.size, say, note
        offered = collect_settings.on_offer(testbed, request.wishes, request.access.knobs or ())
        self._benchmarks = self._supported(benchmarks)
        features = features_of(self._benchmarks, testbed.runner.language, request.code)
        self._file = Collection(testbed, request.sweep, self._benchmarks, features, request.code, request.size)
        self._held = set(self._file.settings)
        self._settings = collect_settings.spread(offered, self._held, request.settings)
        self._misses: Counter[Setting] = Counter()
        self._failures: dict[str, Failed] = {}
        self._new_trials = 0

    def _supported(self, benchmarks: list[Benchmark]) -> list[Benchmark]:
        doubles, runner = [one for one in benchmarks if "double" in one.parts], self._testbed.runner
        try:
            if not doubles or runner.ask("has_double"):
                return benchmarks
        except Failed as failed:
            raise Unavailable(f"no kernel can be built for {runner.device.name}: {failed}.") from failed
        if doubles == benchmarks:
            raise Unsupported(f"{runner.device.name} has no double precision. Name other micro-benchmarks.")
        families = listed(list(dict.fromkeys(one.family for one in doubles)))
        self._note(f"{runner.device.name} has no double precision, so these are skipped: {families}.")
        return [one for one in benchmarks if one not in doubles]

    def _lacking(self, benchmark: Benchmark) -> list[Setting]:
        done = self._file.trials(benchmark.name)
        return [setting for setting in self._settings if setting not in done]

    def run(self) -> None:
        waiting = [one for one in self._benchmarks if self._lacking(one)]
        if not waiting:
            return
        self._announce(waiting)
        began_s = monotonic()
        for at, benchmark in enumerate(waiting, 1):
            try:
                self._sweep(benchmark)
                said = f"{len(self._settings) - len(self._lacking(benchmark))} of {len(self._settings)} settings"
            except Failed as failed:
                self._failures[benchmark.name] = failed
                said = f"FAILED ({failed.failure}): {shown(first_error(str(failed)), 200)}"
            left = sum(len(self._lacking(one)) for one in waiting[at:])
            if left and self._new_trials:
                said += f"; about {words.duration(left * (monotonic() - began_s) / self._new_trials)} to go"
            self._say(f"[{at}/{len(waiting)}] {benchmark.name}: {said}")

    def _announce(self, waiting: Sequence[Benchmark]) -> None:
        """How long a trial takes depends on the sensor, so one is timed, on the kernel that warmed the GPU up."""
        began_s = monotonic()
        try:
            self._testbed.meter.measure(AS_FOUND)
        except Failed as failed:
            raise Unavailable(f"the warm-up kernel failed: {first_error(str(failed))}.") from failed
        trials, every = sum(len(self._lacking(one)) for one in waiting), len(self._benchmarks) * len(self._settings)
        seconds = trials * (monotonic() - began_s + SWITCH_S) + len(waiting) * SET_UP_S
        self._say(
            f"{trials:,} of {every:,} trials are to be made on {self._testbed.runner.device.name}, in about "
            f"{words.duration(seconds)}. Stop at any time: the same command goes on from there."
        )

    def _sweep(self, benchmark: Benchmark) -> None:
        if settings := self._lacking(benchmark):
            self._testbed.runner.ask("begin", benchmark.name, self._size)
        for setting in settings:
            try:
                self._file.add(benchmark.name, setting, self._testbed.meter.measure(setting))
            except Failed as failed:
                if failed.failure is not Failure.SETTING:
                    raise
                self._missed(setting, failed)
            else:
                self._held.add(setting)
                self._new_trials += 1

    def _missed(self, setting: Setting, failed: Failed) -> None:
        """One that has never held is given up, or it would cost a trial of every benchmark."""
        self._misses[setting] += 1
        name = words.setting(asdict(setting))
        if self._misses[setting] == 1:
            self._note(f"A trial at {name} is left out, since {failed}.")
        if setting not in self._held and self._misses[setting] >= MISSES:
            self._settings.remove(setting)
            self._note(f"{name} has never held, and is given up.")
            if self._settings == [AS_FOUND]:
                raise Unsupported("the GPU ignores every setting. Try other --knobs, which `wattsmith doctor` shows.")

    def summary(self) -> Result:
        rows = [self._row(one) for one in self._benchmarks]
        return {
            "settings": [asdict(setting) for setting in self._settings],
            "trials": sum(row["trials"] for row in rows),
            "new_trials": self._new_trials,
            "results": rows,
        }

    def _row(self, benchmark: Benchmark) -> Result:
        trials, failed = self._file.trials(benchmark.name), self._failures.get(benchmark.name)
        found, least = trials.get(AS_FOUND), None
        if found and len(trials) > 1:
            best = min(trials.values(), key=lambda trial: trial.energy_j)
            least = {
                "setting": asdict(best.setting),
                "saved_pct": 100 * (1 - best.energy_j / found.energy_j),
                "slowdown_pct": 100 * (best.time_s / found.time_s - 1),
            }
        return {
            "workload": benchmark.name,
            "app": benchmark.family,
            "trials": len(trials),
            "failure": failed and failed.failure.value,
            "reason": failed and str(failed),
            "time_s": found and found.time_s,
            "power_w": found and found.power_w,
            "least_energy": least,
        }
