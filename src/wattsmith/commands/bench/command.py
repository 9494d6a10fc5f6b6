"""`bench`: verify the suite's programs on a device, and measure them."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from itertools import product
from pathlib import Path
from time import gmtime, strftime

from wattsmith.commands.bench.rows import bench_row, device_peaks
from wattsmith.commands.bench.sweep import BenchSweep
from wattsmith.commands.bench.worker import BenchHandle, BenchWorker, BenchWorkerInfo, ProgramRun, usual_backend
from wattsmith.core import words
from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.outcome import Failed, Failure
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.core.text import shown, source_name
from wattsmith.core.tuning import failure_text, value_text
from wattsmith.job.user import User
from wattsmith.kernels.base import Language
from wattsmith.results.base import header
from wattsmith.results.bench import BenchResult, BenchRow, DevicePeaks, ProgramsResult, SourcesResult
from wattsmith.store.files import replacing
from wattsmith.store.outputs import refuse_planted
from wattsmith.store.result import masked
from wattsmith.suite import catalog
from wattsmith.sweeping.space import RequestedValues
from wattsmith.trials.pool.base import Cluster, DeviceFilter, MethodCall, Pool, Task
from wattsmith.trials.pool.choose import pool_of
from wattsmith.trials.testbed import DeviceAccess, device_filter

TIMEOUT_S = 600.0


@dataclass(frozen=True)
class BenchRequest:
    programs: Sequence[str] = ()
    backend: Language | None = None
    size: str | None = None
    seed: int = 0
    seconds: float | None = None  # that a measurement may take to settle
    access: DeviceAccess = DeviceAccess(timeout_s=TIMEOUT_S)
    threads: Sequence[int] = ()
    sweep: Path | None = None
    requested: RequestedValues = field(default_factory=dict)
    cluster: Cluster | None = None


def bench(request: BenchRequest, say: Callable[[str], None]) -> BenchResult:
    return _Bench(request, say).run()


def list_programs() -> ProgramsResult:
    programs = {name: catalog.load(name) for name in catalog.names()}
    return ProgramsResult(
        **header("programs"),
        programs=[
            {"program": name, "summary": one.SUMMARY, "sizes": {size: dict(each) for size, each in one.SIZES.items()}}
            for name, one in programs.items()
        ],
    )


def write_sources(programs: Sequence[str], folder: Path) -> SourcesResult:
    """One text serves both languages, so a program's two files are alike."""
    texts = {
        folder / f"{name}.{suffix}": catalog.kernel_source(name)
        for name in _programs(programs)
        for suffix in ("cl", "cu")
    }
    try:
        refuse_planted(folder, "Give --sources another folder.")
        if edited := [path for path, text in texts.items() if path.exists() and path.read_bytes() != text.encode()]:
            raise BadInput(f"{source_name(str(edited[0]))} holds something else, which would be lost. Move it first.")
        for missing in reversed([part for part in (folder, *folder.parents) if not part.exists()]):
            missing.mkdir(exist_ok=True)
            User.calling().give(missing)
        for path, text in texts.items():
            if not path.exists():
                with replacing(path, User.calling().give) as file:
                    file.write(text.encode())
    except OSError as error:
        raise BadInput(f"{source_name(str(folder))} cannot be written to ({error.strerror}). Give another.") from error
    return SourcesResult(**header("sources"), files=list(map(str, texts)))


def _programs(asked: Sequence[str]) -> list[str]:
    known, names = catalog.names(), [name.strip().lower().replace("_", "-") for name in asked]
    for name in names:
        if name not in known:
            near = get_close_matches(name, known, 1)
            hint = f"Is it {near[0]}?" if near else f"The programs are {', '.join(known)}."
            raise BadInput(f"there is no program {shown(name)}. {hint}")
    return list(dict.fromkeys(names)) or known


@dataclass(frozen=True)
class _Program:
    """One worker runs all of a program, so that its rows compare with that GPU's own default."""

    name: str
    steps: deque[tuple[int | None, Setting]]  # the threads and the setting of each row to come


