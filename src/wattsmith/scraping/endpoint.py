"""One address that may give a server's metrics, and what it has said so far."""

import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from statistics import median
from time import monotonic
from typing import NamedTuple

from wattsmith.core.serving import ServerCounts
from wattsmith.scraping.fetch import TOKEN_VARIABLE, Address, NoReply, Reply, fetch
from wattsmith.scraping.page import Malformed, Page, read_page
from wattsmith.scraping.processes import Listener

# trtllm-serve's /metrics gives up statistics that its owner may be reading, so that is asked for last.
PATHS = ("/prometheus/metrics", "/metrics")
REDIRECTS = (307, 308)  # vLLM has answered /metrics with one to /metrics/


class Scrape(NamedTuple):
    time_s: float
    counts: ServerCounts  # since the last one
    continuous: bool  # false for the first, and after a restart
    page: Page


class Endpoint:
    def __init__(self, address: Address, paths: Sequence[str], buckets: bool, listener: Listener | None) -> None:
        """`listener` is None for the user's URL."""
        self.address, self.listener = address, listener
        self.speaks_http = False
        self.status: int | None = None  # of the last answer
        self.problem = "it has not been asked yet"  # with the last attempt that failed
        self.page: Page | None = None  # the last that was read
        self._paths, self._buckets = list(paths), buckets
        self._durations_s: deque[float] = deque([0.0], maxlen=5)

    @property
    def duration_s(self) -> float:
        """Of a scrape, which a server may spend with its requests held up."""
        return median(self._durations_s)

    def scrape(self) -> Scrape | None:
        for path in list(self._paths):
            try:
                return self._scrape(path)
            except Malformed as error:
                self.problem = f"its page is not used, as {error}"
            except NoReply as error:
                self.problem = str(error)
                if self.status is None:
                    break
        return None

    def _fetch(self, path: str) -> Reply:
        if self.listener and not self.listener.is_open:
            raise NoReply("the server has stopped listening")
        return fetch(self.address, path, os.environ.get(TOKEN_VARIABLE))

    def _scrape(self, path: str) -> Scrape:
        began_s, self.status = monotonic(), None
        reply = self._fetch(path)
        if reply.status in REDIRECTS and "?" not in path:
            reply = self._fetch(path := f"{path.rstrip('/')}/")
        ended_s, self.speaks_http, self.status = monotonic(), True, reply.status
        if reply.status != 200:
            raise NoReply(f"it answers with status {reply.status}")
        if reply.text.startswith(("[", "{")) and len(self._paths) > 1:
            with suppress(ValueError):
                self._paths.remove(path)
        if (page := read_page(reply.text, self._buckets, self.listener and self.listener.engine)) is None:
            raise NoReply("its page has no metrics of a known engine")
        counts, restarted = page.since(self.page)
        scrape = Scrape((began_s + ended_s) / 2, counts, self.page is not None and not restarted, page)
        self.page, self._paths = page, [path]
        self._durations_s.append(ended_s - began_s)
        return scrape
