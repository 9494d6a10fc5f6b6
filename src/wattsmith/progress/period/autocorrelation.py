"""A trace's normalised autocorrelation, filtered to the scale of one candidate period."""

from functools import cached_property

import numpy as np

from wattsmith.progress.period.grid import SampleGrid
from wattsmith.progress.period.series import Floats, quantile

DETAIL = 12  # a smoothed view blurs a twelfth of the period, so that a few percent of jitter does not hide a match
CELLS_IN_VIEW = 32
MIN_REPEAT = 0.3  # the correlation at which a channel shows a repeat
JITTER = 0.03  # of a lag: how far from it the best match is sought
MAX_ENERGY = 1.5  # times the usual energy of an iteration


def moving_mean(rows: Floats, width: float) -> Floats:
    """Centred, and held level at both ends."""
    cells = rows.shape[1]
    count = min(cells, max(1, round(width)))
    sums = np.zeros((len(rows), cells + 1))
    np.cumsum(rows, axis=1, out=sums[:, 1:])
    means, first = np.empty_like(rows), count // 2
    last = first + cells - count
    means[:, first : last + 1] = (sums[:, count:] - sums[:, :-count]) / count
    means[:, :first], means[:, last + 1 :] = means[:, first, None], means[:, last, None]
    return means


def fft_size(cells: int) -> int:
    size = 1 << (cells - 1).bit_length()
    return next(fit for fit in (size // 8 * 5, size // 4 * 3, size) if fit >= cells)


def peaks(curve: Floats) -> np.typing.NDArray[np.intp]:
    return np.flatnonzero((curve[1:-1] > curve[:-2]) & (curve[1:-1] >= curve[2:])) + 1


class Autocorrelation:
    """The channels without what is slower than `period`, and with pauses and one-off events turned down.

    Both steps use means over exactly one period, so they leave a signal of that period as it is. Lags and periods
    are in cells of the grid, also where the view keeps only every `step`-th cell.
    """

    def __init__(
        self, grid: SampleGrid, period: float, first: int, last: int, smooth: bool = True, keep: int = 1
    ) -> None:
        rows = grid.rows[:, first:last]
        count = max(1, min(round(period), last - first))
        iterations = rows[:, : (last - first) // count * count].reshape(len(rows), -1, count)[:, :: 1 + 20 // count]
        self.swing = quantile(np.ptp(iterations, axis=2), 0.7)
        self.level = rows.mean(axis=1)
        self.cells, self.period = last - first, period
        self.step = max(1, int(period / CELLS_IN_VIEW)) if smooth else 1
        if smooth and period > 1.5 * DETAIL:
            blurs = np.maximum(period / DETAIL, np.minimum(2 * grid.refresh, period / 6))
            rows = np.array(
                [moving_mean(row[None], blur)[0, :: self.step] for row, blur in zip(rows, blurs, strict=True)]
            )
        self._slow = moving_mean(rows, keep * period / self.step)
        rows = np.where((self.swing > grid.ripple)[:, None], rows - self._slow, 0.0)
        local = moving_mean(rows * rows, keep * period / self.step)
        self.variance = quantile(local, 0.7)
        self._floor = grid.floor
        max_energy = (MAX_ENERGY * self.variance + grid.floor)[:, None]
        self.rows: Floats = rows * np.sqrt(max_energy / np.maximum(local, max_energy))
        self._lags = int(min(0.75 * rows.shape[1], max(12 * period / self.step, 160))) + 1

    @cached_property
    def spectrum(self) -> Floats:
        lines = np.fft.rfft(self.rows, fft_size(self.rows.shape[1] + self._lags))
        return np.asarray(lines.real**2 + lines.imag**2)

    @cached_property
    def curve(self) -> Floats:
        """For each channel and lag in steps: 1 for an exact repeat, and about 0 for no relation."""
        count, lags = self.rows.shape[1], self._lags
        products = np.fft.irfft(self.spectrum)[:, :lags]
        energy = np.cumsum(self.rows * self.rows, axis=1)
        both = energy[:, ::-1][:, :lags] + energy[:, -1:]
        both[:, 1:] -= energy[:, : lags - 1]
        return np.asarray(products / (both / 2 + self._floor[:, None] * (count - np.arange(lags))))

    @property
    def longest_lag(self) -> float:
        return float((self.curve.shape[1] - 1) * self.step)

    def at(self, lag: float) -> Floats:
        place = min(lag, self.longest_lag) / self.step
        below = min(int(place), self.curve.shape[1] - 2)
        return np.asarray(self.curve[:, below] + (place - below) * (self.curve[:, below + 1] - self.curve[:, below]))

    def each(self, lags: Floats) -> Floats:
        """Each channel at a lag of its own."""
        places = np.minimum(np.abs(lags) / self.step, self._lags - 1.001)
        rows, below = np.arange(len(lags)), places.astype(int)
        return np.asarray(
            self.curve[rows, below] * (below + 1 - places) + self.curve[rows, below + 1] * (places - below)
        )

    def near(self, lag: float, within: float) -> Floats:
        """The best match within a distance of `lag`."""
        close = self.curve[:, int((lag - within) / self.step) + 1 : int((lag + within) / self.step) + 1]
        return np.asarray(np.maximum(self.at(lag), close.max(axis=1, initial=-1.0)))

    @cached_property
    def _freedom_per_cell(self) -> Floats:
        # Bartlett's formula, lowered for spiky signals: one spike is one observation, however sharp it is.
        memory = (2 * (self.curve[:, : int(self.period / self.step / 2) + 1] ** 2).sum(axis=1) - 1).clip(1) * self.step
        squares = self.rows * self.rows
        evenness = 4 * squares.mean(axis=1) ** 2 / ((squares * squares).mean(axis=1) + 1e-300)
        return np.asarray(np.minimum(evenness, 1) / memory)

    def freedom(self, lag: float) -> Floats:
        """How many independent observations the match at this lag rests on."""
        return np.maximum(self._freedom_per_cell * (self.cells - lag), 1e-3)

    def repeats(self) -> Floats:
        """How many iterations' worth of activity each channel holds."""
        energy = (self.rows * self.rows).sum(axis=1) * self.step
        return np.asarray(energy / ((self.variance + self._floor) * self.period))

    def slower_variance(self) -> Floats:
        """The variance of what was left out as too slow, not counting its rare extremes."""
        return np.asarray(((quantile(self._slow, 0.95) - quantile(self._slow, 0.05)) / 3) ** 2)

    def agreement(self, lag: float, weights: Floats) -> tuple[Floats, Floats]:
        """Step by step, the product with the trace a lag later and the energy of both, in usual variances."""
        shift = max(1, round(lag / self.step))
        early, late = self.rows[:, :-shift], self.rows[:, shift:]
        scale = weights / (self.variance + self._floor)
        return scale @ (early * late), scale @ (early * early + late * late) / 2
