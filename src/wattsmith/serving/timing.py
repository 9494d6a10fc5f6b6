"""How long the parts of a forward pass take at each candidate, learnt from a server's metrics.

pass = PASS + sequences * SEQUENCE + prompt tokens * TOKEN
"""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from wattsmith.governor.knots import Array
from wattsmith.serving.candidates import Candidates
from wattsmith.serving.curves import CurveFilter
from wattsmith.serving.params import ModelParams
from wattsmith.serving.traffic import Mean
from wattsmith.serving.work import Work

PASS, SEQUENCE, TOKEN = range(3)
PROMPTS = 100  # over which their mean length is taken
INTERVALS = 150  # that are remembered for requests that are counted at their end


class PassTimes:
    def __init__(self, candidates: Candidates, params: ModelParams) -> None:
        priors = params.by_limit if candidates.by_limit else params.by_clock
        self.curves = CurveFilter(priors.times, params.time_walks, candidates.log_ratios, params, rising=True)
        self._readings = np.zeros(len(candidates))  # the intervals' worth of them at each candidate
        self._params = params
        self._prompt_tokens = Mean(PROMPTS)
        self._read: deque[tuple[float, float]] = deque(maxlen=INTERVALS)  # the prompt tokens read by each time
        self._held: list[tuple[float, str, Array, Array]] = []

    @property
    def values(self) -> Array:
        """A part of which nothing has been seen takes no time."""
        values = self.curves.values
        return np.where(np.array(self.curves.guessed)[:, None], values, 1e-9 * values)

    @property
    def timed(self) -> NDArray[np.bool_]:
        return self._readings >= 0.5

    def leaves_time(self, work: Work) -> bool:
        """Whether its prompts took too little of the time to be the cause of a queue."""
        return bool(work.prefill_tokens * self.values[TOKEN, 0] < self._params.slot_queue_load * work.seconds)

    def learn(self, work: Work) -> Array:
        """Returns how the requests' time was spent, by part and candidate."""
        curves, spent_s = self.curves, np.zeros_like(self.curves.values)
        curves.drift(work.busy_s)
        self._add_arrivals(work)
        decodes = work.decode_tokens > 0 and work.decode_s > 0
        if decodes:
            curves.guess(PASS, work.decode_s / work.decode_tokens)
            curves.guess(SEQUENCE, self._params.sequence_share * work.decode_s / work.decode_tokens)
            curves.bound(PASS, work.decode_tokens * work.decode_shares, work.decode_s)
        if work.prefill_tokens > 0 and work.prefill_s > 0:
            curves.guess(TOKEN, work.prefill_s / work.prefill_tokens)
            if work.interval.reporting.prefill_includes_wait:
                curves.bound(TOKEN, work.prefill_tokens * work.prefill_shares, work.prefill_s)
            kind, amounts, variances_s2 = self._prefill_reading(work)
            unknown_wait = work.queued and work.interval.reporting.prefill_includes_wait
            if unknown_wait and self.leaves_time(work):
                variances_s2[PASS] = work.prefill_s**2  # they have waited for others to finish decoding
            spent_s += self._take(work.prefill_s, None if unknown_wait else kind, amounts, variances_s2)
        if decodes:
            self._held.append((work.decode_s, *self._decode_reading(work)))
        if self._held and not (work.splits_prompt and len(self._held) == 1):
            totals_s, kinds, each_amounts, each_variances_s2 = zip(*self._held, strict=True)
            self._held = []
            amounts, variances_s2 = np.sum(each_amounts, axis=0), np.sum(each_variances_s2, axis=0)
            spent_s += self._take(sum(totals_s), max(kinds), amounts, variances_s2)
        self._readings += work.decode_shares if decodes else work.prefill_shares * min(work.prefills, 1)
        return spent_s

    def _add_arrivals(self, work: Work) -> None:
        """Where prompts are counted only at their requests' end, the gauges show how many have begun."""
        interval, tokens = work.interval, work.prefill_tokens
        self._prompt_tokens.add(tokens, work.prefills)
        if not interval.reporting.live_prefill:
            tokens = max(work.prefills + interval.running - work.running_before, 0) * self._prompt_tokens.value
        self._read.append((interval.to_s, self._read[-1][1] + tokens if self._read else 0.0))

    def _take(self, total_s: float, kind: str | None, amounts: Array, variances_s2: Array) -> Array:
        """`variances_s2` says, by part, how unsure the amounts are. Nothing is learnt from a reading of no `kind`."""
        amounts = amounts * np.array(self.curves.guessed)[:, None]
        expected_s = float((amounts * self.curves.values).sum())
        if kind:
            self.curves.update(kind, total_s, amounts, self._params.time_noise**2 + variances_s2.sum() / expected_s**2)
        # What the model leaves unexplained most likely went to the part that it is least sure of.
        spent_s = amounts * self.curves.values
        parts_s = spent_s.sum(axis=1)
        unsure = variances_s2 + (self._params.time_noise * parts_s) ** 2
        corrected_s = np.maximum(parts_s + (total_s - parts_s.sum()) * unsure / unsure.sum(), 0)
        spent_s *= (corrected_s / np.maximum(parts_s, 1e-12))[:, None]
        scaled: Array = spent_s * total_s / spent_s.sum()
        return scaled

    def _prefill_reading(self, work: Work) -> tuple[str, Array, Array]:
        values, shares, prefills = self.values, work.prefill_shares, work.prefills
        includes_wait, alone = work.interval.reporting.prefill_includes_wait, prefills <= 1
        chunks = work.prefill_tokens / self._params.chunk_tokens
        passes = math.ceil(chunks) if alone else max(chunks + prefills / 2, prefills)
        waits = 0.0
        if includes_wait:
            passes += prefills / 2 if work.running_before or not alone else 0
            # The Pollaczek-Khinchine formula, for the wait behind the interval's other prompts.
            load = min(work.prefill_tokens * (values[TOKEN] @ shares) / work.seconds * (1 - 1 / max(prefills, 1)), 0.9)
            waits = load / (1 - load)
        amounts = np.outer((passes, passes * work.sequences, work.prefill_tokens * (1 + waits)), shares)
        token_s = float(amounts[TOKEN] @ values[TOKEN])
        unsure = 0.03**2 + (0 if alone else 0.2**2 + waits**2) + _spread(values[TOKEN], shares) / max(prefills, 1)
        variances_s2 = np.array([prefills * (values[PASS] @ shares / 2) ** 2, 0, unsure * token_s**2])
        return "one prompt" if alone else "prompts", amounts, variances_s2

    def _decode_reading(self, work: Work) -> tuple[str, Array, Array]:
        """Each prompt delays the next token of every request that is decoding."""
        values, interval, shares = self.values, work.interval, work.decode_shares
        others = work.prefills - 1 + (interval.counts.requests or 0)  # that began or ended beside a prompt
        if not interval.reporting.live_decode:
            ended_s = interval.to_s - work.seconds / 2
            began, ended = np.interp((ended_s - work.late_s, ended_s), *np.array(self._read).T)
            delaying = (ended - began) / work.late_s * work.decode_s * (1 - 1 / work.sequences)
            # Requests that end in successive intervals have shared most of their time, and so their errors too.
            delaying_std, prefill_shares = delaying / 3 * math.sqrt(1 + work.late_s / work.seconds), shares
        else:
            present = max(work.running_before + (work.prefills - 1) - others / 2, 0)
            delaying, prefill_shares = work.prefill_tokens * present, shares
            delaying_std = work.prefill_tokens * math.sqrt(
                0.01 * present**2 + max(others, 0) / 8 / max(work.prefills, 1)
            )
        amounts = np.vstack(
            [work.decode_tokens * shares, work.decode_tokens * work.sequences * shares, delaying * prefill_shares]
        )
        parts_s = (amounts * values).sum(axis=1)
        token_s = float(values[TOKEN] @ prefill_shares)
        variances_s2 = np.array(
            [
                _spread(values[PASS], shares) / 10 * parts_s[PASS] ** 2,
                (parts_s[SEQUENCE] / 2 / work.sequences) ** 2,
                (delaying_std * token_s) ** 2 + _spread(values[TOKEN], prefill_shares) / 2 * parts_s[TOKEN] ** 2,
            ]
        )
        return "decode with prompts" if delaying else "decode", amounts, variances_s2


def _spread(values: Array, shares: Array) -> float:
    """The relative variance of a value whose candidate is known only by those shares."""
    mean = values @ shares
    return float((values / mean - 1) ** 2 @ shares)
