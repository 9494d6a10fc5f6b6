"""The service's log, on standard error: every change, and refusals up to a rate limit."""

import mmap
import os
from contextlib import suppress

from wattsmith.keeper.limits import LOGGED_REFUSALS, TokenBucket

MAX_LINE = 400
_refusals = TokenBucket(LOGGED_REFUSALS, memoryview(mmap.mmap(-1, 8)).cast("d"))  # shared with every fork


def log(line: str) -> None:
    """One write of one line, with any control characters from a caller escaped."""
    with suppress(OSError):
        os.write(2, b"wattsmith: " + line.encode("unicode_escape")[:MAX_LINE] + b"\n")


def log_refusal(line: str) -> None:
    if _refusals.take():
        log(line)
