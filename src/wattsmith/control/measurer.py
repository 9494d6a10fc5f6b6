"""What stands in a controller's place when a job is only measured."""

from wattsmith.control.loop import Ticker
from wattsmith.control.monitor import Monitor
from wattsmith.control.sources import ProgressSource
from wattsmith.core.setting import AS_FOUND


class Measurer(Ticker):
    setting = AS_FOUND
    slack_s = None

    def __init__(self, monitor: Monitor, source: ProgressSource) -> None:
        self.monitor, self._source = monitor, source

    def pause_s(self) -> float:
        return self.monitor.pause_s()

    def tick(self, now_s: float) -> float:
        self.monitor.sample(now_s, self._source.poll(now_s))
        return self.pause_s()

    def finish(self, now_s: float) -> None:
        self.monitor.finish(now_s)
