"""One job under `run` or `measure`: choose the parts that watch or steer it, and sum up what they saw."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import gmtime, monotonic, strftime
from typing import TYPE_CHECKING

from wattsmith.commands.run.estimate import NO_ESTIMATE, SavingEstimate
from wattsmith.commands.run.request import RunRequest
from wattsmith.control import summary
from wattsmith.control.controller import Controller
from wattsmith.control.fixed_policy import FixedPolicy
from wattsmith.control.loop import ControlLoop, Ticker, fault_note
from wattsmith.control.measurer import Measurer
from wattsmith.control.monitor import Monitor
from wattsmith.control.options import ControlOptions
from wattsmith.control.sources import NoProgress, ProgressSource
from wattsmith.core import words
from wattsmith.core.errors import Denied, DeviceLost, WattsmithError
from wattsmith.core.notes import Notes
from wattsmith.devices.base import Gpu
from wattsmith.devices.discover import Machine
from wattsmith.job.launchers import started_by_srun, starts_elsewhere, starts_local_container
from wattsmith.job.peer_processes import PeerProcesses
from wattsmith.job.process import Job
from wattsmith.job.ranks import MANY_MACHINES, REMEDY, beyond_reach, with_next_step
from wattsmith.job.scheduler import job_names
from wattsmith.job.user import User
from wattsmith.keeper import journal
from wattsmith.keeper.client import KeeperClient
from wattsmith.leases import fit, slow_gpus
from wattsmith.leases.gpu_leases import GpuLeases
from wattsmith.leases.gpu_state import Owner
from wattsmith.meter.bill import bill
from wattsmith.store.result import Result, new_result

if TYPE_CHECKING:  # the job would wait while they load
    from wattsmith.control.governor_policy import GovernorPolicy
    from wattsmith.nodes.follower import Follower
    from wattsmith.nodes.group import NodeGroup

NO_GPU = "it has no GPU. Give every task one."
NOT_ASKED = "the command is `wattsmith measure`. Use `wattsmith run` on every node."


class Session:
    """`environment` is the job's, and `proof` knows the processes of a job under way."""

    def __init__(
        self,
        request: RunRequest,
        machine: Machine,
        environment: Mapping[str, str] | None,
        note: Notes,
        proof: Owner | None = None,
    ) -> None:
        self._request, self._no_cpu, self._note = request, machine.no_cpu, note
        self._keeper = hindrance = None
        self._denied = False
        self._names = job_names(environment or {}, request.command)
        self.controller: Controller | None = None  # once it has been built, beside the running job
        self._job: Job | None = None
        self._group: NodeGroup | None = None
        self._governor: GovernorPolicy | None = None
        self._metrics = None
        if request.metrics_file is not None:
            from wattsmith.commands.run.metrics import MetricsFile

            self._metrics = MetricsFile(request.metrics_file, request.command, alone=not request.rendezvous)

        self.rendezvous = request.rendezvous
        self.peers = PeerProcesses(request.rendezvous.name) if request.rendezvous else None
        self.elsewhere = starts_elsewhere(request.command, environment or {})
        beyond = None if request.rendezvous or request.alone else beyond_reach(request.command, environment or {})
        self.partial = bool(beyond or request.rendezvous)  # the job is more than this command
        beyond = beyond and with_next_step(beyond)

        self._refusal = NO_GPU if request.control else NOT_ASKED
        if self.elsewhere:
            hindrance, self._refusal = f"Only measuring: {self.elsewhere}", self.elsewhere
        elif machine.gpus and request.control:
            try:
                self._keeper = _keeper(request, request.control, machine.gpus, environment, beyond)
                self._refusal = "--setting holds a fixed setting, which no budget allows for."
            except WattsmithError as error:
                hindrance, self._refusal = f"Only measuring: {error}", str(error)
                self._denied = isinstance(error, Denied)
        self._started = strftime("%Y-%m-%dT%H:%M:%SZ", gmtime())
        is_peer = self.peers.has if self.peers else lambda _: False
        owner = proof or self._owns
        self.monitor = Monitor(machine.gpus, machine.cpus, monotonic(), note, owner, bool(proof), is_peer, monotonic)
        self._check_as_found()
        self._estimate = SavingEstimate(self.monitor) if environment is not None and not self.partial else None
        for text in filter(None, (machine.gpu_note, hindrance)):
            note(text)

    def _check_as_found(self) -> None:
        """A killed run's settings are not the ones found, so they are put back before a --setting is judged by them."""
        monitor, control = self.monitor, self._request.control
        changed = journal.journalled()
        left = [gpu for gpu in monitor.gpus if gpu.id in changed]
        if not self._keeper:
            for gpu in left:
                if not gpu.barred:
                    monitor.note(f"{gpu.label} {slow_gpus.LEFT_CHANGED.finding}. {slow_gpus.LEFT_CHANGED.remedy}")
        elif left and control and control.setting:
            with suppress(WattsmithError):  # the controller meets it again, and says so
                GpuLeases(monitor.gpus, self._keeper, control.knobs, monitor.note).recover()
        if control and control.setting:
            steerable = [gpu.device for gpu in monitor.gpus if not gpu.device.identity.only_measured]
            fit.check_range(control.setting, steerable)

    def start_job(self) -> Job:
        self._job = Job(self._request.command, self._request.progress_regex, self._note, self.peers)
        return self._job

    def _owns(self, pid: int) -> bool | None:
        """What a launcher has started does not descend from the job, and yet is no stranger."""
        job = self._job
        owned = job.owns(pid) if job else None
        if not (owned or self.elsewhere) and job and job.listener:
            self.elsewhere = started_by_srun(pid, job.listener.folder)
        return None if self.elsewhere else owned

    def loop(self, source: ProgressSource) -> ControlLoop:
        return ControlLoop(Measurer(self.monitor, source), partial(self._build, source), self._note, self._after_tick)

    def _build(self, source: ProgressSource, wake: Callable[[], None]) -> Ticker:
        """The slow imports, which wait until the job is under way."""
        request, follower = self._request, None
        if self._keeper and request.control:
            # Small matrices gain nothing from threads, whose spinning costs CPU. The job has its environment already.
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
            try:
                follower = self._build_controller(self._keeper, request.control, source)
            except Exception as error:  # a node that cannot steer must still tell the others so
                self._note(fault_note(error))
        local = self.controller or Measurer(self.monitor, source)
        if not self.rendezvous:
            return local
        from wattsmith.nodes.group import NodeGroup

        refusal = None if follower else self._refusal
        self._group = NodeGroup(self.rendezvous, local, follower, request.control, refusal, request.output, wake)
        return self._group.node

    def _build_controller(
        self, keeper: KeeperClient, control: ControlOptions, source: ProgressSource
    ) -> "Follower | None":
        leases = GpuLeases(self.monitor.gpus, keeper, control.knobs, self._note)
        if self.rendezvous and not control.setting:
            from wattsmith.nodes.follower import Follower

            follower = Follower(self.monitor, leases, source, partial(self._governor_policy, control))
            self.controller = follower.controller
            return follower
        policy = FixedPolicy(control.setting, self._note) if control.setting else self._governor_policy(control)
        self.controller = Controller(self.monitor, leases, policy, source)
        return None

    def _governor_policy(self, control: ControlOptions) -> "GovernorPolicy":
        from wattsmith.control.governor_policy import GovernorPolicy
        from wattsmith.store.profile_cache import ProfileCache

        request, rendezvous = self._request, self.rendezvous
        command = [*rendezvous.work, f"on {rendezvous.size} nodes"] if rendezvous else request.command
        cache = ProfileCache(command, [gpu.name for gpu in self.monitor.gpus]) if request.remembers else None
        self._governor = GovernorPolicy(control, self._note, cache)
        return self._governor

    def _after_tick(self) -> None:
        listener = self._job and self._job.listener
        if self.elsewhere:
            self._note(f"Only measuring: {self.elsewhere}")
        if self.controller and self.elsewhere:
            self.controller.stop(self.elsewhere)
        elif self.controller and listener and listener.spans_machines and not self.rendezvous:
            self.controller.stop(f"{MANY_MACHINES} {REMEDY}")
        if self._estimate:
            self._estimate.update()
        if self._metrics:
            self._metrics.update(self.monitor, self.controller)

    def sum_up(self, exit_status: int | None, user: User, pid: int | None = None) -> Result:
        request, monitor, control = self._request, self.monitor, self._request.control
        if self._governor and self.controller and self.controller.switches:
            self._governor.save_profiles()
        governed = summary.governed(monitor, self.controller, control.objective, control.setting) if control else {}
        if self.rendezvous and governed.get("steered"):  # the account is the whole job's, and only the leader has it
            governed |= summary.UNKNOWN
        result = new_result(
            "run" if control else "measure",
            simulated=False,
            command=list(request.command),
            pid=pid,
            host=os.uname().nodename,
            user=user.name,
            job=self._names[0],
            job_id=self._names[1],
            started=self._started,
            exit_status=exit_status,
            signal=summary.signal(self.controller, monitor.progress.signal),
            cpu_note=self._no_cpu,
            scope="node" if self.partial else "job",
            partial=self.partial,
            nodes=None,
            nodes_expected=request.rendezvous and request.rendezvous.size,
            merged_on=None,
            **governed,
            **self._predicted(),
            **summary.measured(monitor, self.controller, request.tariff),
        )
        if self._metrics:
            self._metrics.finish(result)
        return result

    def gather(self, own: Result, hurried: Callable[[], bool]) -> Result:
        """The job's result on the leader, and this node's elsewhere."""
        if self._group is None:  # the job was over at once
            self._keeper, self._refusal = None, "the command has ended."
            self._build(NoProgress(), lambda: None)
        assert self._group is not None
        return self._group.gather(own, self._request.tariff, hurried)

    def checked(self, result: Result) -> Result:
        """Without totals if the work was started elsewhere: nothing shows that it ran on these devices alone."""
        if not self.elsewhere or starts_local_container(self._request.command):
            return result
        if result["energy_j"] is not None:
            note = f"The job's energy is unknown. The GPUs in sight used {words.joules(result['energy_j'])} meanwhile."
            self._note(note)
            result = result | {"notes": list(dict.fromkeys([*result["notes"], note]))}
        unknown = bill([], result["duration_s"], result["steps"], self._request.tariff)
        return result | unknown | {"devices": result["devices"]}

    def _predicted(self) -> Result:
        """Only for a user who did not try to steer, or had not the rights."""
        monitor, controller = self.monitor, self.controller
        denied = self._denied or bool(controller and controller.denied and not controller.switches)
        if self._estimate and not self.elsewhere and (denied or not self._request.control):
            with suppress(DeviceLost):
                energies_j = [measurement.energy_j for _, measurement in monitor.measurements()]
                return self._estimate.predict(energies_j, has_steps=bool(monitor.steps))
        return NO_ESTIMATE


def _keeper(
    request: RunRequest,
    control: ControlOptions,
    gpus: Sequence[Gpu],
    environment: Mapping[str, str] | None,
    beyond: str | None,
) -> KeeperClient:
    if all(gpu.identity.only_measured for gpu in gpus):
        raise WattsmithError(f"{gpus[0].identity.label} {gpus[0].identity.only_measured}.")
    if environment is None:
        raise WattsmithError("the job is another user's, who has agreed to no slowdown.")
    if beyond:
        raise WattsmithError(beyond)
    if control.objective.max_slowdown == 0:
        raise WattsmithError("any change could slow the job, and --max-slowdown is 0.")
    return KeeperClient(request.sudo)
