"""Simulated requests for an inference server."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple


class SimRequest(NamedTuple):
    arrival_s: float
    prompt_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class SimTraffic:
    """Poisson arrivals whose rate swings, and lognormal lengths."""

    rate: float  # the mean number of requests a second
    prompt_tokens: float = 1000  # the mean
    output_tokens: float = 200
    spread: float = 0.8  # the standard deviation of a length's logarithm
    swing: float = 0.0  # the rate rises and falls by this share of its mean
    period_s: float = 600.0  # of that swing
    active_share: float = 1.0  # requests come in bursts that fill this share of the time
    burst_s: float = 20.0  # a burst's mean length


def requests(traffic: SimTraffic, seconds: float, seed: int) -> Iterator[SimRequest]:
    rng = random.Random(seed)

    def length(mean: float) -> int:
        return math.ceil(min(rng.lognormvariate(-(traffic.spread**2) / 2, traffic.spread), 8) * mean)

    peak = traffic.rate * (1 + traffic.swing) / traffic.active_share
    gap_s = traffic.burst_s * (1 / traffic.active_share - 1)
    at_s, burst_ends_s = 0.0, rng.expovariate(1 / traffic.burst_s)
    while True:
        at_s += rng.expovariate(peak)
        while gap_s and at_s > burst_ends_s:
            pause_s = rng.expovariate(1 / gap_s)
            at_s += pause_s
            burst_ends_s += pause_s + rng.expovariate(1 / traffic.burst_s)
        if at_s >= seconds:
            return
        if rng.uniform(0, 1 + traffic.swing) < 1 - traffic.swing * math.cos(2 * math.pi * at_s / traffic.period_s):
            yield SimRequest(at_s, length(traffic.prompt_tokens), length(traffic.output_tokens))
