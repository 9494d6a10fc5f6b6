"""Measure a known period by template matching, as the clocks stretch it.

Finding a period takes many iterations. Once their shape is known, two are enough to say how long one now lasts: the
trace is matched against that shape at every length that the clocks allow, and at every phase.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wattsmith.progress.period.series import Floats, Series

BINS = 48
MAX_CYCLES = 16  # over more, the steps' own scatter blurs the shape
MIN_CYCLES, MIN_SAMPLES = 2.1, 26
SIGNIFICANT = 13.0  # the logarithm of the likelihood ratio of a match, against no shape at all
MIN_FIT = 0.5  # of the share of the variance that the shape usually explains
MAX_STD = 0.04  # of the period's logarithm
VARIANCE_INFLATION = 2.0  # the fit's variance knows nothing of how the shape changes with the clock
FORGETTING = 0.8  # the weight that the template keeps at each match
TEMPER = 0.35  # of the likelihood, as residuals are not independent between samples, nor between channels
_TURNS = (np.arange(BINS)[:, None] + np.arange(BINS)) % BINS
_APART = np.minimum(np.arange(BINS), BINS - np.arange(BINS))[(np.arange(BINS)[:, None] - np.arange(BINS)) % BINS]


@dataclass(frozen=True)
class PeriodMatch:
    period_s: float
    variance: float  # of its logarithm
    cycles: float


class _Template:
    """One channel over one iteration."""

    def __init__(self, finest: float) -> None:
        self._finest = finest  # in bins
        self._sums, self._counts = np.zeros(BINS), np.zeros(BINS)
        self._table: Floats | None = None

    def learn(self, sums: Floats, counts: Floats) -> None:
        self._sums, self._counts = FORGETTING * self._sums + sums, FORGETTING * self._counts + counts
        # A period of a whole number of refreshes is seen at a few phases only, however many samples there are.
        seen = np.flatnonzero(self._counts > 0.15 * self._counts.max())
        width = max(self._finest, 1.2 * BINS / self._counts.sum(), np.diff(seen, append=seen[0] + BINS).max() / 2)
        blur = np.exp(-0.5 * (_APART / width) ** 2) + 1e-9 / (1 + _APART) ** 2
        self._table = (blur @ self._sums / (blur @ self._counts))[_TURNS]

    def explains(self, sums: Floats, counts: Floats) -> Floats:
        """The share of the variance, at each length and phase. The values have mean 0 and variance 1."""
        if self._table is None:
            return np.zeros_like(sums)
        samples = counts[0].sum()
        spread = counts @ self._table**2 - (counts @ self._table) ** 2 / samples
        share: Floats = np.maximum(sums @ self._table, 0) ** 2 / (samples * np.maximum(spread, 1e-9))
        return np.minimum(share, 0.995)


class TemplateMatcher:
    def __init__(self, channels: Sequence[Series], period_s: float) -> None:
        """`channels` end with iterations of about `period_s`. The first is the power."""
        self._fit: float | None = None
        self._refresh_s = float(np.median(np.diff(channels[0].time_s)))
        self.period_s = period_s
        # Detail finer than the sensor's refresh is aliased, and would match the mirror image of the period as well.
        finest = max(0.6, BINS / self.refreshes / 5)
        self._templates = [_Template(finest) for _ in range(len(channels) + 1)]
        span_s = min(float(np.ptp(channels[0].time_s)), MAX_CYCLES * period_s)
        periods_s = period_s * np.exp(np.linspace(-0.03, 0.03, 25))
        folds = _folds(channels, periods_s, span_s)
        contrast = sum((sums**2 / np.maximum(counts, 1)).sum(axis=1) for sums, counts in filter(None, folds))
        best = int(np.argmax(contrast - 2 * np.linspace(-1, 1, 25) ** 2))
        self.period_s = float(periods_s[best])
        self._learn(folds, best, 0)

    @property
    def refreshes(self) -> float:
        """Of the power sensor, in one period."""
        return self.period_s / self._refresh_s

    @property
    def needs_s(self) -> float:
        """Of steady trace, for a match."""
        return max(MIN_CYCLES * self.period_s, MIN_SAMPLES * self._refresh_s)

    def match(self, channels: Sequence[Series], shorter: float, longer: float) -> PeriodMatch | None:
        """The period now, if it is within these logarithms of the last one."""
        if len(channels[0].time_s) < MIN_SAMPLES / 2:
            return None
        span_s = float(np.ptp(channels[0].time_s))
        span_s = min(span_s, max(MAX_CYCLES * self.period_s, self.needs_s))
        if span_s < self.period_s:
            return None
        stride = min(0.006, 2.5 * self.period_s / (BINS * span_s))
        stretches = np.arange(-shorter, longer + stride, stride)
        folds = _folds(channels, self.period_s * np.exp(stretches), span_s)
        log_likelihood, samples = np.zeros((len(stretches), BINS)), 0.0
        for template, fold in zip(self._templates, folds, strict=True):
            if fold:
                count = fold[1][0].sum()
                log_likelihood -= (count - 2) / 2 * np.log1p(-template.explains(*fold))
                samples += count
        length, phase = np.unravel_index(log_likelihood.argmax(), log_likelihood.shape)
        best = float(log_likelihood[length, phase])
        fit = -math.expm1(-2 * best / max(samples, 1))
        weights = np.exp(TEMPER * (log_likelihood - best)).sum(axis=1)
        weights /= weights.sum()
        stretch = float(weights @ stretches)
        variance = float(weights @ (stretches - stretch) ** 2) + stride**2 / 12
        inside = 0 < length < len(stretches) - 1
        if not inside or best < SIGNIFICANT or fit < MIN_FIT * (self._fit or 0) or variance > MAX_STD**2:
            return None
        self._fit = FORGETTING * (self._fit or fit) + (1 - FORGETTING) * fit
        self._learn(folds, int(length), int(phase))
        self.period_s *= math.exp(stretch)
        return PeriodMatch(self.period_s, VARIANCE_INFLATION * variance, span_s / self.period_s)

    def _learn(self, folds: Sequence[tuple[Floats, Floats] | None], length: int, phase: int) -> None:
        for template, fold in zip(self._templates, folds, strict=True):
            if fold:
                template.learn(np.roll(fold[0][length], phase), np.roll(fold[1][length], phase))


def _folds(channels: Sequence[Series], periods_s: Floats, span_s: float) -> list[tuple[Floats, Floats] | None]:
    """Sums and counts of the last samples, by period and phase: of the power less its dips, then of each channel."""
    end_s = float(channels[0].time_s[-1])
    rows = BINS * np.arange(len(periods_s))[:, None]
    folds: list[tuple[Floats, Floats] | None] = []
    for at, channel in enumerate((channels[0], *channels)):
        recent = channel.time_s >= end_s - span_s
        values = channel.values[recent] if at else without_dips(channel.values[recent])
        if len(values) < 5 or np.ptp(values) == 0:
            folds.append(None)
            continue
        turns = (channel.time_s[recent] - (end_s - span_s / 2)) / periods_s[:, None]
        cells = (rows + np.floor(turns * BINS).astype(np.intp) % BINS).ravel()
        scaled = np.tile((values - values.mean()) / values.std(), len(periods_s))
        size = BINS * len(periods_s)
        sums, counts = np.bincount(cells, scaled, size), np.bincount(cells, minlength=size)
        folds.append((sums.reshape(-1, BINS).astype(float), counts.reshape(-1, BINS).astype(float)))
    return folds


def without_dips(power_w: Floats) -> Floats:
    """A brief dip is caught by one sample in a few, and would outweigh a faint shape that is always there."""
    count = len(power_w)
    if not count:
        return power_w
    low, middle, high = np.sort(power_w)[[count // 5, count // 2, -1 - count // 5]]
    clipped: Floats = np.clip(power_w, middle - 0.8 * (high - low), middle + 0.8 * (high - low))
    return clipped
