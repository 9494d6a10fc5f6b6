"""A simulated GPU that runs an inference engine, with continuous batching and chunked prefill."""

import heapq
import math
import random
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate

from wattsmith.core.observation import Activity
from wattsmith.core.serving import NO_TARGETS, Histogram, Reporting, ServerCounts, ServerInterval, Targets
from wattsmith.core.setting import AS_FOUND
from wattsmith.sim.device import SimDevice
from wattsmith.sim.traffic import SimRequest
from wattsmith.sim.workload import ResponseCurve, SimCard

TTFT_EDGES = (0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, math.inf)
TPOT_EDGES = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, math.inf)


@dataclass(frozen=True)
class SimEngine:
    """A forward pass has a part that computes, on the prefill curve, and one that reads memory, on the decode curve."""

    prefill: ResponseCurve
    decode: ResponseCurve
    pass_s: float  # to read the weights
    token_s: float  # to compute a token of a prompt
    sequence_s: float  # to compute an output token
    context_s: float = 0.0  # to read a token of a running request's cache
    scatter: float = 0.0  # of a pass's time
    chunk: int = 2048  # the most tokens in a pass
    slots: int = 256  # the most requests that run at once
    parked: float = 0.3  # an idle GPU that holds a model draws this share more at the top clock
    reporting: Reporting = Reporting()


@dataclass(order=True)
class _Running:
    request: SimRequest
    admitted_s: float
    unread: int  # tokens of its prompt
    first_token_s: float = 0.0


class SimServer(SimDevice):
    """It ends when it has served all the requests and `seconds` have passed."""

    def __init__(
        self,
        card: SimCard,
        engine: SimEngine,
        requests: Iterable[SimRequest],
        seconds: float,
        targets: Targets = NO_TARGETS,
        seed: int = 0,
    ) -> None:
        super().__init__(card, seed)
        self.served = self.missed = 0
        self.latency_s = 0.0  # summed over the requests that have been served
        self._engine, self._seconds, self._targets = engine, seconds, targets
        self._noise = random.Random(seed + 2)
        self._requests = iter(requests)
        self._next = next(self._requests, None)
        self._waiting: deque[SimRequest] = deque()
        self._reading: deque[_Running] = deque()
        self._decoding: list[tuple[int, _Running]] = []  # a heap, by the pass that ends each
        self._passes = self._context = 0
        self._pass_began_s = 0.0
        self._left_s: list[float] | None = None  # of the pass under way: each part's time as found
        self._metrics = _Metrics(None)
        self._on_switch()

    @property
    def finished(self) -> bool:
        return self._next is None and self._left_s is None and not self._in_system and self.now_s >= self._seconds

    @property
    def _in_system(self) -> int:
        return len(self._waiting) + len(self._reading) + len(self._decoding)

    def _on_switch(self) -> None:
        engine, idle_w = self._engine, self._card.idle_w
        self._responses = engine.prefill(self._active), engine.decode(self._active)
        parked = (self._responses[1].power_w - idle_w) / (engine.decode(AS_FOUND).power_w - idle_w)
        self._idle_w = idle_w * (1 + engine.parked * (parked if self._active.core_mhz else 1))

    def _run(self, until_s: float) -> None:
        left_s = self._left_s or self._begin_pass()
        if left_s is None:
            until_s = min(until_s, self._next.arrival_s if self._next else math.inf)
            self.energy_j += self._idle_w * (until_s - self.now_s)
            self.now_s = until_s
            return
        for part, response in enumerate(self._responses):
            seconds = min(left_s[part] * response.time, max(until_s - self.now_s, 0))
            self.energy_j += response.power_w * seconds
            self._busy_s += seconds
            if seconds < left_s[part] * response.time:
                left_s[part] -= seconds / response.time
                self.now_s = until_s
                return
            left_s[part] = 0.0
            self.now_s += seconds
        self._end_pass()

    def _take_arrivals(self) -> None:
        while self._next and self._next.arrival_s <= self.now_s:
            self._waiting.append(self._next)
            self._next = next(self._requests, None)

    def _begin_pass(self) -> list[float] | None:
        self._take_arrivals()
        engine, decoding = self._engine, len(self._decoding)
        room = offered = engine.chunk - decoding
        for running in self._reading:
            room -= (read := min(running.unread, room))
            running.unread -= read
        while self._waiting and room > 0 and decoding + len(self._reading) < engine.slots:
            request = self._waiting.popleft()
            room -= (read := min(request.prompt_tokens, room))
            self._reading.append(_Running(request, self.now_s, request.prompt_tokens - read))
        if decoding or self._reading:
            noise = self._noise.lognormvariate(0, engine.scatter) if engine.scatter else 1.0
            compute_s = (offered - room) * engine.token_s + decoding * engine.sequence_s
            self._left_s = [noise * compute_s, noise * (engine.pass_s + self._context * engine.context_s)]
            self._pass_began_s = self.now_s
        return self._left_s

    def _end_pass(self) -> None:
        self._left_s, self._passes = None, self._passes + 1
        metrics, reporting, decoding = self._metrics, self._engine.reporting, len(self._decoding)
        self._context += decoding
        if reporting.live_decode:
            metrics.decode_tokens += decoding
            metrics.decode_s += decoding * (self.now_s - self._pass_began_s)
        while self._reading and not self._reading[0].unread:
            running = self._reading.popleft()
            request, running.first_token_s = running.request, self.now_s
            self._context += request.prompt_tokens + 1
            heapq.heappush(self._decoding, (self._passes + request.output_tokens - 1, running))
            if reporting.live_prefill:
                metrics.add_prefill(running, reporting)
        while self._decoding and self._decoding[0][0] <= self._passes:
            self._finish(heapq.heappop(self._decoding)[1])

    def _finish(self, running: _Running) -> None:
        request, metrics, reporting = running.request, self._metrics, self._engine.reporting
        ttft_s, decode_s = running.first_token_s - request.arrival_s, self.now_s - running.first_token_s
        tpot_s = decode_s / max(request.output_tokens - 1, 1)
        self._context -= request.prompt_tokens + request.output_tokens
        self.served += 1
        self.latency_s += ttft_s + decode_s
        if ttft_s > (self._targets.ttft_s or math.inf) or tpot_s > (self._targets.tpot_s or math.inf):
            self.missed += 1
        metrics.latency_s += ttft_s + decode_s
        metrics.tpots.append(tpot_s)
        if not reporting.live_prefill:
            metrics.add_prefill(running, reporting)
        if not reporting.live_decode:
            metrics.decode_tokens += request.output_tokens - 1
            metrics.decode_s += decode_s

    def activity(self) -> Activity:
        decode, busy = self._responses[1], self._utilisation()
        return Activity(busy, round(busy / 2 / decode.time, 2), decode.core_mhz, decode.mem_mhz)

    def scrape(self) -> ServerInterval:
        """What its metrics have counted since the last call."""
        metrics, self._metrics = self._metrics, _Metrics(self.now_s)
        running = len(self._reading) + len(self._decoding)
        counts, reporting = metrics.counts(), self._engine.reporting
        return ServerInterval(metrics.from_s, self.now_s, counts, running, len(self._waiting), reporting)


