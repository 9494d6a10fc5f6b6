"""`model collect`: sweep the micro-benchmarks on a GPU, or on a cluster's, with the features of their source."""

from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from time import gmtime, strftime

from wattsmith.commands.collect.file import CollectFile
from wattsmith.commands.collect.spread import spread
from wattsmith.commands.collect.worker import CollectHandle, CollectWorker, CollectWorkerInfo
from wattsmith.core import words
from wattsmith.core.errors import BadInput, Unsupported
from wattsmith.core.notes import Notes
from wattsmith.core.outcome import Failure, KernelOutcome
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.core.tuning import failure_text
from wattsmith.kernels.base import Language
from wattsmith.kernels.static.extract import Code
from wattsmith.results.base import header, setting_record
from wattsmith.results.collect import CollectResult, ListedMicroBenchmark, MicroBenchmarksResult
from wattsmith.store.result import masked
from wattsmith.suite.micro.benchmarks import named
from wattsmith.suite.micro.source import source
from wattsmith.sweeping.space import MAX_MISSES, RequestedValues
from wattsmith.trials.gpus import SWITCH_S
from wattsmith.trials.pool.base import Cluster, DeviceFilter, MethodCall, Note, Pool, Task
from wattsmith.trials.pool.choose import pool_of
from wattsmith.trials.progress import Eta
from wattsmith.trials.settings import check_reach
from wattsmith.trials.testbed import DeviceAccess, device_filter

SET_UP_S = 3.0  # to build a benchmark and move its data, roughly


@dataclass(frozen=True)
class CollectRequest:
    sweep: Path
    settings: int  # how many, with the one as found
    benchmarks: Sequence[str] = ()
    backend: Language | None = None
    code: Code = "ptx"
    size: str = "normal"
    access: DeviceAccess = DeviceAccess()
    requested: RequestedValues = field(default_factory=dict)
    cluster: Cluster | None = None


def list_benchmarks(names: Sequence[str]) -> MicroBenchmarksResult:
    rows = [
        ListedMicroBenchmark(
            workload=one.name,
            app=one.family,
            trips=one.trips,
            parts=[{"pattern": pattern, "rounds": rounds} for pattern, rounds in one.rounds.items()],
            source=source([one]),
        )
        for one in named(names)
    ]
    return MicroBenchmarksResult(**header("micro-benchmarks"), benchmarks=rows)


def collect(request: CollectRequest, say: Note) -> CollectResult:
    benchmarks, backend, remote = named(request.benchmarks), request.backend, bool(request.cluster)
    if request.code == "ir" and backend is Language.CUDA:
        raise BadInput("LLVM IR is counted only from OpenCL C. Give --backend opencl, or leave out --code.")
    started, note, finished = strftime("%Y-%m-%dT%H:%M:%SZ", gmtime()), Notes(say), True
    worker = CollectWorker(benchmarks, backend, request.code, request.size, request.access, request.requested, remote)
    wanted = device_filter(request.access, backend) if remote else DeviceFilter()
    with closing(pool_of(worker, request.cluster, wanted, say, note)) as pool, ExitStack() as stack:
        workers: list[CollectHandle] = pool.open()
        # Every GPU can hold the ceilings of the one that reaches the lowest clock.
        info = min((one.info for one in workers), key=lambda one: one.reached.core_mhz or 0)
        benchmarks = [one for one in benchmarks if one.name in info.features]
        file = CollectFile(stack, request.sweep, benchmarks, info, request.code, request.size, remote)
        collector = _Collector(file, spread(info.candidates, file.settings, request.settings), say, note)
        try:
            collector.run(pool, len(workers))
        except KeyboardInterrupt:
            finished = False
    rows = [file.summary(one, collector.failures.get(one.name)) for one in benchmarks]
    result = CollectResult(
        **header("collect"),
        basis="measured",
        host=workers[0].host,
        started=started,
        device=info.device.name,
        driver=info.device.driver,
        backend=info.backend.value,
        code=request.code,
        size=request.size,
        sweep=str(request.sweep),
        finished=finished,
        restored=pool.restored,
        settings=list(map(setting_record, collector.settings)),
        trials=sum(row["trials"] for row in rows),
        new_trials=collector.eta.count,
        results=rows,
        **pool.result_keys(),
        notes=note.said,
    )
    return masked(result)


