"""Keep the share of requests that miss a latency target within a point of what it would be as found."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from wattsmith.core.serving import Targets
from wattsmith.governor.account import Uncertain
from wattsmith.governor.knots import Array
from wattsmith.serving.counterfactual import Counterfactual
from wattsmith.serving.history import Mode
from wattsmith.serving.observed_misses import ObservedMisses
from wattsmith.serving.outlook import Outlook
from wattsmith.serving.params import MissParams
from wattsmith.serving.replay import Replayed, Requests
from wattsmith.serving.timing import PASS, TOKEN
from wattsmith.serving.work import Work

Mask = NDArray[np.bool_]
ALLOWED = 0.01  # the share of the requests that may miss a target through us


class MissBudget:
    """The replay says which misses are ours, and the server's histograms calibrate it. Where they alone show more
    misses or more risk, as for a queue that the replay lacks, they count instead.

    Arrays of misses have a row for each target and a column for each request that is kept.
    """

    def __init__(self, targets: Targets, log_ratios: Array, chunk_tokens: int, params: MissParams) -> None:
        self._targets, self._log_ratios, self._params = targets, log_ratios, params
        self._probed = np.unique(np.minimum(np.searchsorted(log_ratios, params.probed), len(log_ratios) - 1))
        self.observed = ObservedMisses(targets, params)
        self._found = np.zeros((2, 0))  # misses in the replay as found
        self._replayed = np.zeros((2, 2, 0))  # in the replay as steered: those over the edges, and those caused
        self._forgotten = np.zeros((2, 2))  # their sums over earlier requests
        self.overloaded = 0.0  # requests that have come during overload
        self._chunk_tokens = chunk_tokens
        self._prefill_rises = 0.0  # logarithms, summed over the requests
        self._rises = (0.0, 0.0)  # the mean logarithm, for each target
        self._risks: dict[Mode, Array] = {}  # by the last replay

    def add(self, work: Work, rise: float, prefill_ratios: Array) -> None:
        """`rise` is that of the mean latency so far. A first token is delayed as the prefill is, if that is more."""
        self.observed.add(work)
        self._prefill_rises += work.prefills * float(work.prefill_shares @ np.log(prefill_ratios))
        self._rises = (max(math.log1p(rise), self._prefill_rises / max(self.observed.requests, 1)), math.log1p(rise))

    def replayed(self, counterfactual: Counterfactual) -> None:
        requests, actual, self._risks = counterfactual.requests, counterfactual.actual, {}
        self._found = self._misses(requests, counterfactual.found, self._targets)
        self._replayed = np.array([self._misses(requests, actual, self.observed.edges), self._caused(requests, actual)])

    def forget(self, count: int) -> None:
        self._forgotten += self._replayed[..., :count].sum(axis=-1)
        self._replayed = self._replayed[..., count:]

    def _misses(self, requests: Requests, replayed: Replayed, limits: Targets) -> Array:
        """Each request's chance of missing. The kernel's tails stand for latencies that have not been seen yet."""
        width = math.hypot(self._params.width, self._params.early_width / math.sqrt(len(requests.arrivals_s)))
        misses = np.zeros((2, len(requests.arrivals_s)))
        if limits.ttft_s:
            misses[0] = _logistic(np.log(replayed.ttft_s / limits.ttft_s) / width)
        if limits.tpot_s:
            tpots_s = (replayed.ended_s - replayed.first_token_s[:, None]) / (requests.outputs + 1)
            misses[1] = _logistic(np.log(tpots_s / limits.tpot_s) / width) @ requests.weights
        return misses

    def _caused(self, requests: Requests, replayed: Replayed) -> Array:
        """A request that would have missed the other target anyway is no further miss."""
        more = np.maximum(self._misses(requests, replayed, self._targets) - self._found, 0)
        caused: Array = more * (1 - self._found[::-1])
        return caused

    def _calibration(self, prior: float) -> Array:
        """For each target, the misses that the server has counted over those of the replay."""
        over_edges, _ = self._forgotten + self._replayed.sum(axis=-1)
        factors: Array = (np.array(self.observed.over_edges()) + prior) / (over_edges + prior)
        return factors

    @property
    def caused(self) -> Uncertain:
        """The requests that have missed a target, and would not have as found."""
        _, caused = self._forgotten + self._replayed.sum(axis=-1)
        observed, counted = self.observed, sum(self.observed.over_edges())
        by_density = min(observed.requests * float(np.dot(observed.densities(), self._rises)), counted)
        mean = max(float(caused @ self._calibration(self._params.prior_misses[1])), by_density)
        others_share = 1 - min(mean / max(counted, 1e-9), 1)  # if all are ours, there is no doubt which
        return Uncertain(mean, observed.cluster * mean * others_share + (self._params.caused_std * mean) ** 2)

    @property
    def spare(self) -> float:
        """The misses that are in hand on a pessimistic view."""
        caused = self.caused
        return ALLOWED * self.observed.requests - caused.mean - self._params.risk_z * math.sqrt(caused.variance)

    def affordable(self) -> float:
        """The highest chance of a further miss, for each request, at which the promise is likely to hold.

        Misses are a compound Poisson process. Its tail is about exponential for few, and normal in the root for many.
        """
        params, spare, cluster, age_s = self._params, self.spare, self.observed.cluster, self.observed.age_s
        ahead = self.observed.requests / age_s * min(params.horizon_s[0] + age_s, params.horizon_s[1]) + 1
        if spare < -params.overdraft * ALLOWED * ahead:
            return 0.0
        room = max(math.floor(spare + ALLOWED * ahead), 0) / cluster
        for_few = params.risk * math.exp(min(room, 3))
        for_many = max(math.sqrt(room + 0.6) + NormalDist().inv_cdf(params.risk) / math.sqrt(2), 0) ** 2
        # With misses in hand there is time to react, so only the next few clusters need be provided for.
        by_reserve = ALLOWED * (max(spare, 0) / (params.reserve * cluster)) ** 2
        return min(max(max(for_few, for_many) * cluster / ahead, by_reserve), params.max_pace * ALLOWED)

    def within_targets(self, counterfactual: Counterfactual, ahead: Outlook, rises: Array, scores: Array) -> Mask:
        """The candidates down to the pair with the best `scores` whose risks can be afforded together.

        `scores` and `rises`, of the mean latency, have a row for a busy server and one for an idle one.
        """
        idle_share, times = counterfactual.idle_share, counterfactual.times
        full_pass_s = times[PASS] + self._chunk_tokens * times[TOKEN]
        on_waking_s = full_pass_s[0] + ahead.wake_delay_s[Mode.IDLE] / (counterfactual.requests.outputs[1] + 1)
        busy_risks = self._risks_in(counterfactual, Mode.BUSY, rises[Mode.BUSY]) + self._full_pass_risks(full_pass_s)
        idle_risks = self._risks_in(counterfactual, Mode.IDLE, rises[Mode.IDLE] * idle_share)
        idle_risks += self._full_pass_risks(on_waking_s)
        totals = (1 - idle_share) * scores[Mode.BUSY, :, None] + idle_share * scores[Mode.IDLE]
        totals[busy_risks[:, None] + idle_risks > self.affordable()] = np.inf
        best = np.array(np.unravel_index(totals.argmin(), totals.shape))
        within: Mask = np.arange(scores.shape[1]) <= best[:, None]
        return within

    def _full_pass_risks(self, full_pass_s: Array) -> Array:
        """In a burst every pass is full of prompts. If such a pass then exceeds the target, many miss at once."""
        ratios = full_pass_s / (self._targets.tpot_s or math.inf)
        crosses = (ratios > max(1 - self._params.width, ratios[0])) & (ratios[0] < 1 + self._params.width)
        chance = self._params.full_pass_share * (self.overloaded + 1) / (self.observed.requests + 1)
        return np.where(crosses, chance, 0.0)

    def _risks_in(self, counterfactual: Counterfactual, mode: Mode, rises: Array) -> Array:
        """The chance of a further miss at each candidate, were it always used in this mode."""
        if mode not in self._risks:
            self._risks[mode] = self._replayed_risks(counterfactual, mode)
        rises, token_s = np.minimum(rises, 1), counterfactual.times[TOKEN]
        ttft_rises = np.maximum(rises, np.log(token_s / token_s[0])) if mode is Mode.BUSY else rises
        at_ttft, at_tpot = self.observed.densities()
        by_density = at_ttft * ttft_rises + (at_tpot + self.observed.slot_density()) * rises
        higher: Array = np.maximum(self._risks[mode], by_density)
        return higher

    def _replayed_risks(self, counterfactual: Counterfactual, mode: Mode) -> Array:
        """Those beyond the first that cannot be afforded are not worked out."""
        requests, params, limit = counterfactual.requests, self._params, self.affordable()
        recent = np.exp((requests.arrivals_s - requests.arrivals_s[-1]) / params.memory_s)
        weights = params.recent_weight * recent / recent.sum() + (1 - params.recent_weight) / len(recent)
        # Many requests may lie just short of a target, so few misses so far are weak evidence of a low risk.
        calibration = np.maximum(self._calibration(params.prior_misses[0]), params.min_calibration)
        in_mode = counterfactual.modes == mode
        log_ratios, risks = [0.0], [0.0]
        for candidate in self._probed if in_mode.mean() > params.min_mode_share else ():
            replayed = counterfactual.under(np.where(in_mode, candidate, 0))
            log_ratios.append(float(self._log_ratios[candidate]))
            risks.append(float(calibration @ self._caused(requests, replayed) @ weights))
            if risks[-1] > limit:
                break
        return np.interp(self._log_ratios, log_ratios, risks, right=np.inf)


def _logistic(z: Array) -> Array:
    chance: Array = 0.5 + 0.5 * np.tanh(z / 2)
    return chance
