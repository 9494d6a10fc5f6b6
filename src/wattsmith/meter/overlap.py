"""Share out a device's energy among measurements that covered it at the same time."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

Span = tuple[float, float]  # its start, cut down to a whole second, and its duration


def shares(spans: Sequence[Span]) -> list[float]:
    """How much of each span is its own, where every moment is split evenly among the spans that hold it."""
    placed = _placed(spans)
    changes: Counter[float] = Counter()
    for begin, end in placed:
        changes[begin] += 1
        changes[end] -= 1
    times = sorted(changes)
    given_up = dict.fromkeys(times, 0.0)  # by each time: the seconds that others' spans have taken so far
    holders = 0
    for then, now in pairwise(times):
        holders += changes[then]
        given_up[now] = given_up[then] + (now - then) * (1 - 1 / max(holders, 1))
    return [1 - (given_up[end] - given_up[begin]) / (end - begin) if end > begin else 1.0 for begin, end in placed]


def _placed(spans: Sequence[Span]) -> list[tuple[float, float]]:
    """One job that follows another can seem to begin up to a second before that one ends."""
    placed = [(0.0, 0.0)] * len(spans)
    latest = float("-inf")
    for at in sorted(range(len(spans)), key=spans.__getitem__):
        begin, duration_s = spans[at]
        placed[at] = (latest if begin < latest < begin + 1 else begin, begin + duration_s)
        latest = max(latest, begin + duration_s)
    return placed
