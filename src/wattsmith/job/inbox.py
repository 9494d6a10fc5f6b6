"""Receive every signal that is sent to this process."""

import os
import signal
import threading
from collections import deque
from functools import cache
from types import FrameType

from wattsmith.job.dispositions import CATCHABLE, IGNORED, IGNORED_BY_PYTHON

STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
REQUESTS_TO_END = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
FAULTS = {signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGSYS, signal.SIGTRAP}
# A handler would make a real fault repeat for ever, and cannot tell our own broken pipe from a SIGPIPE that was sent.
HANDLED = CATCHABLE - FAULTS - IGNORED_BY_PYTHON
# These are blocked and waited for, which tells the sender. With SIGTTOU blocked, a note of ours cannot stop the job.
AWAITED = FAULTS | IGNORED_BY_PYTHON | {signal.SIGCHLD, signal.SIGTTOU}
CLOSED = 0  # the number of no signal


class Inbox:
    """For the main thread. Handlers are needed too, because a library's threads may block nothing."""

    def __init__(self) -> None:
        self.requests_to_end = 0
        self._received: deque[int] = deque()
        # Python may run a handler once for several signals, but writes a byte here for each.
        source, self._wakeup = _wakeup_pipe()
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        for number in HANDLED:
            signal.signal(number, self._handle)
        self._mask = signal.pthread_sigmask(signal.SIG_SETMASK, AWAITED)
        self._reader = threading.Thread(target=self._read, args=[source], name="wattsmith-signals", daemon=True)
        self._reader.start()

    def wait(self) -> None:
        """Until a signal has come, or a child has ended or stopped."""
        self._accept(signal.sigwaitinfo(AWAITED))

    def take(self) -> list[int]:
        while info := signal.sigtimedwait(AWAITED, 0):
            self._accept(info)
        return [self._received.popleft() for _ in range(len(self._received))]

    def close(self) -> None:
        """The handlers stay, so that no signal keeps the GPU from being restored or the result from being written."""
        signal.set_wakeup_fd(-1)
        os.write(self._wakeup, bytes([CLOSED]))
        self._reader.join()
        for number in STOPS:
            signal.signal(number, signal.SIG_IGN if number in IGNORED else signal.SIG_DFL)
        self.take()
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if number in REQUESTS_TO_END - IGNORED:
            self.requests_to_end += 1

    def _accept(self, info: signal.struct_siginfo) -> None:
        about_a_child = info.si_signo == signal.SIGCHLD and info.si_code > 0
        if not about_a_child and info.si_pid != os.getpid():
            self._received.append(info.si_signo)

    def _read(self, source: int) -> None:
        main = threading.main_thread().ident
        assert main is not None
        while True:
            numbers = os.read(source, 4096)
            self._received.extend(number for number in numbers if number not in (signal.SIGCHLD, CLOSED))
            if CLOSED in numbers:
                return
            signal.pthread_kill(main, signal.SIGCHLD)  # which ends `wait`


@cache
def _wakeup_pipe() -> tuple[int, int]:
    """Never closed: a handler on another thread may be about to write, and by then the number could be a file's."""
    source, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    return source, wakeup
