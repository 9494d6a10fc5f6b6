"""One node's controller, whose policy is to hold what the leader orders. The leader follows its own orders too."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from time import monotonic

from wattsmith.control.controller import Controller, read_telemetry
from wattsmith.control.governor_policy import GovernorPolicy
from wattsmith.control.monitor import Monitor
from wattsmith.control.policy import GpuFacts, Policy, PolicySummary, Wants, require_knobs
from wattsmith.control.sources import ProgressSource
from wattsmith.core.errors import WattsmithError
from wattsmith.core.observation import Counters, History, Observation
from wattsmith.core.setting import AS_FOUND, Setting, SupportedSettings
from wattsmith.leases.gpu_leases import GpuLeases
from wattsmith.leases.gpu_state import GpuState
from wattsmith.nodes.job_governor import JobGovernor
from wattsmith.nodes.messages import NodeProfile

MIN_HOLD_S = 0.05  # however fast the orders come


class FollowerPolicy(Policy):
    def __init__(self, make_job_policy: Callable[[], GovernorPolicy]) -> None:
        self.ordered = AS_FOUND
        self.job_policy: GovernorPolicy | None = None  # only on the leader, where it gives the orders
        self._make_job_policy = make_job_policy
        self._supported = SupportedSettings()
        self._gpus: Sequence[GpuFacts] = ()

    def lead(self) -> GovernorPolicy:
        self.job_policy = self._make_job_policy()
        return self.job_policy

    def start(self, now_s: float, supported: SupportedSettings, gpus: Sequence[GpuFacts]) -> None:
        require_knobs(supported)
        self._supported, self._gpus = supported, gpus

    def observe(self, now: Observation) -> Setting:
        return self.allowed()

    def allowed(self) -> Setting:
        """An order that this node's GPUs do not support, or that could raise a clock, is ignored."""
        ordered, supported = self.ordered, self._supported
        for mhz, clocks, reached in (
            (ordered.core_mhz, supported.core_mhz, [gpu.reached.core_mhz for gpu in self._gpus]),
            (ordered.mem_mhz, supported.mem_mhz, [gpu.reached.mem_mhz for gpu in self._gpus]),
        ):
            if mhz and (mhz not in clocks or mhz > min(filter(None, reached), default=mhz)):
                return AS_FOUND
        highest_w, lowest_w = supported.power_limit_w or (0, 1)
        return ordered if not ordered.power_limit_w or lowest_w <= ordered.power_limit_w <= highest_w else AS_FOUND

    def stop(self) -> None:
        if self.job_policy:
            self.job_policy.stop()

    def summary(self) -> PolicySummary:
        return self.job_policy.summary() if self.job_policy else PolicySummary()

    @property
    def wants(self) -> Wants:
        """Telemetry can be read only once, so it is left for the leader's governor to read."""
        return Wants(soon=bool(self.job_policy and self.job_policy.wants.soon))

    @property
    def switch_s(self) -> float:
        return self.job_policy.switch_s if self.job_policy else super().switch_s

    @property
    def slack_s(self) -> float | None:
        return self.job_policy.slack_s if self.job_policy else None


class Follower:
    def __init__(
        self,
        monitor: Monitor,
        leases: GpuLeases,
        source: ProgressSource,
        make_job_policy: Callable[[], GovernorPolicy],
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self.policy = FollowerPolicy(make_job_policy)
        self.controller = Controller(monitor, leases, self.policy, source, clock, has_peers=True)
        self._leases, self._note = leases, monitor.note

    def lead(self) -> JobGovernor:
        return JobGovernor(self.policy.lead(), self._gpus_at_work, self._note)

    def obey(self, setting: Setting, now_s: float) -> None:
        controller, self.policy.ordered = self.controller, setting
        if self._leases.leased:  # or else another wrapper has leased its GPUs
            setting = self.policy.allowed() if self._leases.supported else AS_FOUND
        too_soon = setting != AS_FOUND and now_s - controller.switched_s < MIN_HOLD_S  # the next tick applies it
        try:
            if not (controller.stopped or too_soon or setting == controller.setting):
                controller.apply(setting, now_s)
        except WattsmithError as error:
            controller.stop(str(error))

    @property
    def switched_s(self) -> float:
        return self.controller.switched_s + self._leases.apply_s

    def telemetry(self) -> tuple[History, Counters | None]:
        """For the leader's governor."""
        if self.policy.job_policy and not self.controller.stopped:
            try:
                return read_telemetry(self._gpus_at_work()[0], self.policy.job_policy.wants)
            except WattsmithError as error:
                self.controller.stop(str(error))
        return History(), None

    def describe(self, profile: NodeProfile) -> NodeProfile:
        controller, leases = self.controller, self._leases
        steered = [] if controller.stopped or leases.supported is None else leases.leased
        steerable = (gpu for gpu in leases.gpus if not gpu.device.identity.only_measured)
        return replace(
            profile,
            gpus=tuple(dict.fromkeys([*profile.gpus, *(gpu.id for gpu in steered)])),
            refusal=(controller.reason or "steering has stopped.") if controller.stopped else None,
            leased=tuple(gpu.id for gpu in steered),
            models=tuple(sorted({gpu.name for gpu in steered})),
            supported=leases.supported or SupportedSettings(),
            refused=tuple(controller.refused.items()),
            barred=all(gpu.barred or gpu in steered for gpu in steerable),
        )

    def _gpus_at_work(self) -> Sequence[GpuState]:
        """Another rank's wrapper may have leased them."""
        refused = [gpu for gpu in self._leases.gpus if gpu.id in self.controller.refused]
        return self._leases.leased or refused or self._leases.gpus