class _Metrics:
    def __init__(self, from_s: float | None) -> None:
        self.from_s = from_s
        self.latency_s = self.prompt_tokens = self.prefill_s = self.decode_tokens = self.decode_s = 0.0
        self.ttfts: list[float] = []
        self.tpots: list[float] = []

    def add_prefill(self, running: _Running, reporting: Reporting) -> None:
        self.prompt_tokens += running.request.prompt_tokens
        self.ttfts.append(running.first_token_s - running.request.arrival_s)
        self.prefill_s += (
            self.ttfts[-1] if reporting.prefill_includes_wait else running.first_token_s - running.admitted_s
        )

    def counts(self) -> ServerCounts:
        return ServerCounts(
            requests=len(self.tpots),
            latency_s=self.latency_s,
            prompt_tokens=self.prompt_tokens,
            output_tokens=self.decode_tokens + len(self.ttfts),
            prefills=len(self.ttfts),
            prefill_tokens=self.prompt_tokens,
            prefill_s=self.prefill_s,
            decode_tokens=self.decode_tokens,
            decode_s=self.decode_s,
            ttft=_histogram(self.ttfts, TTFT_EDGES),
            tpot=_histogram(self.tpots, TPOT_EDGES),
        )


def _histogram(samples: list[float], edges: tuple[float, ...]) -> Histogram:
    counts = [0.0] * len(edges)
    for sample in samples:
        counts[bisect_left(edges, sample)] += 1
    return Histogram(edges, tuple(accumulate(counts)), sum(samples))
