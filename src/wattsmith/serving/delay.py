"""The latency that steering has added to a server's requests so far."""

import numpy as np

from wattsmith.governor.account import Uncertain
from wattsmith.governor.knots import Array
from wattsmith.serving.counterfactual import Counterfactual
from wattsmith.serving.curves import Excess
from wattsmith.serving.params import ServingParams
from wattsmith.serving.timing import PASS, SEQUENCE, PassTimes
from wattsmith.serving.work import Work


class Delay:
    """The metrics and the curves give the time that requests lost directly, by being served more slowly.

    A replay gives the factor by which queueing has amplified that.
    """

    def __init__(self, times: PassTimes, params: ServingParams) -> None:
        self.latency_s = 0.0  # summed over the requests, as they had it
        self._times, self._params = times, params.latency
        self._direct = Excess(times.curves, params.model.forget_s / 4)
        self._carried_s = np.zeros_like(times.values)  # how the time of a running request was spent
        self._inherited = Excess(times.curves, params.model.forget_s / 4)
        self._most_running = self._burstiness = 0.0
        self._lost_s = self._batching_s = self._late_std_s = 0.0  # the last two are weighted by the first
        self._replayed = np.zeros((3, 0))  # each kept request's whole delay, direct delay and share of the variance
        self._forgotten = np.zeros(3)  # their sums over earlier requests

    def add(self, work: Work, spent_s: Array) -> None:
        """`spent_s` is how the requests' time was spent, by part and candidate."""
        self.latency_s += work.latency_s
        self._direct.add(spent_s, work.busy_s)
        self._follow_queue(work, spent_s)
        # A request that stays for longer also lengthens the passes of the others.
        pass_s, sequence_s = self._times.values[(PASS, SEQUENCE), 0]
        lost_s = max(self._times.curves.excess(spent_s).mean, 0)
        self._lost_s += lost_s
        if not work.interval.reporting.live_decode:  # the load that a request met is then easily taken for the setting
            alone_std, batched_std = self._params.late_std
            self._late_std_s += lost_s * (batched_std + (alone_std - batched_std) / work.sequences)
        self._batching_s += lost_s * (work.sequences - 1) * sequence_s / (pass_s + sequence_s)

    def _follow_queue(self, work: Work, spent_s: Array) -> None:
        """A request that waits for a free slot starts late by all that those before it have lost.

        The replay has no limit on slots. Its queue is one of prompts, which keeps the GPUs reading while it lasts.
        """
        interval, params = work.interval, self._params
        self._carried_s += spent_s / work.sequences
        self._most_running = max(self._most_running, interval.running)
        full = max(interval.running, work.running_before) >= params.full_share * self._most_running
        if not work.queued:
            self._carried_s *= max(1 - work.prefills / interval.running, 0) if interval.running else 0
        elif full or self._times.leaves_time(work):
            joined = max(interval.waiting - work.waiting_before + work.prefills, 0)
            self._inherited.add(joined * self._carried_s, work.busy_s)

    def replayed(self, counterfactual: Counterfactual, burstiness: float) -> None:
        """Requests that arrive together are delayed together, so the variance is estimated by batch means."""
        whole_s, direct_s = counterfactual.delays_s()
        arrivals_s = counterfactual.requests.arrivals_s
        batches = (arrivals_s // self._params.batch_s - arrivals_s[0] // self._params.batch_s).astype(int)
        self._burstiness = burstiness
        by_chance_s = whole_s - self._params.sure_share * direct_s
        self._replayed = np.array([whole_s, direct_s, by_chance_s * np.bincount(batches, by_chance_s)[batches]])

    def forget(self, count: int) -> None:
        self._forgotten += self._replayed[:, :count].sum(axis=1)
        self._replayed = self._replayed[:, count:]

    @property
    def added_s(self) -> Uncertain:
        direct = self._direct.estimate
        whole_s, replayed_s, variance_s2 = self._forgotten + self._replayed.sum(axis=1)
        direct_s, replayed_s = max(direct.mean, 0), max(replayed_s, 1e-9)
        factor = max(whole_s / replayed_s, 1) * (1 + self._batching_s / max(self._lost_s, 1e-9))
        model_s = self._params.queue_std * (factor - self._params.sure_share) * direct_s
        model_s += self._params.burst_std * self._burstiness * factor * direct_s
        model_s += self._late_std_s / max(self._lost_s, 1e-9) * factor * direct_s
        chance_s2 = max(variance_s2, 0) * (direct_s / replayed_s) ** 2
        added = Uncertain(float(factor * direct_s), float(factor**2 * direct.variance + model_s**2 + chance_s2))
        inherited_s = max(self._inherited.estimate.mean, 0)
        return added + Uncertain(inherited_s, (self._params.inherited_std * inherited_s) ** 2)
