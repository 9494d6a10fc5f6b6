"""Choose the policy that suits what the job turns out to be: a batch job, a server, or work that comes in bursts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from wattsmith.control.governor_policy import GovernorPolicy
from wattsmith.control.policy import GpuFacts, Policy, PolicySummary, Wants
from wattsmith.core.objective import Objective
from wattsmith.core.observation import Observation
from wattsmith.core.serving import ServerOptions
from wattsmith.core.setting import AS_FOUND, Setting, SupportedSettings
from wattsmith.governor.account import Account
from wattsmith.serving.params import DEFAULTS, ServingParams

BATCH_AFTER_S = 10.0  # a burst that has counted steps for this long is a batch job
STEPLESS_BATCH_AFTER_S = 30.0  # so is one without steps, unless the job is a server


class WorkloadPolicy(Policy):
    def __init__(
        self,
        batch: GovernorPolicy,
        objective: Objective,
        options: ServerOptions,
        note: Callable[[str], None],
        params: ServingParams = DEFAULTS,
    ) -> None:
        self._params = params
        self._batch, self._objective, self._options, self._note = batch, objective, options, note
        self._bursts: Policy | None = None
        self._server: Policy | None = None
        self._active = self._server_policy() if options.is_server else batch
        self._supported, self._gpus = SupportedSettings(), list[GpuFacts]()
        self._burst_began_s = -math.inf
        self._waited_s = 0.0
        self._credited_wait_s = 0.0  # that the batch policy took for run time, before it was known to be a wait

    def _server_policy(self) -> Policy:
        from wattsmith.control.server_policy import ServerPolicy  # a batch job need not load it

        self._server = self._server or ServerPolicy(self._objective, self._options, self._note, self._params)
        return self._server

    def _burst_policy(self) -> Policy:
        from wattsmith.control.burst_policy import BurstPolicy

        self._bursts = self._bursts or BurstPolicy(self._objective, self._params.bursts)
        return self._bursts

    def _suitable(self, now: Observation, waited: bool) -> Policy:
        if self._options.is_server:
            return self._active
        has_steps = now.demand.has_steps
        if not has_steps and (now.demand.has_metrics or self._active is self._server):
            return self._server_policy()
        if waited or (now.demand.is_server and not has_steps):
            self._burst_began_s = now.time_s
            return self._burst_policy()
        in_burst = now.time_s - self._burst_began_s < (BATCH_AFTER_S if has_steps else STEPLESS_BATCH_AFTER_S)
        return self._burst_policy() if in_burst else self._batch

    def observe(self, now: Observation) -> Setting:
        newly_waited_s, self._waited_s = now.demand.waited_s - self._waited_s, now.demand.waited_s
        suitable = self._suitable(now, waited=newly_waited_s > 0)
        if suitable is self._active:
            return suitable.observe(now)
        if self._active is self._batch:
            self._batch.forfeit()
            self._credited_wait_s += min(
                newly_waited_s, self._batch.governor.account().elapsed_s - self._credited_wait_s
            )
        else:
            self._active.pause()
        self._active = suitable
        suitable.start(now.time_s, self._supported, self._gpus)
        if suitable is self._bursts:
            suitable.waited(newly_waited_s)
        return AS_FOUND

    def start(self, now_s: float, supported: SupportedSettings, gpus: Sequence[GpuFacts]) -> None:
        self._supported, self._gpus = supported, list(gpus)
        self._active.start(now_s, supported, gpus)

    def waited(self, seconds: float) -> None:
        if self._active is self._batch:
            self._batch.waited(seconds)

    def switched(self, now_s: float, write_s: float) -> None:
        self._active.switched(now_s, write_s)

    def progress_changed(self, independent: bool) -> None:
        self._batch.progress_changed(independent)

    def pause(self) -> None:
        self._active.pause()

    def stuck(self, now: Observation, setting: Setting) -> None:
        self._active.stuck(now, setting)

    def stop(self) -> None:
        self._active.stop()

    def summary(self) -> PolicySummary:
        """Of the policy in charge, with the accounts of all."""
        each = {policy: policy.summary() for policy in (self._batch, self._bursts, self._server) if policy}
        account = sum((one.account for one in each.values() if one.account), Account())
        summary = replace(each[self._active], account=account, phases=sum(one.phases for one in each.values()))
        if self._bursts and self._active is not self._server:
            worked_s = account.elapsed_s - self._credited_wait_s
            summary = replace(summary, worked_s=worked_s, curves=each[self._batch].curves)
        return summary

    @property
    def wants(self) -> Wants:
        return self._active.wants

    @property
    def switch_s(self) -> float:
        return self._active.switch_s

    @property
    def slack_s(self) -> float | None:
        return self._active.slack_s
