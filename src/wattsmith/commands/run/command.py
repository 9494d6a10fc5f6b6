"""`run` and `measure`: wrap a job, or attach to one."""

import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from time import gmtime, monotonic, strftime
from typing import TYPE_CHECKING

from wattsmith.commands.run.estimate import NO_OUTLOOK, Outlook
from wattsmith.control import summary
from wattsmith.control.loop import Watcher
from wattsmith.control.monitor import Session
from wattsmith.core import words
from wattsmith.core.errors import Denied, DeviceLost, WattsmithError
from wattsmith.core.setting import Knob
from wattsmith.devices.base import Gpu
from wattsmith.devices.discover import Machine, discover
from wattsmith.job.attached import Attached, environment
from wattsmith.job.launchers import started_by_srun, starts_elsewhere, starts_local_container
from wattsmith.job.lines import compile_pattern
from wattsmith.job.peer_processes import Kin
from wattsmith.job.process import Job
from wattsmith.job.ranks import MANY_MACHINES, beyond_reach, with_next_step
from wattsmith.job.scheduler import job_names
from wattsmith.job.user import User
from wattsmith.keeper import journal
from wattsmith.keeper.client import KeeperClient
from wattsmith.leases import fit, slow_gpus
from wattsmith.leases.gpu_leases import GpuLeases
from wattsmith.leases.gpu_state import Owner, Rules
from wattsmith.meter.bill import Tariff, bill
from wattsmith.store.result import Result, new_result

if TYPE_CHECKING:  # the job would wait while they load
    from wattsmith.nodes.follower import Following
    from wattsmith.nodes.group import Together
    from wattsmith.nodes.output import Output
    from wattsmith.nodes.rendezvous import Meeting

UNMATCHED = "--progress-regex matched nothing in the job's output."
NO_GPU = "it has no GPU. Give every task one."
NOT_ASKED = "the command is `wattsmith measure`. Use `wattsmith run` on every node."


@dataclass(frozen=True)
class Request:
    command: Sequence[str]
    rules: Rules | None = None  # None only measures
    sudo: bool = False
    progress_regex: str | None = None
    tariff: Tariff = Tariff()
    remembers: bool = True
    metrics_file: str | None = None
    meeting: "Meeting | None" = None  # with the job's other wrappers
    alone: bool = False  # the user says that it has none, whatever a launcher does
    output: "Output | None" = None


