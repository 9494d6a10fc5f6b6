"""`bench`: verify the suite's programs on a device, and measure them."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from difflib import get_close_matches
from functools import partial
from itertools import product
from operator import methodcaller
from pathlib import Path
from time import gmtime, strftime

from wattsmith.commands.bench import rows as bench_rows
from wattsmith.commands.bench.sweep import Study
from wattsmith.commands.bench.worker import BenchStation, Measured, Opened, usual_backend
from wattsmith.core import words
from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.outcome import Failed, Failure
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.core.text import shown, source_name
from wattsmith.core.tuning import first_error, value_text
from wattsmith.job.user import User
from wattsmith.kernels.base import Language
from wattsmith.store.files import replacing
from wattsmith.store.outputs import refuse_planted
from wattsmith.store.result import Result, new_result
from wattsmith.suite import catalog
from wattsmith.sweeping.space import Wishes
from wattsmith.trials.pool.base import Card, Cluster, Errand, Pool, Wanted
from wattsmith.trials.pool.choose import pool_of
from wattsmith.trials.testbed import Access, wanted_by

TIMEOUT_S = 600.0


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
    cluster: Cluster | None = None


def bench(request: Request, say: Callable[[str], None]) -> Result:
    return _Bench(request, say).run()


def write_sources(programs: Sequence[str], folder: Path) -> Result:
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
    return new_result("sources", files=list(map(str, texts)))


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
    """A card has a program to itself, so that all its rows are against that card's own default."""

    name: str
    steps: deque[tuple[int | None, Setting]]  # the threads and the setting of each row to come


class _Bench:
    def __init__(self, request: Request, say: Callable[[str], None]) -> None:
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
        self._running: dict[Card[Opened], _Program] = {}
        self._rows: dict[str, list[Result]] = {name: [] for name in self._names}
        self._surveys: dict[Card[Opened], Result] = {}
        self._study: Study | None = None

    def run(self) -> Result:
        request, started, finished = self._request, strftime("%Y-%m-%dT%H:%M:%SZ", gmtime()), True
        with closing(self._pool()) as pool, ExitStack() as stack:
            cards = pool.open()
            # Every card can hold the ceilings of the one that reaches least.
            opened = min((card.facts for card in cards), key=lambda one: (one.gpu and one.gpu.reached.core_mhz) or 0)
            device = opened.device
            if request.sweep:
                self._study = Study(request.sweep, opened, request.seed, bool(request.cluster), self._note)
                stack.callback(self._study.close)
            if max(request.threads, default=0) > device.units:
                self._note(f"Only {device.units} processors are ours, so more threads than that share them.")
            where = f"{len(cards)} of " * (len(cards) > 1) + device.name
            self._say(f"Running {len(self._names)} of the programs at size {opened.size}, on {where}.")
            try:
                pool.run(self._take)
            except KeyboardInterrupt:
                finished = False
        rows = [row for own in self._rows.values() for row in own]
        unsettled = list(dict.fromkeys(row["program"] for row in rows if row["settled"] is False))
        if unsettled and opened.size != "small":
            self._note(
                f"Not settled to 1%: {', '.join(unsettled)}. A larger --seconds, or an idle machine, would help."
            )
        first, survey = next(iter(self._surveys.items()), (cards[0], bench_rows.of_device(None, None)))
        return new_result(
            "bench",
            basis="measured",
            host=first.host,
            started=started,
            device=device.name,
            driver=device.driver,
            backend=opened.backend.value,
            size=opened.size,
            seed=request.seed,
            sensor=opened.sensor,
            **survey,
            sweep=str(request.sweep) if request.sweep else None,
            finished=finished,
            restored=pool.restored,
            results=rows,
            **pool.summary(),
            notes=self._note.said,
        )

    def _pool(self) -> Pool[Opened]:
        request, cluster = self._request, self._request.cluster
        wishes = request.wishes if request.sweep else None
        station = BenchStation(
            self._backend, request.size, request.seed, request.seconds, request.access, wishes, bool(cluster)
        )
        wanted = wanted_by(request.access, self._backend) if cluster else Wanted()
        return pool_of(station, cluster, wanted, self._say, self._note)

    def _take(self, card: Card[Opened]) -> Errand | None:
        for other, program in list(self._running.items()):
            if other.gone and self._running.pop(other).steps:
                self._waiting.appendleft(program.name)
        if card not in self._surveys and self._waiting:
            if self._study:
                self._study.check(card)
            return Errand("the survey", methodcaller("survey"), partial(self._surveys.__setitem__, card))
        while not (card in self._running and self._running[card].steps):
            if not self._waiting:
                return None
            self._running[card] = self._begin(self._waiting.popleft(), card.facts)
        program = self._running[card]
        step, done = (program.name, *program.steps[0]), partial(self._add, card, program)

        def give_up(reason: str) -> None:
            done(Measured(bench_rows.failed(*step, None, Failed(Failure.CRASH, reason)), ends_program=True))

        name = f"{program.name}, {words.setting(asdict(step[2]))}"
        return Errand(name, methodcaller("measure", *step), done, give_up=give_up)

    def _begin(self, name: str, opened: Opened) -> _Program:
        self._rows[name] = []  # a lost card's are no match for this one's
        units = opened.device.units if opened.backend is Language.OPENMP else None
        counts: Sequence[int | None] = self._request.threads or (units,)
        return _Program(name, deque(product(counts, self._study.begin(name) if self._study else [AS_FOUND])))

    def _add(self, card: Card[Opened], program: _Program, measured: Measured) -> None:
        _, setting = program.steps.popleft()
        if measured.ends_program:
            program.steps.clear()
        if self._study and measured.rounds:
            self._study.add(card, program.name, setting, measured.rounds)
        self._rows[program.name].append(self._said(measured.row | ({"card": card.id} if card.worker else {})))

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
