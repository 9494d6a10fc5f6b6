"""The service's limits on its callers."""

from collections.abc import MutableSequence
from time import monotonic
from typing import NamedTuple


class Rate(NamedTuple):
    per_s: float
    burst: int


MAX_REQUEST_BYTES = 1024
MAX_DESCRIPTORS = 2  # with one request: an MI250 has two dies
REQUESTS = Rate(20, 100)  # on one connection
CONNECTS = Rate(10, 100)  # by one user
MAX_CONNECTIONS_PER_USER = 32
MAX_CONNECTIONS = 256  # root is let in even then
LOGGED_REFUSALS = Rate(0.5, 30)


class TokenBucket:
    """A rate limiter, kept as one number: the time at which it is full again. Processes may share that `cell`."""

    def __init__(self, rate: Rate, cell: "MutableSequence[float] | memoryview[float] | None" = None) -> None:
        self._rate, self._cell = rate, cell or [0.0]

    def take(self) -> bool:
        now_s = monotonic()
        full_s = max(self._cell[0], now_s) + 1 / self._rate.per_s
        if full_s - now_s > self._rate.burst / self._rate.per_s:
            return False
        self._cell[0] = full_s
        return True
