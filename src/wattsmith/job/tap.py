"""Put the relay between a job and its output."""

import os
import signal
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

from wattsmith.core.spawn import helper_command
from wattsmith.job.user import User

DRAIN_S = 2.0


class Tap:
    """A terminal stays a terminal, and two streams to one place keep their order."""

    def __init__(self, pattern: str, folder: Path, user: User) -> None:
        together = os.path.sameopenfile(1, 2)
        channels = {target: _channel(target) for target in ((1,) if together else (1, 2))}
        self.stdout, self.stderr = channels[1][1], channels[1 if together else 2][1]
        for end in (self.stdout, self.stderr):
            user.give(end)  # or the job could not open /dev/stdout
        sources = [source for source, _ in channels.values()]
        pairs = (f"{source}:{target}" for target, (source, _) in channels.items())
        command = helper_command("wattsmith.job.relay", str(folder), pattern, *pairs)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._relay = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=sources)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for source in sources:
                os.close(source)

    def hand_over(self) -> None:
        """The job has its ends now, and the relay ends when it closes them."""
        for end in {self.stdout, self.stderr}:
            os.close(end)

    def drain(self) -> None:
        """Wait for the last output. A process that the job left behind may keep the relay going after that."""
        with suppress(subprocess.TimeoutExpired):
            self._relay.wait(DRAIN_S)


def _channel(target: int) -> tuple[int, int]:
    if not os.isatty(target):
        return os.pipe()
    ours, jobs = os.openpty()
    modes = termios.tcgetattr(target)
    modes[1] &= ~termios.OPOST  # the real terminal does that
    termios.tcsetattr(jobs, termios.TCSANOW, modes)
    termios.tcsetwinsize(jobs, termios.tcgetwinsize(target))
    return ours, jobs
