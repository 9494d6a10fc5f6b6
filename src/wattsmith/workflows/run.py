"""`run` and `measure`: wrap a job, or attach to one."""

import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from time import gmtime, monotonic, strftime

from wattsmith.core.errors import Denied, DeviceLost, WattsmithError
from wattsmith.core.setting import Knob
from wattsmith.devices.base import Gpu
from wattsmith.devices.discover import Machine, discover
from wattsmith.job.attached import Attached, environment
from wattsmith.job.lines import compile_pattern
from wattsmith.job.process import Job
from wattsmith.job.ranks import MANY_MACHINES, beyond_reach
from wattsmith.job.scheduler import job_names
from wattsmith.job.user import User
from wattsmith.keeper.client import KeeperClient
from wattsmith.meter.bill import Tariff
from wattsmith.store.result import Result, new_result
from wattsmith.workflows import fixed, summary
from wattsmith.workflows.crew import Owner, Rules
from wattsmith.workflows.outlook import NO_OUTLOOK, Outlook
from wattsmith.workflows.session import Session
from wattsmith.workflows.watcher import Watcher


@dataclass(frozen=True)
class Request:
    command: Sequence[str]
    rules: Rules | None = None  # None only measures
    sudo: bool = False
    progress_regex: str | None = None
    tariff: Tariff = Tariff()
    remembers: bool = True
    metrics_file: str | None = None


def wrap(request: Request, on_note: Callable[[str], None]) -> tuple[int, Callable[[], Result]]:
    """Run the job to its end. Returns its exit status, or minus the signal that ended it.

    The result comes apart, from a function, so that no fault in summing up can cost the job its status.
    """
    if request.progress_regex is not None:
        compile_pattern(request.progress_regex)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # were it inherited as ignored, every exit status would be lost
    run = _Run(request, discover(), os.environ, on_note)
    job = Job(request.command, request.progress_regex, run.session.note)
    run.session.owner = job.owns
    watcher = Watcher(run.session, job.listener, run.prepare, run.on_tick)
    status = job.wait()
    watcher.finish(job.drain)
    job.close()

    heard = job.listener.signal if job.listener else None
    if request.progress_regex is not None and heard != "regex":
        run.session.note("--progress-regex matched nothing in the job's output.")
    return status, lambda: run.sum_up(heard, status if status >= 0 else 128 - status, User.calling())


def attach(pid: int, request: Request, on_note: Callable[[str], None]) -> tuple[int, Callable[[], Result]]:
    """Govern a running job until it ends or we are told to stop. Its exit status cannot be known."""
    job, machine = Attached(pid), discover()
    # Signs of somebody's clock lock are clearest before a job starts. A power limit can always be read back.
    rules = request.rules and replace(request.rules, knobs=request.rules.knobs or frozenset({Knob.POWER}))
    machine = replace(machine, gpus=[gpu for gpu in machine.gpus if _works_on(job, gpu)] or machine.gpus)
    run = _Run(replace(request, command=job.command, rules=rules), machine, environment(pid), on_note, job.owns)
    watcher = Watcher(run.session, None, run.prepare, run.on_tick)
    job.wait()
    watcher.finish(lambda: None)
    if job.spans_machines:
        run.session.note(f"Only measuring: {MANY_MACHINES}")
    if machine.gpus and not run.session.notes and not (run.session.steering and run.session.steering.seconds_at):
        run.session.note(f"Process {pid} was not seen at work on any visible GPU.")
    return 0, lambda: run.sum_up(None, None, User(job.uid), pid)


def _works_on(job: Attached, gpu: Gpu) -> bool:
    with suppress(DeviceLost):
        return any(job.owns(pid) for pid in gpu.status().pids)
    return False


