"""One of a job's several wrappers. The caller owns the clock, so this runs in real and in virtual time alike."""

import math
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING

from wattsmith.control.controller import Controller
from wattsmith.control.loop import Ticker
from wattsmith.control.measurer import Measurer
from wattsmith.core.observation import History, StepEvent
from wattsmith.core.setting import AS_FOUND
from wattsmith.meter.timeline import Timeline
from wattsmith.nodes import wire
from wattsmith.nodes.leader import ANSWER_S, GATHERING_S, PAUSED_S, Leader
from wattsmith.nodes.messages import LEADER, Call, Message, NodeProfile, NodeUsage, Post, Receipt, Report, StepCount
from wattsmith.nodes.rendezvous import Rendezvous

if TYPE_CHECKING:  # `measure` needs no NumPy
    from wattsmith.nodes.follower import Follower

MIN_PAUSE_S = 0.05  # between samples, however fast the calls come
UNCALLED_S = 1.5  # a follower samples when it is called, and by itself only after this long
SILENCE_S = 2 * ANSWER_S


class Node(Ticker):
    min_pause_s = 0.002  # the nodes' reports come in a burst

    def __init__(
        self,
        local: Controller | Measurer,
        follower: "Follower | None",
        post: Post,
        rendezvous: Rendezvous,
        profile: NodeProfile,
        output: str | None = None,
    ) -> None:
        """`local` ticks this node's GPUs, and is the follower's controller if there is a follower.

        `profile` has what is known of the node before its job starts, and `output` is a digest of its --json path.
        """
        self.leader: Leader | None = None
        self.receipt: Receipt | None = None
        self.output = output
        self.timeline = Timeline()  # the leader's, with the whole job's power
        self.alone = False  # its link has failed, and a note says why
        self._local, self._follower, self._post, self._rendezvous = local, follower, post, rendezvous
        monitor = self._monitor = local.monitor
        self._profile = profile
        self._gpus = {gpu.device.identity.id: gpu for gpu in monitor.gpus}
        self._energies_j: dict[str, float | None] = dict.fromkeys(self._gpus, 0.0)  # since the last report
        self._step_events: deque[StepEvent] = deque(maxlen=wire.MAX_MARKS)  # likewise
        self._call = Call(0)
        self._answered = -1
        self._due_s = -math.inf
        self._verdict_s = math.inf  # when the last call without one came
        self._called_s: float | None = None
        self._sampled_s = self._reported_s = self._closed_s = monitor.duration_s
        self._point: tuple[float | None, float] = (0.0, 0.0)  # the job's joules since the last point, and seconds
        self._ended = False

    @property
    def met(self) -> bool:
        return len(self.leader.seats) > 1 if self.leader else self._called_s is not None or self.receipt is not None

    def tick(self, now_s: float) -> float:
        """Call it when there is mail, or else after the seconds that it returns."""
        self.read_mail(now_s)
        if self.leader:
            self._lead(self.leader, now_s)
        else:
            self._follow(now_s)
        return max(self._due_s - now_s, 0.0)

    def read_mail(self, now_s: float) -> None:
        failure = self._post.failure  # first, or a last message could be missed
        if self._post.seat == LEADER and not self.leader:
            policy = self._follower.lead() if self._follower else None
            self.leader = Leader(self._post, self._rendezvous, self._profile.host, policy, self._monitor.note)
        for seat, data in self._post.receive():
            try:
                self._read(seat, wire.decode(data) if data else None, now_s)
            except ValueError:
                self._monitor.note("A message from another node was ignored. Do all run the same release of Wattsmith?")
        if failure and not self.alone and not (self._ended and self.met):
            self.alone = True
            if self.leader and self.leader.policy:
                self.leader.policy.rest(now_s, earns=False, in_sight=True)
            if self._follower and not self._follower.controller.stopped:
                self.stop(failure)
            else:
                self._monitor.note(f"This node goes on alone: {failure}")

    def _read(self, seat: int, message: Message | None, now_s: float) -> None:
        if self.leader:
            self.leader.hear(seat, message, now_s, self.output)
        elif seat == LEADER and isinstance(message, Call):
            self._call, self._called_s = message, now_s
            self._verdict_s = now_s if message.verdict is None else self._verdict_s
        elif seat == LEADER and isinstance(message, Receipt):
            self.receipt = message

    def _lead(self, leader: Leader, now_s: float) -> None:
        follower = self._follower
        if leader.deadline_s is None and now_s >= self._due_s:
            called = leader.call(now_s)
            self._sample(now_s)
            telemetry = follower.telemetry() if follower else (History(), None)
            leader.open(called, self._report(leader.rounds, now_s, wants_steps=True), telemetry)
        began_s = self._due_s = leader.deadline_s or self._due_s
        if leader.close(now_s, earns=bool(follower and follower.controller.job_opened_gpu)):
            self._obey(Call(leader.rounds, leader.setting, verdict=leader.verdict), now_s)
            self._due_s = max(began_s - ANSWER_S + self._local.pause_s(), now_s + MIN_PAUSE_S)
            self._add_point(leader.power_w)

    def _follow(self, now_s: float) -> None:
        call, seated = self._call, self._post.seat is not None and not self._post.failure
        silent = self._called_s is not None and now_s - self._called_s > SILENCE_S
        if silent and call.setting != AS_FOUND:
            self._monitor.note("The leader does not answer, so this node's GPUs are as found until it does.")
            call = self._call = replace(call, setting=AS_FOUND)
        self._obey(call, now_s)
        if self._follower and call.verdict == "" and now_s - self._verdict_s > PAUSED_S:
            self._monitor.note("Steering has stopped: the leader's command has ended.")
        owes = seated and call.round != self._answered
        if owes:
            self._due_s = min(self._due_s, self._monitor.began_s + self._sampled_s + MIN_PAUSE_S)
        if now_s < self._due_s:
            return
        pause_s = self._sample(now_s)
        self._due_s = now_s + (UNCALLED_S if seated and not silent else pause_s)
        if owes:
            self._answered = call.round
            self._post.send(LEADER, wire.encode(self._report(call.round, now_s, call.wants_steps)))
        elif not (self.met or self._post.failure) and self._monitor.duration_s > GATHERING_S:
            self._monitor.note(self.unmet)

    @property
    def unmet(self) -> str:
        if hint := self._post.hint:
            said = (note for note in self._monitor.note.said if hint in note)
            return next(said, f"This node is only measured, and alone: {hint}")
        return (
            f"No other node has been met at {self._rendezvous.address}, so this one is only measured, and alone. "
            "Each needs a wattsmith of its own; if it has one, give them all the same --meet HOST:PORT. "
            "If this command is the whole job, add --nodes 1."
        )

    def _obey(self, call: Call, now_s: float) -> None:
        if self._follower and call.verdict is not None:
            self.stop(call.verdict)
        elif self._follower:
            self._follower.obey(call.setting, now_s)

    def _sample(self, now_s: float) -> float:
        pause_s, progress = self._local.tick(now_s), self._monitor.progress
        if not progress.independent:
            self._step_events += progress.step_events
        if progress.job_nodes != self._profile.job_nodes:
            self._profile = replace(self._profile, job_nodes=progress.job_nodes)
        seconds, self._sampled_s = self._monitor.duration_s - self._sampled_s, self._monitor.duration_s
        for gpu in self._monitor.gpus:
            power_w, energy_j = 0.0 if gpu.gauge.asleep else gpu.gauge.recent_w, self._energies_j[gpu.id]
            self._energies_j[gpu.id] = None if power_w is None or energy_j is None else energy_j + power_w * seconds
        return pause_s

    def _report(self, round_: int, now_s: float, wants_steps: bool) -> Report:
        follower, profile = self._follower, self._describe()
        seconds, self._reported_s = self._sampled_s - self._reported_s, self._sampled_s
        energies_j, self._energies_j = self._energies_j, dict.fromkeys(self._gpus, 0.0)
        step_events = list(self._step_events) if wants_steps else []
        self._step_events.clear()
        return Report(
            round_,
            now_s,
            profile,
            follower.controller.setting if follower else AS_FOUND,
            follower.switched_s if follower else 0.0,
            [None if (joules := energies_j[gpu]) is None or not seconds else joules / seconds for gpu in profile.gpus],
            [self._gpus[gpu].activity for gpu in profile.leased],
            self.progress,
            step_events,
        )

    @property
    def progress(self) -> StepCount:
        last = self._monitor.progress
        return StepCount(last.signal, last.stream, last.independent, self._monitor.steps)

    def _describe(self) -> NodeProfile:
        profile = replace(self._profile, gpus=tuple(gpu.id for gpu in self._monitor.counted))
        return self._follower.describe(profile) if self._follower else profile

    def _add_point(self, power_w: float | None) -> None:
        seconds, self._closed_s = self._sampled_s - self._closed_s, self._sampled_s
        energy_j, total_s = self._point
        energy_j, total_s = (
            None if energy_j is None or power_w is None else energy_j + power_w * seconds,
            total_s + seconds,
        )
        self._point = (energy_j, total_s)
        if self.timeline.due(self._sampled_s):
            self._point = (0.0, 0.0)
            steps = self.leader.steps if self.leader else None
            point = self._monitor.point(energy_j and energy_j / total_s, self._local.setting, self._local.slack_s)
            self.timeline.add(replace(point, steps=steps))

    def stop(self, reason: str | None = None) -> None:
        self._local.stop(reason)

    def job_ended(self, now_s: float) -> None:
        self._local.job_ended(now_s)

    def finish(self, now_s: float) -> None:
        try:
            self.end(now_s)
        finally:
            self._local.finish(now_s)

    def end(self, now_s: float) -> None:
        """Tell the others that this node's command has ended, if it leads them."""
        self._ended = True
        if self.leader and not self.leader.ended:
            self.leader.end(now_s)

    def hand_in(self, part: NodeUsage) -> None:
        self._post.send(LEADER, wire.encode(part))
