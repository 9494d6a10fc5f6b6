"""Lead the nodes in rounds: poll them all for a sample, wait for their reports, decide, and tell them at once.

So all sample together and switch together, and no two clocks need agree.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

from wattsmith.core.observation import Counters, History
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.nodes import agreement, wire
from wattsmith.nodes.agreement import Agreement, Obstacle
from wattsmith.nodes.job_governor import JobGovernor
from wattsmith.nodes.messages import LEADER, Channel, Message, NodeProfile, NodeUsage, Order, Receipt, Report
from wattsmith.nodes.peers import Peer, step_rank
from wattsmith.nodes.rendezvous import MAX_NODES, Rendezvous

ANSWER_S = 3.0  # after it, a node that has not answered is absent
STARTUP_S = 60.0  # nodes take a while to start, so those that are missing are not mentioned until then
PAUSED_S = 10.0  # before a pause in steering is mentioned, as nodes do not end at quite the same moment

_encoded = lru_cache(8)(wire.encode)  # most nodes get the same order


@dataclass
class _Round:
    index: int
    began_s: float
    awaited: set[int]
    telemetry: tuple[History, Counters | None]


class Leader:
    def __init__(
        self,
        channel: Channel,
        rendezvous: Rendezvous,
        host: str,
        policy: JobGovernor | None,
        note: Callable[[str], None],
    ) -> None:
        """Without a policy, the nodes are only measured."""
        self.peers = {LEADER: Peer()}
        self.policy = policy
        self.stop_reason: str | None = None  # why steering has stopped for good
        self.obstacle: str | None = None  # why the job is not being steered just now
        self.power_w: float | None = None  # of all the job's GPUs, over the last round
        self.rounds = 0
        self.ended = False
        self._channel, self._host, self._note = channel, host, note
        self._size, self._elastic = rendezvous.size, rendezvous.elastic
        self._round: _Round | None = None
        self._step_rank: int | None = None  # the rank whose steps are counted
        self._agreed: tuple[list[NodeProfile], Agreement | Obstacle] = ([], Obstacle(""))
        self._blocked_s: float | None = None  # since when
        self._explained = False

    @property
    def setting(self) -> Setting:
        return self.policy.setting if self.policy else AS_FOUND

    @property
    def expected(self) -> int:
        """How many nodes the job's result should have."""
        reports = (peer.report for peer in self.peers.values())
        told = agreement.expected_nodes((report.profile for report in reports if report), self._size, self._elastic)
        return max(told, len(self.peers))

    @property
    def steps(self) -> float | None:
        report = None if self._step_rank is None else self.peers[self._step_rank].report
        return report.progress.steps if report else None

    @property
    def deadline_s(self) -> float | None:
        """When the round that is open will be closed, whoever has answered."""
        return self._round.began_s + ANSWER_S if self._round else None

    def receive(self, rank: int, message: Message | None, now_s: float, output: str | None) -> None:
        """None says that the node has gone. `output` is the digest of the leader's own --json path."""
        if not 0 < rank < (MAX_NODES if self._elastic else self._size):
            return
        if message is None and rank not in self.peers:
            return
        peer = self.peers.setdefault(rank, Peer())
        if isinstance(message, Report):
            peer.receive(message, now_s)
        elif isinstance(message, NodeUsage) and not peer.usage:
            peer.usage, peer.heard_s = message, now_s
            receipt = Receipt(self._host, output is not None and message.output == output)
            self._channel.send(rank, wire.encode(receipt))
        elif message is None:
            peer.gone = True
        if self._round and not (peer.running and peer.asked):
            self._round.awaited.discard(rank)

    def poll(self, now_s: float) -> set[int]:
        """Returns the ranks that were polled. One that owes a report is not, so its messages cannot pile up."""
        self.rounds += 1
        polled = {rank for rank in self._running() if not self.peers[rank].asked}
        for rank in polled:
            self.peers[rank].asked = (self.rounds, now_s)
        self._tell(polled)
        return polled

    def open(self, polled: set[int], own: Report, telemetry: tuple[History, Counters | None]) -> None:
        self.peers[LEADER].receive(own, own.time_s)
        self._round = _Round(self.rounds, own.time_s, polled, telemetry)

    def close(self, now_s: float, earns: bool) -> bool:
        """Decide, if the open round is answered or overdue. The job `earns` budget once it has opened a GPU."""
        if not self._round or (self._round.awaited and now_s < self._round.began_s + ANSWER_S):
            return False
        done, self._round = self._round, None
        present = {
            rank: peer
            for rank, peer in self.peers.items()
            if peer.running and peer.report and peer.report.round == done.index
        }
        reports = {rank: peer.report for rank, peer in present.items() if peer.report}
        profiles = [report.profile for report in reports.values()]
        whole = len(profiles) == agreement.expected_nodes(profiles, self._size, self._elastic)
        self.power_w = _power_w(reports.values()) if whole else None
        self._step_rank = step_rank({rank: report.progress for rank, report in reports.items()})
        if self.stop_reason:
            return True

        if profiles != self._agreed[0]:
            self._agreed = (profiles, agreement.agree(profiles, self._size, self._elastic, self._note))
        agreed, before = self._agreed[1], self.setting
        silent = [peer for peer in self.peers.values() if peer.running and peer.asked]
        if isinstance(agreed, Agreement) and self.policy:
            self._resume()
            self.policy.observe(agreed, present, done.began_s, now_s, done.telemetry)
        elif isinstance(agreed, Obstacle):
            self._block(agreed, silent, now_s)
            if self.policy:
                in_sight = not silent and all(report.setting == AS_FOUND for report in reports.values())
                self.policy.pause(now_s, earns, in_sight)
        if self.setting != before or self.stop_reason:
            self._tell(self._running())
        return True

    def end(self, now_s: float) -> None:
        """The leader's own command has ended."""
        self._round, self.stop_reason, self.ended = None, self.stop_reason or "", True
        if self.policy:
            self.policy.end()
        self._tell(self._running())
        if self.policy and self.policy.agreement:
            for note in agreement.unsteered([peer.report.profile for peer in self.peers.values() if peer.report]):
                self._note(note)

    def awaits(self, since_s: float) -> bool:
        """Whether a node that has been heard since then has yet to send its usage, or to take its receipt."""
        return any(not peer.gone and peer.heard_s > since_s for rank, peer in self.peers.items() if rank != LEADER)

    def _running(self) -> list[int]:
        return [rank for rank, peer in self.peers.items() if rank != LEADER and peer.running]

    def _tell(self, ranks: Iterable[int]) -> None:
        for rank in ranks:
            peer = self.peers[rank]
            # A node that has missed rounds is told its own last one, so that it does not take this for a poll.
            asked = peer.asked[0] if peer.asked else peer.report.round if peer.report else 0
            wants_steps = asked == self.rounds and rank == self._step_rank
            self._channel.send(rank, _encoded(Order(asked, self.setting, wants_steps, self.stop_reason)))

    def _block(self, obstacle: Obstacle, silent: list[Peer], now_s: float) -> None:
        ended = [peer for peer in self.peers.values() if peer.usage or peer.gone]
        self.obstacle = obstacle.reason
        if obstacle.lasting:
            self.stop_reason = obstacle.reason
            return
        hint = self._channel.hint if len(self.peers) < self.expected else None
        if silent:
            self.obstacle = f"{silent[0].host} does not answer."
        elif ended and not self._elastic:
            self.obstacle = f"{ended[0].host} has {'ended' if ended[0].usage else 'lost its wattsmith'}."
        elif hint:
            self.obstacle = hint
        self._blocked_s = now_s if self._blocked_s is None else self._blocked_s
        begun = bool(self.policy and self.policy.agreement)
        quiet_s = PAUSED_S if begun else ANSWER_S if hint else STARTUP_S
        if self.policy and now_s - self._blocked_s >= quiet_s and not self._explained:
            self._explained = True
            self._note(
                f"{'Steering rests, with every GPU as found' if begun else 'Only measuring so far'}: {self.obstacle}"
            )

    def _resume(self) -> None:
        if self._explained:
            self._note("All the nodes take part now, and are steered.")
        self.obstacle, self._blocked_s, self._explained = None, None, False


def _power_w(reports: Iterable[Report]) -> float | None:
    powers = {
        (report.profile.machine, gpu): power_w
        for report in reports
        for gpu, power_w in zip(report.profile.gpus, report.powers_w, strict=True)
    }
    known = [power_w for power_w in powers.values() if power_w is not None]
    return sum(known) if known and len(known) == len(powers) else None