class _Collector:
    """Gives each micro-benchmark to one worker. If that is lost, another goes on with the settings that are left."""

    def __init__(self, file: CollectFile, settings: list[Setting], say: Note, note: Note) -> None:
        self._file, self.settings, self._say, self._note = file, settings, say, note
        self.failures: dict[str, KernelOutcome] = {}
        self.eta = Eta()
        self._misses: dict[Setting, set[str]] = defaultdict(set)  # the benchmarks in which it did not hold
        self._waiting = deque(name for name in file.rows if self._lacking(name))
        self._running: dict[CollectHandle, str] = {}
        self._count = len(self._waiting)

    def run(self, pool: Pool[CollectWorker, CollectWorkerInfo], workers: int) -> None:
        if not self._waiting:
            return
        timer: list[CollectHandle] = []  # the one worker that times a trial

        def timing(worker: CollectHandle) -> Task[CollectWorker] | None:
            if timer:
                return None
            timer.append(worker)
            announce = partial(self._announce, worker.info.device.name, workers)
            return Task("the warm-up kernel", MethodCall(CollectWorker.time_a_trial), announce, undo=timer.clear)

        pool.run(timing)
        self.eta = Eta()
        pool.run(self._next_task)

    def _announce(self, device: str, workers: int, trial_s: float) -> None:
        trials, every = self._trials_left(), len(self._file.rows) * len(self.settings)
        seconds = (trials * (trial_s + SWITCH_S) + self._count * SET_UP_S) / min(workers, self._count)
        where = f"{workers} cards of {device}" if workers > 1 else device
        self._say(
            f"{trials:,} of {every:,} trials are to be made on {where}, in about {words.duration(seconds)}. "
            "Stop at any time: the same command goes on from there."
        )

    def _lacking(self, name: str) -> list[Setting]:
        """The settings that it is still to be tried at."""
        if name in self.failures:
            return []
        done = self._file.trials(name)
        return [setting for setting in self.settings if setting not in done and name not in self._misses[setting]]

    def _trials_left(self) -> int:
        return sum(len(self._lacking(name)) for name in (*self._waiting, *self._running.values()))

    def _next_task(self, worker: CollectHandle) -> Task[CollectWorker] | None:
        for lost in [other for other in self._running if other.gone]:
            self._waiting.appendleft(self._running.pop(lost))
        check_reach(self.settings, worker.info.reached)
        while not (worker in self._running and self._lacking(self._running[worker])):
            if worker in self._running:
                self._report(self._running.pop(worker))
            if not self._waiting:
                return None
            self._running[worker] = self._waiting.popleft()
        name = self._running[worker]
        setting = AS_FOUND if self._file.rows[name].needs_reference(worker) else self._lacking(name)[0]
        done = partial(self._add, worker, name, setting)
        return Task(
            f"{name}, {words.setting(setting)}",
            MethodCall(CollectWorker.measure, name, setting),
            done,
            give_up=lambda reason: done(KernelOutcome(failure=Failure.CRASH, reason=reason)),
        )

    def _add(self, worker: CollectHandle, name: str, setting: Setting, outcome: KernelOutcome) -> None:
        if outcome.failure is Failure.SETTING and setting != AS_FOUND:
            self._missed(name, setting, outcome.reason)
        elif outcome.failure:
            self.failures[name] = outcome
        elif self._file.add(worker, name, setting, outcome):
            self.eta.add()

    def _missed(self, name: str, setting: Setting, reason: str | None) -> None:
        """A setting that has never held is given up, or it would cost a trial of every benchmark."""
        misses = self._misses[setting]
        misses.add(name)
        if len(misses) == 1:
            self._note(f"A trial at {words.setting(setting)} is left out, since {reason}.")
        if setting in self.settings and setting not in self._file.settings and len(misses) >= MAX_MISSES:
            self.settings.remove(setting)
            self._note(f"{words.setting(setting)} has never held, and is given up.")
            if self.settings == [AS_FOUND]:
                raise Unsupported("the GPU ignores every setting. Try other --knobs, which `wattsmith doctor` shows.")

    def _report(self, name: str) -> None:
        if failed := self.failures.get(name):
            line = failure_text(str(failed.failure), failed.reason)
        else:
            line = f"{len(self._file.trials(name).keys() & self.settings)} of {len(self.settings)} settings"
        if (left := self._trials_left()) and self.eta.count:
            line += f"; about {words.duration(self.eta.left_s(left))} to go"
        self._say(f"[{self._count - len(self._waiting) - len(self._running)}/{self._count}] {name}: {line}")
