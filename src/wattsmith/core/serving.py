"""What an inference server's metrics say, in the same terms for every engine."""

from dataclasses import dataclass
from typing import NamedTuple, Self


@dataclass(frozen=True)
class Histogram:
    edges: tuple[float, ...]  # the upper edges of its buckets, rising. The last is infinite.
    at_most: tuple[float, ...]  # how many samples were at or below each edge
    total: float  # the sum of the samples

    @property
    def count(self) -> float:
        return self.at_most[-1]

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None

    def __add__(self, other: "Histogram") -> "Histogram":
        """A server that has restarted may have other buckets, and then only the newer samples are kept."""
        if other.edges != self.edges:
            return other
        counts = tuple(ours + theirs for ours, theirs in zip(self.at_most, other.at_most, strict=True))
        return Histogram(self.edges, counts, self.total + other.total)

    def edge_below(self, value: float) -> float | None:
        """The highest edge that is no higher than `value`. Only at an edge is a share known exactly."""
        return max((edge for edge in self.edges if edge <= value * (1 + 1e-9)), default=None)

    def over(self, value: float) -> tuple[float, float]:
        """The fewest and the most samples that can have been above `value`."""
        pairs = list(zip(self.edges, self.at_most, strict=True))
        below = max((count for edge, count in pairs if edge <= value * (1 + 1e-9)), default=0.0)
        above = min(count for edge, count in pairs if edge >= value * (1 - 1e-9))
        return self.count - above, self.count - below


@dataclass(frozen=True)
class ServerCounts:
    """Sums over some time. One that the engine does not publish is None."""

    requests: float | None = None  # that have finished
    latency_s: float | None = None  # of those, from arrival to last token
    prompt_tokens: float | None = None
    output_tokens: float | None = None
    prefills: float | None = None  # prompts that have been read
    prefill_tokens: float | None = None  # their tokens, without those that were cached
    prefill_s: float | None = None
    decode_tokens: float | None = None  # output tokens after each request's first
    decode_s: float | None = None  # what the requests waited for those
    ttft: Histogram | None = None  # each request's time to its first token
    tpot: Histogram | None = None  # each request's mean time for an output token

    def __add__(self, other: Self) -> Self:
        sums = vars(self).copy()
        for name, value in vars(other).items():
            if value is not None:
                sums[name] = value if sums[name] is None else sums[name] + value
        return type(self)(**sums)


class Reporting(NamedTuple):
    """When an engine's counters move."""

    live_prefill: bool = True  # once a prompt has been read, and not only when its request has finished
    live_decode: bool = True  # with each token
    prefill_includes_wait: bool = True  # `prefill_s` is the time to the first token


@dataclass(frozen=True)
class ServerInterval:
    """From one scrape to the next."""

    from_s: float | None  # None if it is not known, as for the first scrape or after a restart
    to_s: float
    counts: ServerCounts
    running: float  # requests, at its end
    waiting: float
    reporting: Reporting = Reporting()


class Targets(NamedTuple):
    """The latencies that a request should not exceed."""

    ttft_s: float | None = None
    tpot_s: float | None = None


NO_TARGETS = Targets()


class ServerOptions(NamedTuple):
    """What a user has said of a job that may be a server."""

    targets: Targets = NO_TARGETS
    metrics_url: str | None = None
    scrapes: bool = True  # its sockets may be asked for metrics
    keeps_latency: bool = True  # the budget bounds its mean latency. With targets, it does only if it was given too.

    @property
    def is_server(self) -> bool:
        return any(self.targets) or self.metrics_url is not None