class _Run:
    """What wrapping and attaching share. `environment` is the job's, and `proof` is given for a job under way."""

    def __init__(
        self,
        request: Request,
        machine: Machine,
        environment: Mapping[str, str] | None,
        on_note: Callable[[str], None],
        proof: Owner | None = None,
    ) -> None:
        self._request, self._no_cpu = request, machine.no_cpu
        self._keeper = hindrance = None
        self._denied = False
        self._names = job_names(environment or {})
        self._metrics = None
        if request.metrics_file is not None:
            from wattsmith.workflows.metrics import MetricsFile

            self._metrics = MetricsFile(request.metrics_file, request.command)
        if request.rules and request.rules.setting:
            fixed.check_range(request.rules.setting, [gpu for gpu in machine.gpus if not gpu.identity.only_measured])
        if machine.gpus and request.rules:
            try:
                self._keeper = _keeper(request, request.rules, machine.gpus, environment)
            except WattsmithError as error:
                hindrance = f"Only measuring: {error}"
                self._denied = isinstance(error, Denied)
        self._started = strftime("%Y-%m-%dT%H:%M:%SZ", gmtime())
        self.session = Session(machine.gpus, machine.cpus, monotonic(), on_note, proof)
        if environment is not None and not beyond_reach(request.command, environment):
            self.session.outlook = Outlook(self.session.members)
        for note in filter(None, (machine.gpu_note, hindrance)):
            self.session.note(note)

    def prepare(self) -> None:
        """The slow imports, which wait until the job is under way."""
        request, session = self._request, self.session
        if self._keeper and request.rules:
            # Small matrices gain nothing from threads, whose spinning costs CPU. The job has its environment already.
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
            from wattsmith.store.memory import Memory
            from wattsmith.workflows.holding import Holding
            from wattsmith.workflows.steering import Steering

            if request.rules.setting:
                session.steering = Holding(session.members, self._keeper, request.rules, session.owner, session.note)
                return
            models = [member.gpu.identity.name for member in session.members]
            memory = Memory(request.command, models) if request.remembers else None
            session.steering = Steering(
                session.members, self._keeper, request.rules, session.owner, session.note, memory
            )

    def on_tick(self) -> None:
        if self._metrics:
            self._metrics.update(self.session)

    def sum_up(self, heard: str | None, exit_status: int | None, user: User, pid: int | None = None) -> Result:
        request, session = self._request, self.session
        if session.steering:
            session.steering.remember()
        result = new_result(
            "run" if request.rules else "measure",
            simulated=False,
            command=list(request.command),
            pid=pid,
            host=os.uname().nodename,
            user=user.name,
            job=self._names[0],
            job_id=self._names[1],
            started=self._started,
            exit_status=exit_status,
            signal=summary.signal(session, heard),
            cpu_note=self._no_cpu,
            **(summary.governed(session, request.rules.objective, request.rules.setting) if request.rules else {}),
            **self._predicted(),
            **summary.measured(session, request.tariff),
        )
        if self._metrics:
            self._metrics.finish(result)
        return result

    def _predicted(self) -> Result:
        """Only for a user who did not try to steer, or had not the rights."""
        session, steering = self.session, self.session.steering
        denied = self._denied or bool(steering and steering.denied and not steering.switches)
        if session.outlook and (denied or not self._request.rules):
            with suppress(DeviceLost):
                energies_j = [measurement.energy_j for _, measurement in session.measurements()]
                return session.outlook.predict(energies_j, has_steps=bool(session.steps))
        return NO_OUTLOOK


def _keeper(request: Request, rules: Rules, gpus: Sequence[Gpu], environment: Mapping[str, str] | None) -> KeeperClient:
    if all(gpu.identity.only_measured for gpu in gpus):
        raise WattsmithError(f"{gpus[0].identity.label} {gpus[0].identity.only_measured}.")
    if environment is None:
        raise WattsmithError("the job is another user's, who has agreed to no slowdown.")
    if reason := beyond_reach(request.command, environment):
        raise WattsmithError(reason)
    if rules.objective.max_slowdown == 0:
        raise WattsmithError("any change could slow the job, and --max-slowdown is 0.")
    return KeeperClient(request.sudo)
