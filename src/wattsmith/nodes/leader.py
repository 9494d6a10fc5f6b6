"""Lead the nodes in rounds: call on all to sample, wait for their reports, decide, and tell them at once.

So all sample together and switch together, and no two clocks need agree.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from wattsmith.core.observation import Counters, History
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.nodes import terms, wire
from wattsmith.nodes.job_governor import JobGovernor
from wattsmith.nodes.messages import LEADER, Call, Message, NodeProfile, NodeUsage, Post, Receipt, Report
from wattsmith.nodes.peers import Seat, pacer
from wattsmith.nodes.rendezvous import MAX_NODES, Rendezvous
from wattsmith.nodes.terms import Obstacle, Terms

ANSWER_S = 3.0  # after it, a node that has not answered is absent
GATHERING_S = 60.0  # nodes take a while to start, so nothing is said of it until then
PAUSED_S = 10.0  # and a job's nodes do not end at quite the same moment


@dataclass
class _Round:
    number: int
    began_s: float
    awaited: set[int]
    telemetry: tuple[History, Counters | None]


class Leader:
    def __init__(
        self, post: Post, rendezvous: Rendezvous, host: str, policy: JobGovernor | None, note: Callable[[str], None]
    ) -> None:
        """Without a policy, the nodes are only measured."""
        self.seats = {LEADER: Seat()}
        self.policy = policy
        self.verdict: str | None = None
        self.obstacle: str | None = None  # why the job is not being steered just now
        self.power_w: float | None = None  # of all the job's GPUs, over the last round
        self.rounds = 0
        self.ended = False
        self._post, self._host, self._note = post, host, note
        self._size, self._elastic = rendezvous.size, rendezvous.elastic
        self._round: _Round | None = None
        self._pacer: int | None = None
        self._agreed: tuple[list[NodeProfile], Terms | Obstacle] = ([], Obstacle(""))
        self._hindered_s: float | None = None  # since when
        self._explained = False

    @property
    def setting(self) -> Setting:
        return self.policy.setting if self.policy else AS_FOUND

    @property
    def wanted(self) -> int:
        """How many nodes the job's result should have."""
        reports = (seat.report for seat in self.seats.values())
        told = terms.wanted((report.profile for report in reports if report), self._size, self._elastic)
        return max(told, len(self.seats))

    @property
    def steps(self) -> float | None:
        report = None if self._pacer is None else self.seats[self._pacer].report
        return report.progress.steps if report else None

    @property
    def deadline_s(self) -> float | None:
        """When the round that is open will be closed, whoever has answered."""
        return self._round.began_s + ANSWER_S if self._round else None

    def hear(self, number: int, message: Message | None, now_s: float, output: str | None) -> None:
        """None says that the node has gone. `output` is the digest of the leader's own --json path."""
        if not 0 < number < (MAX_NODES if self._elastic else self._size):
            return
        if message is None and number not in self.seats:
            return
        seat = self.seats.setdefault(number, Seat())
        if isinstance(message, Report):
            seat.hear(message, now_s)
        elif isinstance(message, NodeUsage) and not seat.part:
            seat.part, seat.heard_s = message, now_s
            receipt = Receipt(self._host, output is not None and message.output == output)
            self._post.send(number, wire.encode(receipt))
        elif message is None:
            seat.gone = True
        if self._round and not (seat.running and seat.asked):
            self._round.awaited.discard(number)

    def call(self, now_s: float) -> set[int]:
        """Returns the seats that were called. One that owes an answer is not, so its mail cannot pile up."""
        self.rounds += 1
        called = {number for number, seat in self.seats.items() if number != LEADER and seat.running and not seat.asked}
        for number in called:
            self.seats[number].asked = (self.rounds, now_s)
        self._tell(called)
        return called

    def open(self, called: set[int], own: Report, telemetry: tuple[History, Counters | None]) -> None:
        self.seats[LEADER].hear(own, own.time_s)
        self._round = _Round(self.rounds, own.time_s, called, telemetry)

    def close(self, now_s: float, earns: bool) -> bool:
        """Decide, if the open round is answered or overdue. `earns` is whether the job has opened a GPU."""
        if not self._round or (self._round.awaited and now_s < self._round.began_s + ANSWER_S):
            return False
        done, self._round = self._round, None
        present = {
            number: seat
            for number, seat in self.seats.items()
            if seat.running and seat.report and seat.report.round == done.number
        }
        reports = {number: seat.report for number, seat in present.items() if seat.report}
        profiles = [report.profile for report in reports.values()]
        whole = len(profiles) == terms.wanted(profiles, self._size, self._elastic)
        self.power_w = _power_w(reports.values()) if whole else None
        self._pacer = pacer({number: report.progress for number, report in reports.items()})
        if self.verdict:
            return True

        if profiles != self._agreed[0]:
            self._agreed = (profiles, terms.agree(profiles, self._size, self._elastic, self._note))
        agreed, before = self._agreed[1], self.setting
        silent = [seat for seat in self.seats.values() if seat.running and seat.asked]
        if isinstance(agreed, Terms) and self.policy:
            self._resume()
            self.policy.observe(agreed, present, done.began_s, now_s, done.telemetry)
        elif isinstance(agreed, Obstacle):
            self._hinder(agreed, silent, now_s)
            if self.policy:
                in_sight = not silent and all(report.setting == AS_FOUND for report in reports.values())
                self.policy.rest(now_s, earns, in_sight)
        if self.setting != before or self.verdict:
            self._tell(number for number, seat in self.seats.items() if number != LEADER and seat.running)
        return True

    def end(self, now_s: float) -> None:
        """The leader's own command has ended."""
        self._round, self.verdict, self.ended = None, self.verdict or "", True
        if self.policy:
            self.policy.end()
        self._tell(number for number, seat in self.seats.items() if number != LEADER and seat.running)
        if self.policy and self.policy.terms:
            for note in terms.unsteered([seat.report.profile for seat in self.seats.values() if seat.report]):
                self._note(note)

    def awaits(self, since_s: float) -> bool:
        """Whether a node that has been heard since then has yet to give its part, or to take its receipt."""
        return any(not seat.gone and seat.heard_s > since_s for number, seat in self.seats.items() if number != LEADER)

    def _tell(self, numbers: Iterable[int]) -> None:
        messages = [
            wire.encode(Call(self.rounds, self.setting, step_events, self.verdict)) for step_events in (False, True)
        ]
        for number in numbers:
            seat = self.seats[number]
            asked = seat.asked[0] if seat.asked else seat.report.round if seat.report else 0
            if asked == self.rounds:
                self._post.send(number, messages[number == self._pacer])
            else:  # it has missed rounds, and must not take this for a call to report
                self._post.send(number, wire.encode(Call(asked, self.setting, False, self.verdict)))

    def _hinder(self, obstacle: Obstacle, silent: list[Seat], now_s: float) -> None:
        ended = [seat for seat in self.seats.values() if seat.part or seat.gone]
        self.obstacle = obstacle.reason
        if obstacle.lasting:
            self.verdict = obstacle.reason
            return
        hint = self._post.hint if len(self.seats) < self.wanted else None
        if silent:
            self.obstacle = f"{silent[0].host} does not answer."
        elif ended and not self._elastic:
            self.obstacle = f"{ended[0].host} has {'ended' if ended[0].part else 'lost its wattsmith'}."
        elif hint:
            self.obstacle = hint
        self._hindered_s = now_s if self._hindered_s is None else self._hindered_s
        begun = bool(self.policy and self.policy.terms)
        quiet_s = PAUSED_S if begun else ANSWER_S if hint else GATHERING_S
        if self.policy and now_s - self._hindered_s >= quiet_s and not self._explained:
            self._explained = True
            self._note(
                f"{'Steering rests, with every GPU as found' if begun else 'Only measuring so far'}: {self.obstacle}"
            )

    def _resume(self) -> None:
        if self._explained:
            self._note("All the nodes take part now, and are steered.")
        self.obstacle, self._hindered_s, self._explained = None, None, False


def _power_w(reports: Iterable[Report]) -> float | None:
    powers = {
        (report.profile.machine, gpu): power_w
        for report in reports
        for gpu, power_w in zip(report.profile.gpus, report.powers_w, strict=True)
    }
    known = [power_w for power_w in powers.values() if power_w is not None]
    return sum(known) if known and len(known) == len(powers) else None
