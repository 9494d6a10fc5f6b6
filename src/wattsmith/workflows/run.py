"""`run` and `measure`: wrap a job."""

import os
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import gmtime, monotonic, strftime

from wattsmith.core.errors import WattsmithError
from wattsmith.devices.discover import discover
from wattsmith.job.lines import compile_pattern
from wattsmith.job.process import Job
from wattsmith.job.ranks import beyond_reach
from wattsmith.keeper.client import KeeperClient
from wattsmith.meter.bill import Tariff
from wattsmith.store.result import Result, new_result
from wattsmith.workflows import summary
from wattsmith.workflows.crew import Rules
from wattsmith.workflows.session import Session
from wattsmith.workflows.watcher import Watcher


@dataclass(frozen=True)
class Request:
    command: Sequence[str]
    rules: Rules | None = None  # None only measures
    sudo: bool = False
    progress_regex: str | None = None
    tariff: Tariff = Tariff()


def wrap(request: Request, on_note: Callable[[str], None]) -> tuple[int, Callable[[], Result]]:
    """Run the job to its end. Returns its exit status, or minus the signal that ended it.

    The result comes apart, from a function, so that no fault in summing up can cost the job its status.
    """
    if request.progress_regex is not None:
        compile_pattern(request.progress_regex)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # were it inherited as ignored, every exit status would be lost
    machine = discover()
    keeper = hindrance = None
    if machine.gpus and request.rules:
        try:
            keeper = _keeper(request, request.rules)
        except WattsmithError as error:
            hindrance = f"Only measuring: {error}"
    started = strftime("%Y-%m-%dT%H:%M:%SZ", gmtime())
    session = Session(machine.gpus, machine.cpus, monotonic(), on_note)
    if hindrance or machine.no_gpu:
        session.note(hindrance or f"No GPU is measured: {machine.no_gpu}")
    job = Job(request.command, request.progress_regex, session.note)
    session.owner = job.owns

    def prepare() -> None:
        if keeper and request.rules:
            # Small matrices gain nothing from threads, whose spinning costs CPU. The job has its environment already.
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
            from wattsmith.workflows.steering import Steering

            session.steering = Steering(session.members, keeper, request.rules, job.owns, session.note)

    watcher = Watcher(session, job.listener, prepare)
    status = job.wait()
    watcher.finish(job.drain)
    job.close()

    heard = job.listener.signal if job.listener else None
    if request.progress_regex is not None and heard != "regex":
        session.note("--progress-regex matched nothing in the job's output.")
    return status, lambda: new_result(
        "run" if request.rules else "measure",
        simulated=False,
        command=list(request.command),
        host=os.uname().nodename,
        started=started,
        exit_status=status if status >= 0 else 128 - status,
        signal=heard or "none",
        cpu_note=machine.no_cpu,
        **(summary.governed(session, request.rules.objective) if request.rules else {}),
        **summary.measured(session, request.tariff),
    )


def _keeper(request: Request, rules: Rules) -> KeeperClient:
    if reason := beyond_reach(request.command, os.environ):
        raise WattsmithError(reason)
    if rules.objective.max_slowdown == 0:
        raise WattsmithError("any change could slow the job, and --max-slowdown is 0.")
    return KeeperClient(request.sudo)
