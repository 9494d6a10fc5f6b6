"""The recent requests, and the load that they put on the server."""

import math
from statistics import NormalDist

import numpy as np

from wattsmith.governor.knots import Array
from wattsmith.serving.params import ServingParams
from wattsmith.serving.replay import Requests
from wattsmith.serving.work import Work

# Short answers are the first to miss a target for each token, so their quantiles are the closer.
OUTPUT_QUANTILES = np.array([0, 0.02, 0.08, 0.22, 0.5, 0.82, 1])
OUTPUT_WEIGHTS = np.diff(OUTPUT_QUANTILES)
OUTPUT_Z = np.array([NormalDist().inv_cdf(level) for level in OUTPUT_QUANTILES[:-1] + OUTPUT_WEIGHTS / 2])


class Mean:
    """A ratio of two sums, in which what is older by `memory` counts less by a factor of e."""

    def __init__(self, memory: float) -> None:
        self._memory = memory
        self.total = self.weight = 0.0

    def add(self, total: float, weight: float) -> None:
        kept = math.exp(-weight / self._memory)
        self.total, self.weight = kept * self.total + total, kept * self.weight + weight

    @property
    def value(self) -> float:
        return self.total / self.weight if self.weight else 0.0


class Traffic:
    def __init__(self, params: ServingParams) -> None:
        self.arrivals_s = self.prompt_tokens = np.zeros(0)
        self._params, self._model_params = params.traffic, params.model
        self._short, self._long = (Mean(seconds) for seconds in params.traffic.memory_s)
        self._outputs = Mean(params.traffic.min_requests)
        lengths = np.exp(params.model.length_spread * OUTPUT_Z)
        self._relative_outputs = lengths / (lengths @ OUTPUT_WEIGHTS)

    def add(self, work: Work) -> None:
        self._outputs.add(work.decode_tokens, work.prefills)
        tokens, seconds = work.prefill_tokens, work.seconds
        if not work.running_before:  # the prompt that woke the server says nothing of how many follow one
            # It may have rested and woken again, so they came over at least half of the interval.
            busy_share = work.busy_s / max(work.busy_s, work.seconds / 2)
            tokens, seconds = tokens * (1 - 1 / max(work.prefills, 1)) * busy_share, work.busy_s
        for mean in (self._short, self._long):
            mean.add(tokens, seconds)
        order = np.argsort(arrivals_s := np.append(self.arrivals_s, work.arrivals_s), kind="stable")
        self.arrivals_s, self.prompt_tokens = (
            arrivals_s[order],
            np.append(self.prompt_tokens, work.prompt_tokens)[order],
        )

    @property
    def next_token_rate(self) -> float:
        """The prompt tokens that are expected each second while the server is busy."""
        return self._long.value + self._params.short_weight * (self._short.value - self._long.value)

    @property
    def output_tokens(self) -> float:
        return self._outputs.value

    def burstiness(self) -> float:
        """The coefficient of variation of the rate of arrivals, from bin to bin, beyond a Poisson process's."""
        counts = np.bincount(((self.arrivals_s - self.arrivals_s[0]) // self._params.bin_s).astype(int))
        variance = np.mean(np.diff(counts) ** 2) / 2 if len(counts) > 1 else 0
        return min(math.sqrt(max(variance - counts.mean(), 0)) / float(counts.mean()), self._params.max_burstiness)

    def requests(self, token_s: float) -> Requests:
        tokens = np.maximum(self.prompt_tokens, 1e-3)
        chunks = tokens / self._model_params.chunk_tokens
        outputs = self.output_tokens * self._relative_outputs
        return Requests(self.arrivals_s, tokens * token_s, chunks, outputs, OUTPUT_WEIGHTS)

    def surplus(self, now_s: float) -> int:
        """How many of the oldest requests are no longer needed."""
        params, count = self._params, len(self.arrivals_s)
        recent, too_old = (int(np.searchsorted(self.arrivals_s, now_s - seconds)) for seconds in params.span_s)
        return min(max(min(count - params.min_requests, recent), count - params.max_requests, too_old, 0), count - 1)

    def forget(self, count: int) -> None:
        self.arrivals_s, self.prompt_tokens = self.arrivals_s[count:], self.prompt_tokens[count:]

    def prompt_sample(self) -> Array:
        return self.prompt_tokens[-64:]
