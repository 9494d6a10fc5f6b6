"""The ignored and blocked signals that this process inherited, which its job must inherit in turn."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from wattsmith.job import proc

CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}

# Read on import, before any command has changed them.
IGNORED = {number for number in CATCHABLE - IGNORED_BY_PYTHON if signal.getsignal(number) == signal.SIG_IGN}
BLOCKED = signal.pthread_sigmask(signal.SIG_BLOCK, ())

# These never ignore SIGPIPE for their own sake. Python, Node, sshd and sudo do, and reset it for their children.
PASS_ON_SIGPIPE = {"sh", "ash", "bash", "busybox", "dash", "ksh", "zsh", "flock", "make", "time", "timeout", "xargs"}


def ignored() -> set[int]:
    return IGNORED | _ignored_before_python()


def _ignored_before_python() -> set[int]:
    """CPython ignores two signals as it starts, and keeps no record of how it found them. Only the parent can tell."""
    if os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid()):
        return {signal.SIGPIPE}  # a service's IgnoreSIGPIPE is on by default
    parent = os.getppid()
    with suppress(OSError):
        if Path(f"/proc/{parent}/exe").readlink().name.removesuffix(" (deleted)") in PASS_ON_SIGPIPE:
            return proc.signals(parent, "SigIgn") & IGNORED_BY_PYTHON
    return set()


def restore(ignored: set[int]) -> None:
    """Call it in the job's process, between fork and exec."""
    for number in CATCHABLE:
        signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, BLOCKED)
