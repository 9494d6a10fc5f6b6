"""Learn one curve from noisy evidence, and notice when it no longer fits."""

import math
from dataclasses import dataclass

import numpy as np

from wattsmith.governor.belief import ENERGY, TIME, Belief
from wattsmith.governor.grid import Array
from wattsmith.governor.priors import Prior

REPLAYED = 80  # evidence is kept, and weighed afresh as the noise becomes known, until there is this much
NOISE_MEMORY = 0.99
SETTLED = 4.0  # degrees of freedom before anything counts as a surprise
OUTLIER, TAMED = 4.0, 2.8  # in standard deviations
CUSUM_SLACK, CUSUM_ALARM = 0.9, 6.0


@dataclass
class Evidence:
    """One stretch of the job."""

    seconds: float
    row: Array  # where the knobs stood, on average
    value: float | None  # the logarithm that was measured, if it can be believed
    amount: float  # how many units of evidence that is: steps or seconds
    doubt: float = 0.0  # variance beyond the job's own scatter
    exposed_s: Array | None = None  # seconds at each knot that the time total is charged for
    exposed_j: Array | None = None  # the same in joules, for the energy total
    jump: float = 0.0  # how far the level may have shifted just before
    hint: tuple[float, float] | None = None  # a second sign of speed, and its variance


class Learner:
    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        self._history: list[Evidence] | None = []
        self._level: float | None = None
        self._weighed_at = self.noise = prior.noise**2
        self._rises = self._falls = 0.0
        self._restart()

    def _restart(self) -> None:
        self.belief = Belief(self._prior, self._level or 0.0)
        self._squares = self._freedom = self._last_surprise = 0.0

    @property
    def informed(self) -> bool:
        return self._level is not None

    @property
    def suspicion(self) -> float:
        """Above 1, the evidence has lain to one side for too long to be chance."""
        return max(self._rises, self._falls) / CUSUM_ALARM

    def forgive(self) -> None:
        self._rises = self._falls = 0.0

    def expected(self, row: Array) -> float:
        return self.belief.moments(self.belief.reading(row))[0]

    def believes(self, evidence: Evidence) -> bool:
        """Whether evidence fits what is known. Either way it counts towards `suspicion`."""
        if evidence.value is None:
            return False
        if self._freedom < SETTLED or evidence.jump:
            return True
        noise = self.noise / evidence.amount + evidence.doubt + self._prior.least_change**2
        surprise = self._surprise(self.belief.reading(evidence.row), evidence.value, noise)[0]
        clipped = max(-OUTLIER, min(OUTLIER, surprise))
        self._rises = max(0, self._rises + clipped - CUSUM_SLACK)
        self._falls = max(0, self._falls - clipped - CUSUM_SLACK)
        return abs(surprise) < OUTLIER

    def add(self, evidence: Evidence) -> None:
        if self._level is None and evidence.value is not None:
            self._level = evidence.value
            self.belief.means[:, self.belief.knots] = evidence.value
        self._weigh(evidence)
        self._estimate_noise()
        if self._history is None:
            return
        self._history.append(evidence)
        for _ in range(4):
            if abs(math.log(self.noise / self._weighed_at)) < 0.4:
                break
            self._weighed_at = self.noise
            self._restart()
            for past in self._history:
                self._weigh(past)
            self._estimate_noise()
        if len(self._history) >= REPLAYED:
            self._history = None

    def _estimate_noise(self) -> None:
        # One degree of freedom is held back, so that a few quiet steps do not pass for a quiet job.
        self.noise = (self._prior.noise**2 * 0.5 + self._squares) / max(self._freedom - 0.5, 0.5)

    def _surprise(self, reading: Array, value: float, noise: float) -> tuple[float, float, float]:
        """How many standard deviations off a value is, with the plain error and the variance of the forecast."""
        belief = self.belief
        errors = value - belief.means @ reading
        error = float(belief.weights @ errors)
        within = float(reading @ belief.covariance @ reading)
        variance = within + float(belief.weights @ (errors - error) ** 2)
        # A value that one plausible shape explains, such as a knee, is no surprise however far off the mean it lies.
        explained = float(belief.weights @ np.exp(-(errors**2) / (2 * (within + noise))))
        squared = min(error**2 / (variance + noise), -2 * math.log(explained + 1e-300))
        return math.copysign(math.sqrt(max(squared, 0)), error), error, variance

    def _weigh(self, evidence: Evidence) -> None:
        belief = self.belief
        belief.age(evidence.seconds)
        belief.allow_jump(evidence.jump)
        if evidence.value is not None:
            self._update(evidence, evidence.value)
            # A hint is heeded only where the marks are too noisy to do without it.
            if evidence.hint and evidence.hint[1] < self.noise / evidence.amount:
                belief.hint(evidence.row, *evidence.hint)
        # A second at a knot where the curve is c stands for exp(-c) seconds as found. The total takes the tangent of
        # the difference, which errs on the side of more time lost. Joules likewise.
        curve = belief.curve()
        kept = np.exp(-curve)
        for which, exposed in ((TIME, evidence.exposed_s), (ENERGY, evidence.exposed_j)):
            if exposed is not None:
                belief.accrue(which, exposed * kept, float(exposed @ (1 - kept - kept * curve)))

    def _update(self, evidence: Evidence, value: float) -> None:
        reading, own = self.belief.reading(evidence.row), self.noise / evidence.amount
        noise = own + evidence.doubt
        surprise, error, variance = self._surprise(reading, value, noise)
        share = own / (variance + noise)
        square = error**2 * share**2 * evidence.amount
        if self._freedom >= SETTLED:
            square = min(square, TAMED**2 * self.noise)
            if surprise * self._last_surprise > TAMED**2:
                self.belief.allow_jump(error)
                self.belief.allow_bend(evidence.row, error)
            else:
                noise *= max(1, (surprise / TAMED) ** 2)
        self._squares = NOISE_MEMORY * self._squares + square
        self._freedom = NOISE_MEMORY * self._freedom + share
        self._last_surprise = surprise
        self.belief.update(reading, value, noise)
