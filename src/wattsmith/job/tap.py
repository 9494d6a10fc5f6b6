"""Put the relay between a job and its output."""

import errno
import os
import signal
import socket
import subprocess
import termios
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wattsmith.core.spawn import helper_command
from wattsmith.job.user import User

LINGER_S = 2.0
POLL_S = 0.1


class Delivery(NamedTuple):
    error: int  # the errno of a write that failed, or 0
    lost: bool  # False if it succeeded later


class Tap:
    """A terminal stays a terminal, a closed stream stays closed, and two streams to one place keep their order."""

    def __init__(self, pattern: str, folder: Path, user: User) -> None:
        targets = [target for target in (1, 2) if os.get_inheritable(target)]
        together = len(targets) == 2 and os.path.sameopenfile(1, 2)
        channels = {target: _channel(target) for target in ([1] if together else targets)}
        self._ends = {target: end for target, (_, end) in channels.items()}
        self.stdout, self.stderr = self._ends.get(1), self._ends.get(1 if together else 2)
        for end in self._ends.values():
            user.give(end)  # or the job could not open /dev/stdout
        self._control, theirs = socket.socketpair()
        self._control.settimeout(POLL_S)
        self._delivery = Delivery(errno.EIO, lost=True)  # a relay that never reports has been killed
        passed = [theirs.detach(), *(source for source, _ in channels.values())]
        pairs = (f"{source}:{target}" for target, (source, _) in channels.items())
        command = helper_command("wattsmith.job.relay", str(folder), pattern, str(passed[0]), *pairs)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._relay = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=passed)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for descriptor in passed:
                os.close(descriptor)

    def hand_over(self) -> None:
        """The job has its ends now, and the relay ends when it closes them."""
        for end in self._ends.values():
            os.close(end)

    def flush(self, give_up: Callable[[], bool]) -> Delivery | None:
        """Wait until all that has been written is passed on, however slow its reader. None if we gave up."""
        with suppress(ConnectionError):
            self._control.send(b"?")
        while True:
            try:
                answer = self._control.recv(2)
            except TimeoutError:
                if give_up():
                    return None
                continue
            except ConnectionError:  # it ended without reading the question, and its last report comes next
                continue
            if answer:
                self._delivery = Delivery(answer[0], bool(answer[1]))
            return self._delivery

    def linger(self) -> None:
        """Give what the job left behind, such as a `tee`, a moment to finish. A daemon keeps the relay going."""
        with suppress(subprocess.TimeoutExpired):
            self._relay.wait(LINGER_S)

    def close(self) -> None:
        self._control.close()


def _channel(target: int) -> tuple[int, int]:
    if not os.isatty(target):
        return os.pipe()
    ours, jobs = os.openpty()
    modes = termios.tcgetattr(target)
    modes[1] &= ~termios.OPOST  # the real terminal does that
    termios.tcsetattr(jobs, termios.TCSANOW, modes)
    termios.tcsetwinsize(jobs, termios.tcgetwinsize(target))
    return ours, jobs
