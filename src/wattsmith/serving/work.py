"""What a server did between two scrapes, and at which settings."""

import math
from dataclasses import dataclass

import numpy as np

from wattsmith.core.serving import ServerInterval
from wattsmith.governor.knots import Array
from wattsmith.serving.history import SettingHistory
from wattsmith.serving.params import ModelParams

MAX_PROMPTS = 1000  # of one interval: more are merged


@dataclass(frozen=True)
class Work:
    """Metrics give only sums, so each request's arrival and prompt are drawn at random to fit them."""

    interval: ServerInterval
    seconds: float
    running_before: float
    waiting_before: float
    prefills: float
    prefill_tokens: float
    prefill_s: float
    decode_tokens: float
    decode_s: float
    arrivals_s: Array
    prompt_tokens: Array  # of each arrival
    prefill_shares: Array  # each candidate's share of the prefill
    decode_shares: Array
    sequences: float  # how many were decoded together
    busy_s: float
    late_s: float  # for how long the requests whose decoding it counts have been decoding, if it counts it at their end

    @property
    def queued(self) -> bool:
        return self.waiting_before > 0 or self.interval.waiting > 0

    @property
    def splits_prompt(self) -> bool:
        """Whether it ended in the middle of a prompt, whose tokens the next interval will count."""
        counts = self.interval.counts
        if counts.requests is None or not self.interval.reporting.live_decode:
            return False
        return self.interval.running - self.running_before > self.prefills - counts.requests

    @property
    def latency_s(self) -> float:
        return self.prefill_s + self.decode_s


def work_of(
    interval: ServerInterval,
    from_s: float,
    before: ServerInterval,
    history: SettingHistory,
    rng: np.random.Generator,
    params: ModelParams,
) -> Work:
    running_before = before.running
    counts, to_s, reporting = interval.counts, interval.to_s, interval.reporting
    seconds, tokens = to_s - from_s, counts.prefill_tokens or 0.0
    prefills = counts.prefills
    if prefills is None:
        prefills = max(interval.running - running_before, 1) if tokens else 0
    prefill_s, decode_s = counts.prefill_s or 0.0, counts.decode_s or 0.0
    decode_each_s = 0.0 if reporting.live_decode else decode_s / max(counts.requests or prefills, 1)

    count = min(math.ceil(prefills), MAX_PROMPTS)
    prefill_each_s = prefill_s / max(prefills, 1)
    earlier_s = prefill_each_s + (0 if reporting.live_prefill else decode_each_s)
    arrivals_s = history.arrivals(from_s - earlier_s, to_s - earlier_s, count, rng)
    sizes = rng.lognormal(0, params.length_spread, count)
    prompt_tokens = tokens * sizes / max(sizes.sum(), 1e-9)

    prefill_shares = history.shares_after(arrivals_s, prefill_each_s)
    busy_s = float(history.seconds(from_s, to_s)[1].sum())
    if reporting.live_decode:
        sequences = (running_before + interval.running) / 2
        decode_shares = history.shares(from_s, to_s, (running_before, interval.running))
    else:
        ended_s = from_s + seconds / 2
        sequences = history.mean_running(ended_s - decode_each_s, ended_s)
        decode_shares = history.shares(ended_s - decode_each_s, ended_s + seconds / 4)
    return Work(
        interval,
        seconds,
        running_before,
        before.waiting,
        prefills,
        tokens,
        prefill_s,
        counts.decode_tokens or 0.0,
        decode_s,
        arrivals_s,
        prompt_tokens,
        prefill_shares,
        decode_shares,
        max(sequences, 1),
        busy_s,
        decode_each_s,
    )
