"""Where a job's steps come from. `job.listener.Listener` is the source for a job that Wattsmith has started."""

from dataclasses import replace
from typing import Protocol

from wattsmith.control.monitor import Monitor
from wattsmith.core.observation import Demand, Progress


class ProgressSource(Protocol):
    def poll(self, now_s: float) -> Progress:
        """What is new since the last call. It must not block."""


class DemandSource(Protocol):
    """`scraping.watcher.ServerWatcher` is the one for a real job."""

    def poll(self, now_s: float, idle: bool | None, stepped: bool) -> Demand:
        """`idle` is whether the job's GPUs are, or None until it has opened one. It must not block."""


class WithDemand:
    """A job's steps, together with what is known of the requests that it serves."""

    def __init__(self, steps: ProgressSource, demand: DemandSource, monitor: Monitor) -> None:
        self._steps, self._demand, self._monitor = steps, demand, monitor

    def poll(self, now_s: float) -> Progress:
        progress = self._steps.poll(now_s)
        return replace(progress, demand=self._demand.poll(now_s, self._monitor.gpus_idle(), bool(progress.step_events)))


class NoProgress:
    """For a job whose steps cannot be heard."""

    def poll(self, now_s: float) -> Progress:
        return Progress()
