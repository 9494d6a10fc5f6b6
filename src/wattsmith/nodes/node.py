"""One of a job's several wrappers. The caller owns the clock, so this runs in real and in virtual time alike."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from wattsmith.control.monitor import Session
from wattsmith.core.observation import History, Mark
from wattsmith.core.setting import AS_FOUND
from wattsmith.meter.timeline import Timeline
from wattsmith.nodes import wire
from wattsmith.nodes.job_governor import Policy
from wattsmith.nodes.leader import ANSWER_S, GATHERING_S, PAUSED_S, Leader
from wattsmith.nodes.messages import LEADER, Call, Message, Part, Post, Profile, Progress, Receipt, Report
from wattsmith.nodes.rendezvous import Meeting

if TYPE_CHECKING:  # `measure` needs no NumPy
    from wattsmith.nodes.follower import Following

LEAST_PAUSE_S = 0.05  # between samples, however fast the calls come
UNCALLED_S = 1.5  # a follower samples when it is called, and by itself only after this long
SILENCE_S = 2 * ANSWER_S


@dataclass(frozen=True)
class Heard:
    """Of this node's part of the job, since it was last asked."""

    marks: list[Mark]
    progress: Progress
    job_nodes: int | None = None


class Node:
    def __init__(
        self, session: Session, post: Post, meeting: Meeting, profile: Profile, following: "Following | None"
    ) -> None:
        """`profile` has what is known of the node before its job starts."""
        self.leader: Leader | None = None
        self.receipt: Receipt | None = None
        self.output: str | None = None  # a digest of the --json path
        self.timeline = Timeline()  # the leader's, with the whole job's power
        self.progress = Progress()
        self.alone = False  # its link has failed, and a note says why
        self._session, self._post, self._meeting, self._following = session, post, meeting, following
        self._profile = profile
        self._members = {member.gpu.identity.id: member for member in session.members}
        self._energies_j: dict[str, float | None] = dict.fromkeys(self._members, 0.0)  # since the last report
        self._marks: deque[Mark] = deque(maxlen=wire.MAX_MARKS)  # likewise
        self._call = Call(0)
        self._answered = -1
        self._due_s = -math.inf
        self._verdict_s = math.inf  # when the last call without one came
        self._called_s: float | None = None
        self._sampled_s = self._reported_s = self._closed_s = session.duration_s
        self._point: tuple[float | None, float] = (0.0, 0.0)  # the job's joules since the last point, and seconds
        self._ended = False

    @property
    def met(self) -> bool:
        return len(self.leader.seats) > 1 if self.leader else self._called_s is not None or self.receipt is not None

    def attend(self, now_s: float, hear: Callable[[float], Heard]) -> float:
        """Call it when there is mail, or else after the seconds that it returns."""
        self.read_mail(now_s)
        if self.leader:
            self._lead(self.leader, now_s, hear)
        else:
            self._follow(now_s, hear)
        return max(self._due_s - now_s, 0.0)

    def read_mail(self, now_s: float) -> None:
        failure = self._post.failure  # first, or a last message could be missed
        if self._post.seat == LEADER and not self.leader:
            policy = Policy(self._following.governor, self._session.note) if self._following else None
            self.leader = Leader(self._post, self._meeting, self._profile.host, policy, self._session.note)
        for seat, data in self._post.receive():
            try:
                self._read(seat, wire.decode(data) if data else None, now_s)
            except ValueError:
                self._session.note("A message from another node was ignored. Do all run the same release of Wattsmith?")
        if failure and not self.alone and not (self._ended and self.met):
            self.alone = True
            if self.leader and self.leader.policy:
                self.leader.policy.rest(now_s, earns=False, in_sight=True)
            if self._following and not self._following.stopped:
                self._following.stop(failure)
            else:
                self._session.note(f"This node goes on alone: {failure}")

    def _read(self, seat: int, message: Message | None, now_s: float) -> None:
        if self.leader:
            self.leader.hear(seat, message, now_s, self.output)
        elif seat == LEADER and isinstance(message, Call):
            self._call, self._called_s = message, now_s
            self._verdict_s = now_s if message.verdict is None else self._verdict_s
        elif seat == LEADER and isinstance(message, Receipt):
            self.receipt = message

    def _lead(self, leader: Leader, now_s: float, hear: Callable[[float], Heard]) -> None:
        following = self._following
        if leader.deadline_s is None and now_s >= self._due_s:
            called = leader.call(now_s)
            self._sample(now_s, hear)
            telemetry = following.telemetry() if following and not following.stopped else (History(), None)
            leader.open(called, self._report(leader.rounds, now_s, wants_marks=True), telemetry)
        began_s = self._due_s = leader.deadline_s or self._due_s
        if leader.close(now_s, earns=bool(following and following.opened)):
            self._obey(Call(leader.rounds, leader.setting, verdict=leader.verdict), now_s)
            self._due_s = max(began_s - ANSWER_S + self._session.pause_s(), now_s + LEAST_PAUSE_S)
            self._add_point(leader.power_w)

    def _follow(self, now_s: float, hear: Callable[[float], Heard]) -> None:
        call, seated = self._call, self._post.seat is not None and not self._post.failure
        silent = self._called_s is not None and now_s - self._called_s > SILENCE_S
        if silent and call.setting != AS_FOUND:
            self._session.note("The leader does not answer, so this node's GPUs are as found until it does.")
            call = self._call = replace(call, setting=AS_FOUND)
        self._obey(call, now_s)
        if self._following and call.verdict == "" and now_s - self._verdict_s > PAUSED_S:
            self._session.note("Steering has stopped: the leader's command has ended.")
        owes = seated and call.round != self._answered
        if owes:
            self._due_s = min(self._due_s, self._session.began_s + self._sampled_s + LEAST_PAUSE_S)
        if now_s < self._due_s:
            return
        pause_s = self._sample(now_s, hear)
        self._due_s = now_s + (UNCALLED_S if seated and not silent else pause_s)
        if owes:
            self._answered = call.round
            self._post.send(LEADER, wire.encode(self._report(call.round, now_s, call.wants_marks)))
        elif not (self.met or self._post.failure) and self._session.duration_s > GATHERING_S:
            self._session.note(self.unmet)

    @property
    def unmet(self) -> str:
        if hint := self._post.hint:
            said = (note for note in self._session.notes if hint in note)
            return next(said, f"This node is only measured, and alone: {hint}")
        return (
            f"No other node has been met at {self._meeting.address}, so this one is only measured, and alone. "
            "Each needs a wattsmith of its own; if it has one, give them all the same --meet HOST:PORT. "
            "If this command is the whole job, add --nodes 1."
        )

    def _obey(self, call: Call, now_s: float) -> None:
        if self._following and call.verdict is not None:
            self._following.stop(call.verdict)
        elif self._following:
            self._following.obey(call.setting, now_s)

    def _sample(self, now_s: float, hear: Callable[[float], Heard]) -> float:
        heard = hear(now_s)
        pause_s = self._session.tick(now_s, heard.marks)
        self.progress = heard.progress
        self._marks += heard.marks
        if heard.job_nodes != self._profile.job_nodes:
            self._profile = replace(self._profile, job_nodes=heard.job_nodes)
        seconds, self._sampled_s = self._session.duration_s - self._sampled_s, self._session.duration_s
        for gpu, member in self._members.items():
            power_w, energy_j = 0.0 if member.gauge.asleep else member.gauge.recent_w, self._energies_j[gpu]
            self._energies_j[gpu] = None if power_w is None or energy_j is None else energy_j + power_w * seconds
        return pause_s

    def _report(self, round_: int, now_s: float, wants_marks: bool) -> Report:
        following, profile = self._following, self._describe()
        seconds, self._reported_s = self._sampled_s - self._reported_s, self._sampled_s
        energies_j, self._energies_j = self._energies_j, dict.fromkeys(self._members, 0.0)
        marks = list(self._marks) if wants_marks else []
        self._marks.clear()
        return Report(
            round_,
            now_s,
            profile,
            following.setting if following else AS_FOUND,
            following.switched_s if following else 0.0,
            [None if (joules := energies_j[gpu]) is None or not seconds else joules / seconds for gpu in profile.gpus],
            [self._members[gpu].activity for gpu in profile.crew],
            self.progress,
            marks,
        )

    def _describe(self) -> Profile:
        following = self._following
        crew = [member.gpu.identity for member in following.crew] if following else []
        gpus = [member.gpu.identity.id for member in self._session.counted]
        profile = replace(self._profile, gpus=tuple(dict.fromkeys([*gpus, *(gpu.id for gpu in crew)])))
        if not following:
            return profile
        return replace(
            profile,
            refusal=(following.reason or "steering has stopped.") if following.stopped else None,
            crew=tuple(gpu.id for gpu in crew),
            models=tuple(sorted({gpu.name for gpu in crew})),
            offer=following.offer,
            held=tuple(following.held.items()),
            barred=following.barred,
        )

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
            self.timeline.add(replace(self._session.point(energy_j and energy_j / total_s), steps=steps))

    def end(self, now_s: float) -> None:
        """This node's command has ended. Call it before the session finishes."""
        self._ended = True
        if self.leader and not self.leader.ended:
            self.leader.end(now_s)

    def hand_in(self, part: Part) -> None:
        self._post.send(LEADER, wire.encode(part))
