"""The background thread on which devices are sampled."""

import threading
from collections.abc import Callable

DRIVER_TIMEOUT_S = 70.0
NO_ANSWER = "does not answer. Once it does, run `sudo wattsmith restore`."


class SamplingThread:
    """Calls `tick`, which returns the seconds until its next call, and `last` once it is stopped."""

    def __init__(
        self, tick: Callable[[], float], first_pause_s: float, last: Callable[[], None] = lambda: None
    ) -> None:
        self.fault: Exception | None = None  # that ended it early
        self._tick, self._last = tick, last
        self._stopped = False
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[first_pause_s], name="wattsmith", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self._woken.set()

    def join(self, timeout_s: float = DRIVER_TIMEOUT_S) -> bool:
        """False if it is stuck in a call to the driver."""
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def _run(self, pause_s: float) -> None:
        try:
            while self._sleep(pause_s):
                pause_s = self._tick()
            self._last()
        except Exception as error:
            self.fault = error

    def _sleep(self, pause_s: float) -> bool:
        if not self._stopped and self._woken.wait(pause_s):
            self._woken.clear()
        return not self._stopped
