"""One governor for the whole job, shown every node's GPUs as if they were one machine's."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from wattsmith.control.policy import GpuFacts
from wattsmith.core.observation import Counters, History, Observation, StepEvent
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.nodes.agreement import Agreement
from wattsmith.nodes.messages import Report
from wattsmith.nodes.peers import LockstepCheck, Peer, step_rank

if TYPE_CHECKING:  # `measure` needs no NumPy
    from wattsmith.control.governor_policy import GovernorPolicy

MAX_DELAY_S = 1.0  # a switch that reaches a node later spoils what is known of the windows around it
RESERVE = 0.04  # of the budget: steps are timed by another machine's clock, and the nodes never switch quite together
LEFT_CHANGED_S = 16.0  # by then a keeper has restored the GPUs of a wrapper that is stuck


class JobGovernor:
    def __init__(
        self, policy: "GovernorPolicy", own_gpus: Callable[[], Sequence[GpuFacts]], note: Callable[[str], None]
    ) -> None:
        self._policy, self._own_gpus, self.governor = policy, own_gpus, policy.governor
        self.agreement: Agreement | None = None  # the last that it was steered on
        self.steering = False
        self._note = note
        self._stride = LockstepCheck()
        self._source: tuple[int, int] | None = None
        self._step_events: list[StepEvent] = []  # made after their round began
        self._last_event_s = -math.inf
        self._last_s: float | None = None
        self._ordered_s: float | None = None  # of a switch that has yet to be confirmed
        self._risk = (0.0, -math.inf)  # the share of each second that a silent node can cost the job, and until when

    @property
    def setting(self) -> Setting:
        return self.governor.setting

    def pause(self, now_s: float, earns: bool, in_sight: bool) -> None:
        """The job goes on as found. Unless all are `in_sight`, one of them may still hold the last setting."""
        if self.steering:
            self.steering, self._ordered_s = False, None
            self._risk = (self.governor.lose_contact(now_s), now_s + LEFT_CHANGED_S)
        elif earns and self._last_s is not None:
            share, until_s = self._risk
            seconds = min(now_s - self._last_s, LEFT_CHANGED_S)
            self.governor.ledger.credit(seconds, share if self._last_s < until_s else 0.0)
        if in_sight:
            self._risk = (0.0, -math.inf)
        self._last_s = now_s

    def end(self) -> None:
        self.steering = False
        self._policy.stop()

    def observe(
        self,
        agreement: Agreement,
        peers: Mapping[int, Peer],
        began_s: float,
        now_s: float,
        telemetry: tuple[History, Counters | None],
    ) -> None:
        """Take in a round that all have answered."""
        reports = {number: peer.report for number, peer in peers.items() if peer.report}
        delay_s = 0.0
        if self._ordered_s is not None:
            switched_s = max(report.switched_s - peers[number].offset_s for number, report in reports.items())
            delay_s, self._ordered_s = max(switched_s - self._ordered_s, 0.0), None
        obeyed = all(report.setting == self.setting for report in reports.values())
        if not obeyed or delay_s > MAX_DELAY_S or (self.steering and agreement != self.agreement):
            self.pause(began_s, earns=True, in_sight=obeyed and self.setting == AS_FOUND)
            return
        if not self.steering:
            self.pause(began_s, earns=True, in_sight=True)
            budget = (1 - RESERVE) * agreement.objective.max_slowdown
            self._policy.start(
                began_s, agreement.supported, self._own_gpus(), replace(agreement.objective, max_slowdown=budget)
            )
            self.agreement, self.steering, self._source = agreement, True, None
            self._stride.forget()
        if delay_s:
            self.governor.tracker.delayed(delay_s)
        step_events = self._lead_events(reports, peers, began_s, now_s)
        gpus = [activity for report in reports.values() for activity in report.activities]
        before = self.setting
        self.governor.observe(Observation(began_s, _steered_power_w(reports), gpus, step_events, *telemetry))
        if self.setting != before:
            self._ordered_s = began_s

    def _lead_events(
        self, reports: Mapping[int, Report], peers: Mapping[int, Peer], began_s: float, now_s: float
    ) -> list[StepEvent]:
        """One node's step events, by the leader's clock."""
        progress = {number: report.progress for number, report in reports.items()}
        if (lead := step_rank(progress)) is None:
            return []
        if not self._stride.independent:
            self._stride.compare(progress, lead, began_s, now_s - began_s)
            if self._stride.independent:
                self._note("The job's nodes step at their own speeds, so it is steered by none of them.")
                self._policy.progress_changed(independent=True)
        if self._stride.independent:
            return []
        if self._source != (source := (lead, progress[lead].source)):
            self._source, self._step_events = source, []
            self._policy.progress_changed(independent=False)
        for time_s, steps in reports[lead].step_events:
            # The offset is an estimate, and a better one must not turn time back.
            self._last_event_s = min(max(time_s - peers[lead].offset_s, self._last_event_s), now_s + MAX_DELAY_S)
            self._step_events.append((self._last_event_s, steps))
        due = [event for event in self._step_events if event[0] <= began_s]
        del self._step_events[: len(due)]
        return due


def _steered_power_w(reports: Mapping[int, Report]) -> float | None:
    total_w = 0.0
    for report in reports.values():
        for gpu, power_w in zip(report.profile.gpus, report.powers_w, strict=True):
            if gpu in report.profile.leased:
                if power_w is None:
                    return None
                total_w += power_w
    return total_w or None
