"""Which setting was in force at each moment of the recent past, and what the GPUs were doing."""

from enum import IntEnum

import numpy as np

from wattsmith.governor.knots import Array

MIN_BUSY = 0.02  # a request can come and go between two readings of the utilisation
MAX_SPANS = 32  # a sample of so many stands for more
WAKE_SLACK_S, WAKE_MEMORY_S = 0.5, 2.0  # how far after and before the arrivals' span a wake-up may lie
COLUMNS = START, END, CANDIDATE, BUSY_SHARE, MODE, RUNNING = range(6)
TRIM_EVERY = 64  # rows


class Mode(IntEnum):
    """Why a setting was in force. The first two are also the rows of what is weighed for one decision."""

    BUSY = 0
    IDLE = 1
    HELD = 2  # as found, for overload or for want of metrics


class SettingHistory:
    """A row for each stretch between two observations."""

    def __init__(self, candidates: int) -> None:
        self._candidates = candidates
        self._rows = np.zeros((0, len(COLUMNS)))
        self.woke_s: list[float] = []  # when idle GPUs began to work, for arrivals that have not been drawn yet
        self._new: list[tuple[float, ...]] = []

    def add(self, from_s: float, to_s: float, candidate: int, busy: float, mode: Mode, running: float) -> None:
        if to_s > from_s:
            self._new.append((from_s, to_s, candidate, busy, mode, running))

    @property
    def rows(self) -> Array:
        if self._new:
            self._rows, self._new = np.vstack([self._rows, self._new]), []
        return self._rows

    def trim(self, time_s: float) -> None:
        """What came before that time is no longer needed."""
        if len(self._new) > TRIM_EVERY or (len(self._rows) and self._rows[0, END] < time_s):
            rows = self.rows
            self._rows = rows[min(int(np.searchsorted(rows[:, END], time_s)), len(rows) - 1) :]
            self.woke_s = [at_s for at_s in self.woke_s if at_s > time_s]

    def _between(self, from_s: float, to_s: float) -> tuple[Array, Array]:
        """The rows of that time, and for how long each is in it."""
        rows = self.rows
        rows = rows[np.searchsorted(rows[:, END], from_s) :]
        return rows, np.maximum(np.minimum(rows[:, END], to_s) - np.maximum(rows[:, START], from_s), 0)

    def seconds(self, from_s: float, to_s: float) -> tuple[Array, Array]:
        """The idle and the busy time at each candidate."""
        rows, seconds = self._between(from_s, to_s)
        return self._by_candidate(rows, seconds * (1 - rows[:, BUSY_SHARE])), self._by_candidate(
            rows, seconds * rows[:, BUSY_SHARE]
        )

    def shares(self, from_s: float, to_s: float, running: tuple[float, float] = (1, 1)) -> Array:
        """Each candidate's share of the requests' time, given how many were `running` at the start and at the end."""
        rows, seconds = self._between(from_s, to_s)
        busy_s = seconds * np.maximum(rows[:, BUSY_SHARE], MIN_BUSY)
        along = (np.cumsum(busy_s) - busy_s / 2) / max(busy_s.sum(), 1e-9)
        weights = busy_s * np.maximum(running[0] + along * (running[1] - running[0]), 1)
        return self._shares(rows, weights, to_s - from_s - seconds.sum())

    def shares_after(self, times_s: Array, length_s: float) -> Array:
        """Each candidate's share of the spans of one length that begin at those times."""
        times_s = times_s[:: len(times_s) // MAX_SPANS + 1, None]
        rows = self.rows[np.searchsorted(self.rows[:, END], times_s.min(initial=np.inf)) :]
        seconds = np.minimum(rows[:, END], times_s + length_s) - np.maximum(rows[:, START], times_s)
        seconds = np.maximum(seconds, 0).sum(axis=0)
        weights = seconds * np.clip(2 * rows[:, BUSY_SHARE], MIN_BUSY, 1)  # work began in a stretch that is half busy
        return self._shares(rows, weights, len(times_s) * length_s - seconds.sum())

    def _shares(self, rows: Array, weights: Array, unseen_s: float) -> Array:
        """Time before the history was as found."""
        shares = self._by_candidate(rows, weights)
        shares[0] += max(unseen_s, 1e-9)
        shares /= shares.sum()
        return shares

    def arrivals(self, from_s: float, to_s: float, count: int, rng: np.random.Generator) -> Array:
        """Draw so many times of arrival. One has woken the GPUs each time, and the rest came while they were busy."""
        due_s = [at_s for at_s in self.woke_s if at_s < to_s + WAKE_SLACK_S]
        waking_s = [at_s for at_s in due_s if at_s > from_s - WAKE_MEMORY_S][:count]
        if count:
            self.woke_s = [at_s for at_s in self.woke_s if at_s > max(waking_s, default=from_s)]
        if waking_s:
            from_s, to_s = max(from_s, waking_s[0]), max(to_s, waking_s[0] + WAKE_SLACK_S)
        elif count and self.seconds(from_s, to_s)[1].sum() < MIN_BUSY:  # they must have come later
            rows = self._between(from_s, np.inf)[0]
            to_s = max(to_s, min(rows[rows[:, BUSY_SHARE] > 0, END], default=to_s))
        rows, seconds = self._between(from_s, to_s)
        weights = np.cumsum([1e-9, *(seconds * np.maximum(rows[:, BUSY_SHARE] ** 2, MIN_BUSY))])
        ends_s = [from_s, *np.minimum(rows[:, END], to_s)]
        others_s = np.interp(rng.uniform(0, weights[-1], count - len(waking_s)), weights, ends_s)
        return np.sort([*waking_s, *others_s])

    def mean_running(self, from_s: float, to_s: float) -> float:
        rows, seconds = self._between(from_s, to_s)
        return float(seconds @ rows[:, RUNNING] / max(seconds.sum(), 1e-9))

    def _by_candidate(self, rows: Array, weights: Array) -> Array:
        sums: Array = np.bincount(rows[:, CANDIDATE].astype(int), weights, self._candidates).astype(float)
        return sums
