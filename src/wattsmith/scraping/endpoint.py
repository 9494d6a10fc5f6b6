"""One address that may give a server's metrics, and what it has said so far."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from statistics import median
from time import monotonic
from typing import NamedTuple

from wattsmith.core.serving import ServerCounts
from wattsmith.scraping.fetch import Address, NoReply, fetch
from wattsmith.scraping.page import Malformed, Page, read_page

# trtllm-serve's /metrics gives up statistics that its owner may be reading, so that is asked for last.
PATHS = ("/prometheus/metrics", "/metrics")
REDIRECTS = (307, 308)  # vLLM has answered /metrics with one to /metrics/


class Scrape(NamedTuple):
    time_s: float
    counts: ServerCounts  # since the last one
    continuous: bool  # false for the first, and after a restart
    page: Page


class Endpoint:
    def __init__(self, address: Address, paths: Sequence[str], buckets: bool, token: str | None) -> None:
        self.address = address
        self.speaks_http = False
        self.status: int | None = None  # of the last answer
        self.problem = "it has not been asked yet"  # with the last attempt that failed
        self.page: Page | None = None  # the last that was read
        self._paths, self._buckets, self._token = list(paths), buckets, token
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

    def _scrape(self, path: str) -> Scrape:
        began_s, self.status = monotonic(), None
        reply = fetch(self.address, path, self._token)
        if reply.status in REDIRECTS and "?" not in path:
            reply = fetch(self.address, path := f"{path.rstrip('/')}/", self._token)
        ended_s, self.speaks_http, self.status = monotonic(), True, reply.status
        if reply.status != 200:
            raise NoReply(f"it answers with status {reply.status}")
        if reply.text.startswith(("[", "{")) and len(self._paths) > 1:
            with suppress(ValueError):
                self._paths.remove(path)
        if (page := read_page(reply.text, self._buckets)) is None:
            raise NoReply("its page has no metrics of a known engine")
        counts, restarted = page.since(self.page)
        scrape = Scrape((began_s + ended_s) / 2, counts, self.page is not None and not restarted, page)
        self.page, self._paths = page, [path]
        self._durations_s.append(ended_s - began_s)
        return scrape
