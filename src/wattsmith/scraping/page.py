"""Read a page of Prometheus metrics, and turn two readings of it into what happened between them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from wattsmith.core.serving import Histogram, ServerCounts
from wattsmith.scraping.engines import ENGINES, GAUGES, HISTOGRAMS, Engine

MAX_SERIES = 20_000  # of those that are read
MAX_LABELS = 2000  # characters, of one series
RANKS = ("tp_rank", "pp_rank", "moe_ep_rank")  # series that differ only in these repeat one another
UNITS = {"_us": 1e-6, "_ms": 1e-3}
TO_STEER = ("waiting", "prefill_tokens", "prefill_s")

Labels = frozenset[tuple[str, str]]
Series = dict[str, dict[Labels, float]]  # by name, without the prefix


class Malformed(ValueError):
    pass


@dataclass(frozen=True)
class Page:
    engine: Engine
    series: Series

    def value(self, name: str) -> float | None:
        return _evaluate(self.engine, name, self.series)

    @property
    def can_steer(self) -> bool:
        return all(_evaluate(self.engine, name, self.series) is not None for name in TO_STEER)

    def since(self, earlier: "Page | None") -> tuple[ServerCounts, bool]:
        """The counts since an earlier page or since the server began, and whether it has restarted meanwhile."""
        gauges = _names(self.engine, GAUGES)
        counters = {name: values for name, values in self.series.items() if name not in gauges}
        before = earlier.series if earlier and earlier.engine is self.engine else {}
        restarted = {
            _without(labels, "le")
            for name, values in counters.items()
            for labels, value in values.items()
            if value < before.get(name, {}).get(labels, 0)
        }
        if not restarted and before.keys() - gauges - counters.keys():
            raise Malformed("some of its series have gone")

        def start(name: str, labels: Labels) -> float:
            return 0.0 if any(fallen <= labels for fallen in restarted) else before.get(name, {}).get(labels, 0.0)

        rises = {
            name: {at: value - start(name, at) for at, value in values.items()} for name, values in counters.items()
        }
        sums = {
            name: _evaluate(self.engine, name, rises) for name in self.engine.quantities.keys() - {*GAUGES, *HISTOGRAMS}
        }
        if self.engine.decode_includes_prefill:
            prefill_s, prefills = (self.value(name) or 0 for name in ("prefill_s", "prefills"))
            sums["decode_s"] = max((sums["decode_s"] or 0) - (sums["requests"] or 0) * prefill_s / max(prefills, 1), 0)
        ttft, tpot = (_histogram(self.engine.quantities.get(name), rises) for name in HISTOGRAMS)
        return ServerCounts(**sums, ttft=ttft, tpot=tpot), bool(restarted)


def read_page(text: str, buckets: bool, expected: Engine | None = None) -> Page | None:
    """None if it is no known engine's. Only the lines that are needed are read."""
    pages = list[Page]()
    for page in _pages(f"\n{text}", buckets, expected):
        if page.can_steer:
            return page
        pages.append(page)
    return pages[0] if pages else None


def _pages(text: str, buckets: bool, expected: Engine | None) -> Iterator[Page]:
    for number, engine in enumerate(ENGINES):
        for prefix in (prefix for prefix in engine.prefixes if prefix or engine is expected):
            if f"\n{prefix}" in text and (lines := _pattern(number, prefix, buckets).findall(text)):
                yield Page(engine, _parse(lines, prefix))


@cache
def _pattern(number: int, prefix: str, buckets: bool) -> re.Pattern[str]:
    engine = ENGINES[number]
    names = _names(engine, tuple(engine.quantities.keys() - HISTOGRAMS))
    names |= {f"{name}_{part}" for name in _names(engine, HISTOGRAMS) for part in ("sum", "count")}
    if buckets:
        names |= {f"{name}_bucket" for name in _names(engine, HISTOGRAMS)}
    name = f"{re.escape(prefix)}(?:{'|'.join(sorted(names))})"
    return re.compile(rf"\n({name}\b(?:\{{.{{0,{MAX_LABELS}}}\}})?)[ \t]*(\S*)")


def _names(engine: Engine, quantities: tuple[str, ...]) -> set[str]:
    formulas = (_formulas(engine.quantities[quantity]) for quantity in quantities if quantity in engine.quantities)
    return {term.name for each in formulas for formula in each for term in formula}


def _parse(lines: list[tuple[str, str]], prefix: str) -> Series:
    if len(lines) > MAX_SERIES:
        raise Malformed(f"it has over {MAX_SERIES:,} series")
    series: Series = defaultdict(dict)
    for identity, text in lines:
        try:
            (name, labels), value = _name_and_labels(identity), float(text)
        except (ValueError, IndexError) as error:
            raise Malformed("it cannot be parsed") from error
        if not 0 <= value < 1e30:
            raise Malformed(f"{name} is no count")
        values = series[name.removeprefix(prefix)]
        values[labels] = max(value, values.get(labels, 0.0))
    return dict(series)


@lru_cache(MAX_SERIES)
def _name_and_labels(identity: str) -> tuple[str, Labels]:
    """The parser is slow, and from one scrape to the next only the values change."""
    (family,) = text_string_to_metric_families(f"{identity} 0\n")
    return family.samples[0].name, _without(frozenset(family.samples[0].labels.items()), *RANKS)


def _without(labels: Labels, *names: str) -> Labels:
    return frozenset(label for label in labels if label[0] not in names)


def _scale(name: str) -> float:
    return UNITS.get(name[-3:], 1.0)


def _evaluate(engine: Engine, quantity: str, series: Series) -> float | None:
    if quantity not in engine.quantities:
        return None
    for formula in _formulas(engine.quantities[quantity]):
        first, *others = (term.value(series) for term in formula)
        if first is not None:
            return max(first + sum(filter(None, others)), 0.0)
    return 0.0 if engine.lazy else None


class _Term(NamedTuple):
    factor: float
    name: str
    selector: Labels

    def value(self, series: Series) -> float | None:
        values = [value for labels, value in series.get(self.name, {}).items() if self.selector <= labels]
        return self.factor * sum(values) if values else None


@cache
def _formulas(text: str) -> list[list[_Term]]:
    return [
        [
            _Term(-_scale(name) if minus else _scale(name), name, frozenset([(label, value)] if label else []))
            for minus, name, label, value in re.findall(r"(-?)(\w+)(?:\{(\w+)=(\w+)\})?", formula)
        ]
        for formula in text.split("|")
    ]


def _histogram(name: str | None, series: Series) -> Histogram | None:
    """Without its buckets, it has one that holds all."""
    if name is None or f"{name}_count" not in series:
        return None
    at_most: dict[float, float] = defaultdict(float)
    for labels, count in series.get(f"{name}_bucket", {}).items():
        try:
            at_most[float(dict(labels)["le"]) * _scale(name)] += count
        except (KeyError, ValueError) as error:
            raise Malformed(f"a bucket of {name} has no edge") from error
    at_most[math.inf] = sum(series[f"{name}_count"].values())
    edges = sorted(edge for edge in at_most if edge > 0)
    counts = tuple(min(at_most[edge], at_most[math.inf]) for edge in edges)
    return Histogram(tuple(edges), counts, _scale(name) * sum(series.get(f"{name}_sum", {}).values()))
