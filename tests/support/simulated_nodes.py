"""The real nodes, with their messages, on a simulated cluster and network, in virtual time."""

import heapq
import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from tests.support.simulated_cluster import Cluster, Rank
from wattsmith.control.governor_policy import GovernorPolicy
from wattsmith.control.monitor import Monitor
from wattsmith.control.options import ControlOptions
from wattsmith.control.simulation import SimulatedSteps, keeper_of
from wattsmith.core.notes import Notes
from wattsmith.leases.gpu_leases import GpuLeases
from wattsmith.nodes.follower import Follower
from wattsmith.nodes.messages import NodeProfile
from wattsmith.nodes.node import Node
from wattsmith.nodes.rendezvous import Rendezvous

TICK_S = 0.01  # events fall on whole ticks, so that the cluster is advanced once for many of them


@dataclass(frozen=True)
class Network:
    latency_s: tuple[float, float] = (0.01, 0.03)  # each message's, from the least to the most
    joining_s: tuple[float, float] = (2.0, 6.0)  # for its wrapper to start
    stalled: Callable[[int, float], bool] = lambda seat, now_s: False  # a wrapper that is not running just then


class _Post:
    def __init__(self, send: Callable[[int, bytes], None]) -> None:
        self.seat: int | None = None
        self.failure: str | None = None
        self.hint: str | None = None
        self.inbox: list[tuple[int, bytes]] = []
        self._send = send

    def send(self, seat: int, message: bytes) -> None:
        self._send(seat, message)

    def receive(self) -> list[tuple[int, bytes]]:
        mail, self.inbox = self.inbox, []
        return mail


class Simulation:
    def __init__(
        self, cluster: Cluster, options: Callable[[int], ControlOptions], network: Network = Network()
    ) -> None:
        self._cluster, self._network, self._rng = cluster, network, random.Random(0)
        self._tick, self._order = 0, itertools.count()
        self._letters: list[tuple[int, int, int, int, bytes]] = []  # when each arrives, its order, to, from, and it
        self._arrivals: dict[tuple[int, int], int] = {}
        self.controllers = []
        self.posts = [_Post(self._sender(seat)) for seat in range(len(cluster.gpus))]
        self.nodes = [self._node(seat, gpu, options(seat)) for seat, gpu in enumerate(cluster.gpus)]
        joins = [self._ticks(self._rng.uniform(*network.joining_s)) for _ in cluster.gpus]
        self._joins = [max(joins[0], tick) for tick in joins]
        self._due = [self._ticks(0.1)] * len(self.nodes)

    def _node(self, seat: int, gpu: Rank, options: ControlOptions) -> Node:
        def clock() -> float:
            return gpu.now_s + gpu.quirks.clock_s

        monitor = Monitor([gpu], [], clock(), note := Notes())
        leases = GpuLeases(monitor.gpus, keeper_of(gpu), options.knobs, note, clock)
        follower = Follower(monitor, leases, SimulatedSteps(gpu), lambda: GovernorPolicy(options, note), clock)
        self.controllers.append(follower.controller)
        rendezvous = Rendezvous("node0", 0, "simulated", len(self.posts))
        profile = NodeProfile(f"node{seat}", str(seat), (), options.objective)
        return Node(follower.controller, follower, self.posts[seat], rendezvous, profile)

    def _sender(self, source: int) -> Callable[[int, bytes], None]:
        def send(to: int, message: bytes) -> None:
            tick = self._tick + self._ticks(self._rng.uniform(*self._network.latency_s))
            tick = self._arrivals[source, to] = max(tick, self._arrivals.get((source, to), 0))
            heapq.heappush(self._letters, (tick, next(self._order), to, source, message))

        return send

    @staticmethod
    def _ticks(seconds: float) -> int:
        return max(math.ceil(seconds / TICK_S - 1e-3), 1)

    def run(self, until_s: float = math.inf) -> None:
        """To the job's end, unless that comes first."""
        while self._tick * TICK_S < until_s:
            self._tick = min([*self._due, *(letter[0] for letter in self._letters[:1])])
            self._cluster.advance_to(self._tick * TICK_S)
            if self._cluster.finished:
                for node, gpu in zip(self.nodes, self._cluster.gpus, strict=True):
                    node.finish(gpu.now_s + gpu.quirks.clock_s)
                return
            while self._letters and self._letters[0][0] <= self._tick:
                _, _, to, source, message = heapq.heappop(self._letters)
                self.posts[to].inbox.append((source, message))
                self._due[to] = self._tick
            for seat, due in enumerate(self._due):
                if due <= self._tick:
                    self._due[seat] = self._tick + self._ticks(self._attend(seat))

    def _attend(self, seat: int) -> float:
        now_s, gpu = self._tick * TICK_S, self._cluster.gpus[seat]
        if self._network.stalled(seat, now_s):
            return 0.1
        if self._tick >= self._joins[seat]:
            self.posts[seat].seat = seat
        return self.nodes[seat].tick(now_s + gpu.quirks.clock_s)
