"""The GPUs' power at each candidate, while idle, decoding and reading prompts, and the energy saved so far."""

import numpy as np

from wattsmith.governor.account import Uncertain
from wattsmith.governor.knots import Array
from wattsmith.serving.candidates import Candidates
from wattsmith.serving.curves import CurveFilter, Excess
from wattsmith.serving.params import ModelParams
from wattsmith.serving.recorder import EnergyReading

IDLING, DECODING, PREFILLING = range(3)
IDLE_SHARE = 0.3  # of the busy power: a first guess
EDGE_S = 0.2  # how well the start or the end of work is known, from the utilisation


class Powers:
    def __init__(self, candidates: Candidates, params: ModelParams) -> None:
        priors = params.by_limit if candidates.by_limit else params.by_clock
        self.curves = CurveFilter(priors.powers, params.power_walks, candidates.log_ratios, params)
        self._excess = Excess(self.curves, params.forget_s / 4)
        self._params = params

    def learn(self, reading: EnergyReading, prefill_s: Array) -> None:
        """`prefill_s` is the part of its busy time, by candidate, that went to prompts."""
        energy_j, idle_s, busy_s, edges = reading
        seconds = float(idle_s.sum() + busy_s.sum())
        prefill_s = np.minimum(prefill_s, busy_s)
        amounts = np.vstack([idle_s, busy_s - prefill_s, prefill_s])
        if not (energy_j > 0 and seconds > 0):
            self._excess.add(amounts * self.curves.values, seconds)
            return
        busy_w = energy_j / float(busy_s.sum() + IDLE_SHARE * idle_s.sum())
        for part, watts in enumerate((IDLE_SHARE * busy_w, busy_w, busy_w)):
            self.curves.guess(part, watts)
        self.curves.drift(seconds)
        variance = self._params.power_noise**2 + edges * (EDGE_S * self.curves.values[DECODING, 0] / energy_j) ** 2
        self.curves.update("edges" if edges else "busy" if busy_s.any() else "idle", energy_j, amounts, variance)
        used_j = amounts * self.curves.values
        self._excess.add(used_j * energy_j / used_j.sum(), seconds)

    @property
    def avoided_j(self) -> Uncertain:
        """By lower power alone, as if the work had taken no longer."""
        excess = self._excess.estimate
        return Uncertain(-excess.mean, excess.variance)
