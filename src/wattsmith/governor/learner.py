"""Learn one curve from noisy evidence, and notice when it no longer fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wattsmith.governor.belief import ENERGY, TIME, Belief
from wattsmith.governor.grid import Array
from wattsmith.governor.priors import Prior
from wattsmith.progress.reading import Reading

REPLAYED = 80  # evidence is kept, and weighed afresh as the noise becomes known, until there is this much
NOISE_MEMORY = 0.99
SETTLED = 4.0  # degrees of freedom before anything counts as a surprise
OUTLIER, TAMED = 4.0, 2.8  # in standard deviations
CUSUM_SLACK, CUSUM_ALARM = 0.9, 6.0


@dataclass(frozen=True)
class Evidence:
    """One stretch of the job."""

    seconds: float
    row: Array  # where the knobs stood, on average
    readings: Sequence[Reading] = ()  # those that can be believed
    exposed_s: Array | None = None  # seconds at each knot that the time total is charged for
    exposed_j: Array | None = None  # the same in joules, for the energy total


@dataclass
class _Stream:
    """What is known of one sign, apart from its place in the belief."""

    origin: float  # its first value
    noise: float  # the variance of one unit of it
    weighed_at: float
    squares: float = 0.0
    freedom: float = 0.0
    last_surprise: float = 0.0


class Learner:
    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        self._history: list[Evidence] | None = []
        self._streams: dict[str, _Stream] = {}
        self._rises = self._falls = 0.0
        self.belief = Belief(prior)

    @property
    def informed(self) -> bool:
        return bool(self._streams)

    def knows(self, sign: str) -> bool:
        return sign in self._streams

    @property
    def young(self) -> bool:
        """Whether all the evidence is still at hand, so that another prior can be put under it."""
        return self._history is not None

    @property
    def suspicion(self) -> float:
        """Above 1, the evidence has lain to one side for too long to be chance."""
        return max(self._rises, self._falls) / CUSUM_ALARM

    def forgive(self) -> None:
        self._rises = self._falls = 0.0

    def noise(self, sign: str) -> float:
        return self._streams[sign].noise if self.knows(sign) else self._prior.sensors[sign].noise ** 2

    def variance(self, reading: Reading) -> float:
        return self.noise(reading.sign) / reading.amount + reading.doubt

    def expected(self, sign: str, row: Array) -> tuple[float, float]:
        """What a sign that is known would show at `row`, and the variance of that."""
        mean, variance = self._forecast(sign, row)[2:]
        return self._streams[sign].origin + mean, variance

    def believes(self, row: Array, reading: Reading) -> bool:
        """Whether a reading fits what is known. Either way it counts towards `suspicion`."""
        if not self.knows(reading.sign) or self._streams[reading.sign].freedom < SETTLED or reading.jump:
            return True
        noise = self.variance(reading) + self._prior.sensors[reading.sign].least_change ** 2
        surprise = self._surprise(row, reading, noise)[0]
        clipped = max(-OUTLIER, min(OUTLIER, surprise))
        self._rises = max(0, self._rises + clipped - CUSUM_SLACK)
        self._falls = max(0, self._falls - clipped - CUSUM_SLACK)
        return abs(surprise) < OUTLIER

    def add(self, evidence: Evidence) -> None:
        for reading in evidence.readings:
            noise = self.noise(reading.sign)
            self._streams.setdefault(reading.sign, _Stream(reading.value, noise, noise))
        self._weigh(evidence)
        self._estimate_noise()
        if self._history is None:
            return
        self._history.append(evidence)
        for _ in range(4):
            if all(abs(math.log(stream.noise / stream.weighed_at)) < 0.4 for stream in self._streams.values()):
                break
            self.start_from(self._prior)
        if len(self._history) >= REPLAYED:
            self._history = None

    def start_from(self, prior: Prior) -> None:
        """Weigh all the evidence afresh, while it is young."""
        if self._history is None:
            return
        self._prior, self.belief = prior, Belief(prior)
        self._streams = {sign: _Stream(old.origin, old.noise, old.noise) for sign, old in self._streams.items()}
        for past in self._history:
            self._weigh(past)
        self._estimate_noise()

    def _estimate_noise(self) -> None:
        for sign, stream in self._streams.items():
            guess = self._prior.sensors[sign].noise
            # One degree of freedom is held back, so that a few quiet steps do not pass for a quiet job.
            stream.noise = (guess**2 * 0.5 + stream.squares) / max(stream.freedom - 0.5, 0.5)

    def _forecast(self, sign: str, row: Array) -> tuple[Array, float, float, float]:
        """What each shape expects and the variance about that, then the mean and variance over all shapes."""
        shown, within = self.belief.forecast(sign, row)
        mean = float(self.belief.weights @ shown)
        return shown, within, mean, within + float(self.belief.weights @ (shown - mean) ** 2)

    def _surprise(self, row: Array, reading: Reading, noise: float) -> tuple[float, float, float]:
        """How many standard deviations off a reading is, with the plain error and the variance of the forecast."""
        shown, within, mean, variance = self._forecast(reading.sign, row)
        value = reading.value - self._streams[reading.sign].origin
        # A value that one plausible shape explains, such as a knee, is no surprise however far off the mean it lies.
        explained = float(self.belief.weights @ np.exp(-((value - shown) ** 2) / (2 * (within + noise))))
        squared = min((value - mean) ** 2 / (variance + noise), -2 * math.log(explained + 1e-300))
        return math.copysign(math.sqrt(max(squared, 0)), value - mean), value - mean, variance

    def _weigh(self, evidence: Evidence) -> None:
        belief = self.belief
        belief.age(evidence.seconds)
        for reading in evidence.readings:
            belief.allow_jump(reading.sign, reading.jump)
            self._update(evidence.row, reading)
        # A second at a knot where the curve is c stands for exp(-c) seconds as found. The total takes the tangent of
        # the difference, which errs on the side of more time lost. Joules likewise.
        curve = belief.curve()
        kept = np.exp(-curve)
        for which, exposed in ((TIME, evidence.exposed_s), (ENERGY, evidence.exposed_j)):
            if exposed is not None:
                belief.accrue(which, exposed * kept, float(exposed @ (1 - kept - kept * curve)))

    def _update(self, row: Array, reading: Reading) -> None:
        stream, noise = self._streams[reading.sign], self.variance(reading)
        surprise, error, variance = self._surprise(row, reading, noise)
        share = stream.noise / reading.amount / (variance + noise)
        square = error**2 * share**2 * reading.amount
        if stream.freedom >= SETTLED:
            square = min(square, TAMED**2 * stream.noise)
            if surprise * stream.last_surprise > TAMED**2:
                self.belief.allow_jump(reading.sign, error)
                self.belief.allow_bend(row, error)
            else:
                noise *= max(1, (surprise / TAMED) ** 2)
        stream.squares = NOISE_MEMORY * stream.squares + square
        stream.freedom = NOISE_MEMORY * stream.freedom + share
        stream.last_surprise = surprise
        self.belief.update(reading.sign, row, reading.value - stream.origin, noise)
