"""Messages, which go to standard error."""

import os
import sys
from contextlib import suppress


def say(line: str) -> None:
    # Unbuffered, and silent on failure: a closed or full standard error must not change the job's exit status.
    if sys.stderr:
        with suppress(OSError):
            os.write(2, f"wattsmith: {line}\n".encode(errors="backslashreplace"))
