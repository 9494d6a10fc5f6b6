"""Stop while the job is stopped, so that a shell sees it."""

import os
import select
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

from wattsmith.core.spawn import helper_command
from wattsmith.job import proc

POLL_S = 0.1


def stop_like(job: int, number: int) -> None:
    """Returns once we are continued. Somebody may continue or kill the job alone, so a helper watches it meanwhile."""
    with ExitStack() as stack:
        with suppress(OSError):
            helper = subprocess.Popen(
                helper_command("wattsmith.job.suspend", str(job), str(os.getpid())),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.enter_context(helper)
            stack.callback(helper.kill)
        if number != signal.SIGSTOP:
            stack.callback(signal.signal, number, signal.signal(number, signal.SIG_DFL))
            mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        signal.raise_signal(number)


def main(arguments: list[str]) -> int:
    """The helper. Its input ends when the wrapper does."""
    job, wrapper = map(int, arguments)
    while not select.select([sys.stdin], [], [], POLL_S)[0]:
        if proc.status(job, "State") not in ("T", "t"):
            os.kill(wrapper, signal.SIGCONT)
    return 0
