"""Watch a job, on a thread of its own, for what shows that it serves requests: its metrics, and its waits for work."""

import math
from collections import deque
from collections.abc import Callable
from time import monotonic

from wattsmith.core.observation import Demand
from wattsmith.core.serving import ServerInterval, ServerOptions
from wattsmith.meter.thread import SamplingThread
from wattsmith.scraping.fetch import TIMEOUT_S, TOKEN_VARIABLE
from wattsmith.scraping.processes import JobProcesses
from wattsmith.scraping.scraper import Scraper
from wattsmith.scraping.waiting import WAIT_S, WaitTimer

LOOK_S = (1.0, 30.0)  # between looks for sockets: after something has changed, and at most
SERVER_LOOK_S = 2.0  # at most, while a known server has given no metrics
FOUND_LOOK_S = 120.0  # at most, for a second server
USAGE_EVERY_S = 1.0  # while the GPUs are idle
BUSY_CPU, BUSY_BYTES = 0.2, 2**20  # a second, from which a job is at work while its GPUs are idle
SOME_CPU = 0.02  # from which a server may have had a short request
STEPS_RECENT_S = 120.0
EXPLAIN_AFTER_S = 10.0  # of work without metrics
AFTER_TICK_S = 0.3  # a scrape brings the next tick forward, and the sensors must have moved by then
MAX_INTERVALS = 1000  # that wait to be taken
LAST_SCRAPE_S = 1.0


