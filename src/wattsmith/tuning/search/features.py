"""The ways in which two configurations can differ, as coordinates that a model can weigh.

Features come from the parameters' values, never from their names. Each has a thermometer encoding, in a few columns
that fill one after another, so that a squared distance between rows grows with the feature's difference.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wattsmith.core.outcome import Value
from wattsmith.tuning.space import Rows, Space

Floats = NDArray[np.float64]
Points = NDArray[np.float32]

SAMPLED_ROWS = 1000  # rows that show each feature's range
MAX_CATEGORIES = 32  # a text parameter with more values is treated as ordered
MAX_PAIRS = 45
MAX_COUNT = 8  # a size up to this is a count, such as of tiles, and need not be a power of two
MIN_LOG_RATIO = 1e-4  # ratio of values that single precision tells apart
OWN_COLUMNS = 16
PAIR_COLUMNS = 8
ROUND_WEIGHT = 1.5
PAIRS_WEIGHT = 2.0  # of all pairs together, for each size
PAIR_PRIOR_STD = 3.0


@dataclass(frozen=True)
class _Feature:
    """A sum of terms, each a parameter's place and a number for each of its values."""

    terms: Sequence[tuple[int, NDArray[np.floating[Any]]]]
    weight: float = 1.0  # before any evidence
    prior_std: float = 1.0  # of the weight's logarithm
    columns: int = OWN_COLUMNS  # at most
    ordered: bool = True

    def of(self, codes: Rows) -> Floats:
        return np.asarray(sum(numbers[codes[:, at]] for at, numbers in self.terms))


class Features:
    def __init__(self, space: Space, rng: np.random.Generator) -> None:
        self.space = space
        numbers = [_numbers(values) for values in space.parameters.values()]
        sizes = {at: one for at, one in enumerate(numbers) if one is not None and _is_size(one)}
        self._odd = _Feature(
            [(at, np.where(_is_round(one) | (one <= MAX_COUNT), 0.0, 1.0)) for at, one in sizes.items()]
        )
        codes = space.codes_of(rng.choice(len(space), min(len(space), SAMPLED_ROWS), replace=False))
        every = [*_own(space, numbers), *_of_sizes(sizes, rng)]
        self._features = [one for one in every if np.ptp(one.of(codes)) > MIN_LOG_RATIO]
        knots = [_knots(one, codes) for one in self._features]
        self.weights = np.array([one.weight for one in self._features])
        self.prior_stds = np.array([one.prior_std for one in self._features])
        self.owners = np.repeat(np.arange(len(knots)), [len(one) - 1 for one in knots])  # each column's feature
        self._lows = np.concatenate([one[:-1] for one in knots])
        self._widths = np.concatenate([np.diff(one) for one in knots])
        self._categorical = np.flatnonzero([not self._features[at].ordered for at in self.owners])
        encoded = self._encoded(codes)
        # Two rows drawn at random are 1 apart in each feature, on average.
        spreads = 2 * np.bincount(self.owners, self._widths * encoded.var(0))
        self._centres = encoded.mean(0)
        self._scales = np.sqrt(self._widths / spreads[self.owners]).astype(np.float32)

    def points(self, rows: Rows) -> Points:
        return np.asarray((self._encoded(self.space.codes_of(rows)) - self._centres) * self._scales)

    def oddness(self, rows: Rows) -> Floats:
        """How many of a row's sizes are no power of two, which suits warps, banks and cache lines less often."""
        return np.zeros(len(rows)) + self._odd.of(self.space.codes_of(rows))

    def _encoded(self, codes: Rows) -> Points:
        levels = np.array([one.of(codes) for one in self._features], np.float32)[self.owners]
        levels -= self._lows.astype(np.float32)[:, None]
        levels /= self._widths.astype(np.float32)[:, None]
        levels[self._categorical] = levels[self._categorical] == 0
        return np.asarray(levels.clip(0, 1, out=levels).T)


def _own(space: Space, numbers: Sequence[Floats | None]) -> Iterator[_Feature]:
    for at, values in enumerate(numbers):
        places = np.arange(space.sizes[at], dtype=float)
        if values is None:
            yield _Feature([(at, places)], ordered=len(places) > MAX_CATEGORIES)
        elif values[0] > 0 and (np.diff(logs := np.log(values)) > MIN_LOG_RATIO).all():
            yield _Feature([(at, logs)])
        else:
            yield _Feature([(at, places)])


def _of_sizes(sizes: dict[int, Floats], rng: np.random.Generator) -> Iterator[_Feature]:
    """Threads in a block are a product of two sizes, and work per thread a ratio. Few pairs matter, but those a lot."""
    for at, values in sizes.items():
        yield _Feature([(at, _is_round(values).astype(float))], ROUND_WEIGHT)
    pairs = rng.permutation(list(combinations(sizes, 2)))[:MAX_PAIRS].tolist()
    for first, second in pairs:
        for sign in (1, -1):
            terms = (first, np.log2(sizes[first])), (second, sign * np.log2(sizes[second]))
            yield _Feature(terms, PAIRS_WEIGHT * len(sizes) / (2 * len(pairs)), PAIR_PRIOR_STD, PAIR_COLUMNS)


def _knots(feature: _Feature, codes: Rows) -> Floats:
    levels = np.unique(feature.of(codes).round(6))
    if not feature.ordered:
        return np.arange(levels[-1] + 2)
    return levels if len(levels) <= feature.columns + 1 else np.linspace(levels[0], levels[-1], feature.columns + 1)


def _numbers(values: Sequence[Value]) -> Floats | None:
    numbers = np.array([np.nan if isinstance(value, str) else value for value in values], float)
    return numbers if np.isfinite(numbers).all() else None


def _is_size(values: Floats) -> bool:
    return bool(values[0] > 0 and _is_round(values).sum() >= 2)


def _is_round(values: Floats) -> NDArray[np.bool_]:
    """Which are powers of two."""
    return np.asarray(np.frexp(values)[0] == 0.5)