def wrap(request: Request, on_note: Callable[[str], None]) -> tuple[int, Callable[[], Result]]:
    """Run the job to its end. Returns its exit status, or minus the signal that ended it.

    The result comes apart, from a function, so that no fault in summing up can cost the job its status.
    """
    if request.progress_regex is not None:
        compile_pattern(request.progress_regex)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # were it inherited as ignored, every exit status would be lost
    run = _Run(request, discover(), os.environ, on_note)
    job = Job(request.command, request.progress_regex, run.session.note, run.kin)
    run.session.owner = lambda pid: run.owns(job, pid)
    watcher = Watcher(run.session, job.listener, run.prepare, run.on_tick, alone=not run.meeting)
    status = job.wait()
    watcher.finish(job.drain)
    job.close()

    heard = job.listener.signal if job.listener else None
    run.partial |= bool(job.listener and job.listener.spans_machines)
    if request.progress_regex is not None and heard != "regex" and not run.meeting:
        run.session.note(UNMATCHED)

    def sum_up() -> Result:
        own = run.sum_up(heard, status if status >= 0 else 128 - status, User.calling())
        return run.checked(run.gather(own, watcher, lambda: job.told_to_end) if run.meeting else own)

    return status, sum_up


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
        run.partial = True
        run.session.note(f"Only measuring: {with_next_step(MANY_MACHINES)}")
    if machine.gpus and not run.session.steering and not any(member.computed for member in run.session.members):
        run.session.note(f"Process {pid} was not seen at work on any visible GPU.")
    return 0, lambda: run.checked(run.sum_up(None, None, User(job.uid), pid))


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
        self._names = job_names(environment or {}, request.command)
        self._together: Together | None = None
        self._metrics = None
        if request.metrics_file is not None:
            from wattsmith.commands.run.metrics import MetricsFile

            self._metrics = MetricsFile(request.metrics_file, request.command, alone=not request.meeting)

        self.meeting = request.meeting
        self.kin = Kin(request.meeting.name) if request.meeting else None
        self.elsewhere = starts_elsewhere(request.command, environment or {})
        beyond = None if request.meeting or request.alone else beyond_reach(request.command, environment or {})
        self.partial = bool(beyond or request.meeting)  # the job is more than this command
        beyond = beyond and with_next_step(beyond)

        self._refusal = NO_GPU if request.rules else NOT_ASKED
        if self.elsewhere:
            hindrance, self._refusal = f"Only measuring: {self.elsewhere}", self.elsewhere
        elif machine.gpus and request.rules:
            try:
                self._keeper = _keeper(request, request.rules, machine.gpus, environment, beyond)
                self._refusal = "--setting holds a fixed setting, which no budget allows for."
            except WattsmithError as error:
                hindrance, self._refusal = f"Only measuring: {error}", str(error)
                self._denied = isinstance(error, Denied)
        self._started = strftime("%Y-%m-%dT%H:%M:%SZ", gmtime())
        is_kin = self.kin.has if self.kin else lambda _: False
        self.session = Session(machine.gpus, machine.cpus, monotonic(), on_note, proof, is_kin, monotonic)
        self._check_as_found()
        if environment is not None and not self.partial:
            self.session.outlook = Outlook(self.session.members)
        for note in filter(None, (machine.gpu_note, hindrance)):
            self.session.note(note)

    def _check_as_found(self) -> None:
        """A killed run's settings are not the ones found, so they are put back before a --setting is judged by them."""
        session, rules = self.session, self._request.rules
        changed = journal.journalled()
        left = [member for member in session.members if member.id in changed]
        if not self._keeper:
            for member in left:
                if not member.barred:
                    session.note(f"{member.label} {slow_gpus.LEFT_CHANGED.finding}. {slow_gpus.LEFT_CHANGED.remedy}")
        elif left and rules and rules.setting:
            with suppress(WattsmithError):  # steering meets it again, and says so
                GpuLeases(session.members, self._keeper, rules.knobs, session.note).recover()
        if rules and rules.setting:
            steerable = [member.gpu for member in session.members if not member.gpu.identity.only_measured]
            fit.check_range(rules.setting, steerable)

    def prepare(self, watcher: Watcher) -> None:
        """The slow imports, which wait until the job is under way."""
        if self.meeting is None:
            self._steer()
            return
        from wattsmith.nodes.group import Together

        rules = self._request.rules
        self._together = Together(self.meeting, self.session, self._request.output, watcher.on_mail)
        following = None
        try:
            following = self._steer()
        finally:  # a node that cannot steer must still tell the others so
            refusal = None if following else self._refusal
            watcher.node = self._together.join(rules.objective if rules else None, refusal, following)

    def _steer(self) -> "Following | None":
        request, session, keeper = self._request, self.session, self._keeper
        if not (keeper and request.rules):
            return None
        # Small matrices gain nothing from threads, whose spinning costs CPU. The job has its environment already.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        from wattsmith.control.controller import Steering
        from wattsmith.control.fixed_policy import Holding
        from wattsmith.nodes.follower import Following
        from wattsmith.store.profile_cache import Memory

        parts = (session.members, keeper, request.rules, session.owner, session.note)
        if request.rules.setting:
            session.steering = Holding(*parts)
            return None
        command = [*self.meeting.work, f"on {self.meeting.size} nodes"] if self.meeting else request.command
        models = [member.gpu.identity.name for member in session.members]
        memory = Memory(command, models) if request.remembers else None
        following = Following(*parts, memory) if self.meeting else None
        session.steering = following or Steering(*parts, memory)
        return following

    def owns(self, job: Job, pid: int) -> bool | None:
        """What a launcher has started does not descend from the job, and yet is no stranger."""
        owned = job.owns(pid)
        if not (owned or self.elsewhere) and job.listener:
            self.elsewhere = started_by_srun(pid, job.listener.folder)
        return None if self.elsewhere else owned

    def on_tick(self) -> None:
        if self.elsewhere:
            self.session.note(f"Only measuring: {self.elsewhere}")
            if self.session.steering:
                self.session.steering.stop(self.elsewhere)
        if self._metrics:
            self._metrics.update(self.session)

    def sum_up(self, heard: str | None, exit_status: int | None, user: User, pid: int | None = None) -> Result:
        request, session, rules = self._request, self.session, self._request.rules
        if session.steering:
            session.steering.remember()
        governed = summary.governed(session, rules.objective, rules.setting) if rules else {}
        if self.meeting and governed.get("steered"):  # the account is the whole job's, and only the leader has it
            governed |= summary.UNKNOWN
        result = new_result(
            "run" if rules else "measure",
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
            scope="node" if self.partial else "job",
            partial=self.partial,
            nodes=None,
            nodes_expected=request.meeting and request.meeting.size,
            merged_on=None,
            **governed,
            **self._predicted(),
            **summary.measured(session, request.tariff),
        )
        if self._metrics:
            self._metrics.finish(result)
        return result

    def gather(self, own: Result, watcher: Watcher, hurried: Callable[[], bool]) -> Result:
        """The job's result on the leader, and this node's elsewhere."""
        request = self._request
        if self._together is None:  # the job was over at once
            self._keeper, self._refusal = None, "the command has ended."
            self.prepare(watcher)
        assert self._together is not None
        result = self._together.part(own, watcher.progress(), request.rules, request.tariff, hurried)
        # Often only one rank prints, so a node cannot judge by its own output.
        if request.progress_regex is not None and result["scope"] == "job" and result["signal"] != "regex":
            self.session.note(UNMATCHED)
            result["notes"].append(UNMATCHED)
        return result

    def checked(self, result: Result) -> Result:
        """Without totals if the work was started elsewhere: nothing shows that it ran on these devices alone."""
        if not self.elsewhere or starts_local_container(self._request.command):
            return result
        if result["energy_j"] is not None:
            note = f"The job's energy is unknown. The GPUs in sight used {words.joules(result['energy_j'])} meanwhile."
            self.session.note(note)
            result = result | {"notes": list(dict.fromkeys([*result["notes"], note]))}
        unknown = bill([], result["duration_s"], result["steps"], self._request.tariff)
        return result | unknown | {"devices": result["devices"]}

    def _predicted(self) -> Result:
        """Only for a user who did not try to steer, or had not the rights."""
        session, steering = self.session, self.session.steering
        denied = self._denied or bool(steering and steering.denied and not steering.switches)
        if session.outlook and not self.elsewhere and (denied or not self._request.rules):
            with suppress(DeviceLost):
                energies_j = [measurement.energy_j for _, measurement in session.measurements()]
                return session.outlook.predict(energies_j, has_steps=bool(session.steps))
        return NO_OUTLOOK


def _keeper(
    request: Request, rules: Rules, gpus: Sequence[Gpu], environment: Mapping[str, str] | None, beyond: str | None
) -> KeeperClient:
    if all(gpu.identity.only_measured for gpu in gpus):
        raise WattsmithError(f"{gpus[0].identity.label} {gpus[0].identity.only_measured}.")
    if environment is None:
        raise WattsmithError("the job is another user's, who has agreed to no slowdown.")
    if beyond:
        raise WattsmithError(beyond)
    if rules.objective.max_slowdown == 0:
        raise WattsmithError("any change could slow the job, and --max-slowdown is 0.")
    return KeeperClient(request.sudo)