class ServerWatcher:
    """`poll` is called at each tick of the control loop, and never waits."""

    def __init__(self, pid: int, options: ServerOptions, under_way: bool, note: Callable[[str], None]) -> None:
        self._options, self._note = options, note
        self._processes = JobProcesses(pid)
        self._scraper = Scraper(self._processes, options.metrics_url, any(options.targets), under_way)
        self._waits = WaitTimer()
        self._intervals: deque[ServerInterval] = deque(maxlen=MAX_INTERVALS)
        self._thread = SamplingThread(self._tick, 0.0, self._scrape_once_more)
        self._wake: Callable[[], None] = lambda: None
        # These are written by one thread each.
        self._opened = self._idle = self._worked = self._look_soon = False
        self._stepped_s = self._polled_s = self._busy_s = -math.inf
        self._unmetered_s = 0.0
        self._asleep = True  # until its processes are seen at work in a gap
        self._began_tick_s = math.inf
        self._look_s, self._next_look_s = LOOK_S[0], 0.0
        self._usage = (-math.inf, 0.0, 0)

    def start(self, wake: Callable[[], None]) -> None:
        """`wake` is called when there is a new interval."""
        self._wake = wake
        self._thread.start()

    def stop(self) -> None:
        """A server that is still running is scraped once more, so that its totals are up to date."""
        self._thread.stop()
        if self._scraper.has_metrics:
            self._thread.join(LAST_SCRAPE_S)

    def poll(self, now_s: float, idle: bool | None, stepped: bool) -> Demand:
        """`idle` is None until the job has opened a GPU."""
        scraper, seconds, self._polled_s = self._scraper, now_s - self._polled_s, now_s
        if stepped:
            self._stepped_s = now_s
        woke = idle is False and now_s - self._busy_s > WAIT_S
        if (woke and not scraper.serves_http) or (idle is not None and not self._opened):
            self._look_soon = True
            self._thread.wake()
        self._opened, self._idle = idle is not None, idle is not False
        if idle is False:
            self._busy_s, self._worked, self._asleep = now_s, True, True
        is_server = self._is_server
        if self._opened:
            self._waits.add(now_s, bool(idle) and (is_server or self._asleep), self._has_steps(now_s) and not is_server)
        has_metrics = scraper.has_metrics and now_s - self._began_tick_s < TIMEOUT_S
        if has_metrics or self._has_steps(now_s):
            self._unmetered_s = 0.0
        elif idle is False and (is_server or self._options.is_server):
            self._unmetered_s += min(seconds, 1.0)
            if self._unmetered_s >= EXPLAIN_AFTER_S:
                self._explain()
        if self._thread.fault:
            has_metrics = False
            self._note(f"The server's metrics cannot be read ({self._thread.fault!r}). Please report this.")
        intervals = [self._intervals.popleft() for _ in range(len(self._intervals))]
        engine = scraper.engine and scraper.engine.name
        return Demand(intervals, engine, has_metrics, is_server, self._has_steps(now_s), self._waits.waited_s)

    def _has_steps(self, now_s: float) -> bool:
        return now_s - self._stepped_s < STEPS_RECENT_S and not self._options.is_server

    def _explain(self) -> None:
        scraper, self._unmetered_s = self._scraper, -math.inf
        engine, problem = scraper.engine or self._processes.engine, scraper.problem or "no port of the job gives any"
        if scraper.had_metrics:
            self._note(f"The server's metrics have stopped ({problem}). Nothing is changed until they return.")
        elif self._options.scrapes:
            remedy = engine.remedy if engine else "If it has some, give their address with --metrics-url."
            if scraper.needs_token:
                remedy = f"Put its API key in {TOKEN_VARIABLE}."
            self._note(f"The job is a server, and its metrics cannot be read ({problem}). {remedy}")

    def _tick(self) -> float:
        now_s, scraper = monotonic(), self._scraper
        if scraper.has_metrics and now_s < self._polled_s + AFTER_TICK_S:
            return self._polled_s + AFTER_TICK_S - now_s
        self._began_tick_s = now_s
        had_metrics = scraper.has_metrics
        if self._look_soon:
            self._look_soon, self._look_s, self._next_look_s = False, LOOK_S[0], now_s
        if now_s >= self._next_look_s:
            self._look(now_s)
        worked, self._worked = self._worked, False
        if self._idle and self._needs_usage:
            worked |= self._read_usage(now_s)
        scraper.poll(worked, self._emit, may_probe=not self._has_steps(now_s))
        self._look_soon |= had_metrics and not scraper.has_metrics  # it may have restarted on another socket
        self._began_tick_s = math.inf
        return max(scraper.due_s - monotonic(), 0.0) if scraper.has_metrics else USAGE_EVERY_S

    @property
    def _is_server(self) -> bool:
        return self._scraper.serves_http or self._processes.engine is not None

    @property
    def _needs_usage(self) -> bool:
        """A server's idle time is all waiting. But one that is not scraped while idle may have had a short request."""
        engine = self._scraper.engine
        return not self._is_server or (engine is not None and not engine.idle_scrapes)

    def _scrape_once_more(self) -> None:
        if self._scraper.has_metrics:
            self._scraper.due_s = 0.0
            self._scraper.poll(True, self._intervals.append, may_probe=False)

    def _look(self, now_s: float) -> None:
        has_steps, scraper = self._has_steps(now_s), self._scraper
        self._processes.refresh()
        if self._options.scrapes and not has_steps:
            scraper.look(self._opened)
        self._next_look_s = now_s + self._look_s
        awaited = self._processes.engine and not scraper.serves_http
        longest_s = FOUND_LOOK_S if scraper.has_metrics else SERVER_LOOK_S if awaited else LOOK_S[1]
        self._look_s = min(2 * self._look_s, longest_s)

    def _read_usage(self, now_s: float) -> bool:
        """Returns whether the job has done anything at all."""
        then_s, cpu_before_s, bytes_before = self._usage
        cpu_s, moved = self._processes.usage()
        self._usage, seconds = (now_s, cpu_s, moved), now_s - then_s
        if then_s < self._busy_s or seconds < USAGE_EVERY_S / 2:  # it says nothing of this gap
            return True
        self._asleep = cpu_s - cpu_before_s < BUSY_CPU * seconds and moved - bytes_before < BUSY_BYTES * seconds
        return cpu_s - cpu_before_s >= SOME_CPU * seconds

    def _emit(self, interval: ServerInterval) -> None:
        self._intervals.append(interval)
        self._wake()