class _Bench:
    def __init__(self, request: BenchRequest, say: Callable[[str], None]) -> None:
        self._request, self._say = request, say
        self._names = _programs(request.programs)
        self._backend = request.backend or (Language.OPENMP if request.threads else None)
        if not (self._backend or request.cluster):
            self._backend = usual_backend()
        if self._backend is Language.OPENMP and request.access.device:
            raise BadInput(
                "OpenMP runs on this machine's CPU, so --device cannot apply. Give --backend opencl or cuda."
            )
        if self._backend is not Language.OPENMP and request.threads:
            raise BadInput("--threads is for --backend openmp. Leave one out.")
        self._note = Notes(say)
        self._waiting = deque(self._names)
        self._running: dict[BenchHandle, _Program] = {}
        self._rows: dict[str, list[BenchRow]] = {name: [] for name in self._names}
        self._peaks: dict[BenchHandle, DevicePeaks] = {}
        self._sweep: BenchSweep | None = None

    def run(self) -> BenchResult:
        request, started, finished = self._request, strftime("%Y-%m-%dT%H:%M:%SZ", gmtime()), True
        with closing(self._pool()) as pool, ExitStack() as stack:
            workers = pool.open()
            # Every GPU can hold the ceilings of the one that reaches the lowest clock.
            info = min((worker.info for worker in workers), key=lambda one: (one.gpu and one.gpu.reached.core_mhz) or 0)
            device = info.device
            if request.sweep:
                self._sweep = BenchSweep(request.sweep, info, request.seed, bool(request.cluster), self._note)
                stack.callback(self._sweep.close)
            if max(request.threads, default=0) > device.units:
                self._note(f"Only {device.units} processors are ours, so more threads than that share them.")
            where = f"{len(workers)} of {device.name}" if len(workers) > 1 else device.name
            self._say(f"Running {len(self._names)} of the programs at size {info.size}, on {where}.")
            try:
                pool.run(self._next_task)
            except KeyboardInterrupt:
                finished = False
        rows = [row for own in self._rows.values() for row in own]
        unsettled = list(dict.fromkeys(row["program"] for row in rows if row["settled"] is False))
        if unsettled and info.size != "small":
            self._note(
                f"Not settled to 1%: {', '.join(unsettled)}. A larger --seconds, or an idle machine, would help."
            )
        first, peaks = next(iter(self._peaks.items()), (workers[0], device_peaks(None, None)))
        result = BenchResult(
            **header("bench"),
            basis="measured",
            host=first.host,
            started=started,
            device=device.name,
            driver=device.driver,
            backend=info.backend.value,
            size=info.size,
            seed=request.seed,
            sensor=info.sensor,
            **peaks,
            sweep=str(request.sweep) if request.sweep else None,
            finished=finished,
            restored=pool.restored,
            results=rows,
            **pool.result_keys(),
            notes=self._note.said,
        )
        return masked(result)

    def _pool(self) -> Pool[BenchWorker, BenchWorkerInfo]:
        request, cluster = self._request, self._request.cluster
        requested = request.requested if request.sweep else None
        worker = BenchWorker(
            self._backend, request.size, request.seed, request.seconds, request.access, requested, bool(cluster)
        )
        wanted = device_filter(request.access, self._backend) if cluster else DeviceFilter()
        return pool_of(worker, cluster, wanted, self._say, self._note)

    def _next_task(self, worker: BenchHandle) -> Task[BenchWorker] | None:
        for other, program in list(self._running.items()):
            if other.gone and self._running.pop(other).steps:
                self._waiting.appendleft(program.name)
        if worker not in self._peaks and self._waiting:
            if self._sweep:
                self._sweep.check(worker)
            return Task("the survey", MethodCall(BenchWorker.measure_device), partial(self._peaks.__setitem__, worker))
        while not (worker in self._running and self._running[worker].steps):
            if not self._waiting:
                return None
            self._running[worker] = self._begin(self._waiting.popleft(), worker.info)
        program = self._running[worker]
        step, done = (program.name, *program.steps[0]), partial(self._add, worker, program)

        def give_up(reason: str) -> None:
            done(ProgramRun(bench_row(*step, Failed(Failure.CRASH, reason)), ends_program=True))

        name = f"{program.name}, {words.setting(step[2])}"
        return Task(name, MethodCall(BenchWorker.measure, *step), done, give_up=give_up)

    def _begin(self, name: str, info: BenchWorkerInfo) -> _Program:
        self._rows[name] = []  # a lost worker's rows do not compare with this one's
        units = info.device.units if info.backend is Language.OPENMP else None
        counts: Sequence[int | None] = self._request.threads or (units,)
        return _Program(name, deque(product(counts, self._sweep.begin(name) if self._sweep else [AS_FOUND])))

    def _add(self, worker: BenchHandle, program: _Program, run: ProgramRun) -> None:
        _, setting = program.steps.popleft()
        if run.ends_program:
            program.steps.clear()
        if self._sweep and run.rounds:
            self._sweep.add(worker, program.name, setting, run.rounds)
        if worker.address:
            run.row["card"] = worker.id
        self._rows[program.name].append(run.row)
        self._report(run.row)

    def _report(self, row: BenchRow) -> None:
        what = [row["program"]]
        if self._request.threads:
            what.append(f"{row['threads']} thread{'' if row['threads'] == 1 else 's'}")
        if any(row["setting"].values()):
            what.append(words.setting(row["setting"]))
        if row["failure"]:
            figures = [failure_text(row["failure"], row["reason"])]
        else:
            figures = [value_text(1000 * (row["time_s"] or 0), "ms")]
        if row["energy_j"]:
            figures.append(value_text(row["energy_j"], "J"))
        place = f"[{self._names.index(row['program']) + 1}/{len(self._names)}]"
        self._say(f"{place} {', '.join(what)}: {', '.join(figures)}")
