"""Where a job's steps come from. `job.listener.Listener` is the source for a job that Wattsmith has started."""

from typing import Protocol

from wattsmith.core.observation import Progress


class ProgressSource(Protocol):
    def poll(self, now_s: float) -> Progress:
        """What is new since the last call. It must not block."""


class NoProgress:
    """For a job whose steps cannot be heard."""

    def poll(self, now_s: float) -> Progress:
        return Progress()
