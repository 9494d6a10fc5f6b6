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
    stalled: Callable[[int, float], bool] = lambda rank, now_s: False  # a wrapper that is not running just then


class _Channel:
    def __init__(self, send: Callable[[int, bytes], None]) -> None:
        self.rank: int | None = None
        self.failure: str | None = None
        self.hint: str | None = None
        self.inbox: list[tuple[int, bytes]] = []
        self._send = send

    def send(self, rank: int, message: bytes) -> None:
        self._send(rank, message)

    def receive(self) -> list[tuple[int, bytes]]:
        messages, self.inbox = self.inbox, []
        return messages


class Simulation:
    def __init__(
        self, cluster: Cluster, options: Callable[[int], ControlOptions], network: Network = Network()
    ) -> None:
        self._cluster, self._network, self._rng = cluster, network, random.Random(0)
        self._tick, self._order = 0, itertools.count()
        self._in_flight: list[tuple[int, int, int, int, bytes]] = []  # when each arrives, its order, to, from, and it
        self._arrivals: dict[tuple[int, int], int] = {}
        self.controllers = []
        self.channels = [_Channel(self._sender(rank)) for rank in range(len(cluster.gpus))]
        self.nodes = [self._node(rank, gpu, options(rank)) for rank, gpu in enumerate(cluster.gpus)]
        joins = [self._ticks(self._rng.uniform(*network.joining_s)) for _ in cluster.gpus]
        self._joins = [max(joins[0], tick) for tick in joins]
        self._due = [self._ticks(0.1)] * len(self.nodes)

    def _node(self, rank: int, gpu: Rank, options: ControlOptions) -> Node:
        def clock() -> float:
            return gpu.now_s + gpu.quirks.clock_s

        monitor = Monitor([gpu], [], clock(), note := Notes())
        leases = GpuLeases(monitor.gpus, keeper_of(gpu), options.knobs, note, clock)
        follower = Follower(monitor, leases, SimulatedSteps(gpu), lambda: GovernorPolicy(options, note), clock)
        self.controllers.append(follower.controller)
        rendezvous = Rendezvous("node0", 0, "simulated", len(self.channels))
        profile = NodeProfile(f"node{rank}", str(rank), (), options.objective)
        return Node(follower.controller, follower, self.channels[rank], rendezvous, profile)

    def _sender(self, source: int) -> Callable[[int, bytes], None]:
        def send(to: int, message: bytes) -> None:
            tick = self._tick + self._ticks(self._rng.uniform(*self._network.latency_s))
            tick = self._arrivals[source, to] = max(tick, self._arrivals.get((source, to), 0))
            heapq.heappush(self._in_flight, (tick, next(self._order), to, source, message))

        return send

    @staticmethod
    def _ticks(seconds: float) -> int:
        return max(math.ceil(seconds / TICK_S - 1e-3), 1)

    def run(self, until_s: float = math.inf) -> None:
        """To the job's end, unless that comes first."""
        while self._tick * TICK_S < until_s:
            self._tick = min([*self._due, *(message[0] for message in self._in_flight[:1])])
            self._cluster.advance_to(self._tick * TICK_S)
            if self._cluster.finished:
                for node, gpu in zip(self.nodes, self._cluster.gpus, strict=True):
                    node.finish(gpu.now_s + gpu.quirks.clock_s)
                return
            while self._in_flight and self._in_flight[0][0] <= self._tick:
                _, _, to, source, message = heapq.heappop(self._in_flight)
                self.channels[to].inbox.append((source, message))
                self._due[to] = self._tick
            for rank, due in enumerate(self._due):
                if due <= self._tick:
                    self._due[rank] = self._tick + self._ticks(self._attend(rank))

    def _attend(self, rank: int) -> float:
        now_s, gpu = self._tick * TICK_S, self._cluster.gpus[rank]
        if self._network.stalled(rank, now_s):
            return 0.1
        if self._tick >= self._joins[rank]:
            self.channels[rank].rank = rank
        return self.nodes[rank].tick(now_s + gpu.quirks.clock_s)
