"""Messages, which go to standard error."""

import os
import sys
from contextlib import suppress

from wattsmith.core.masking import mask


def say(line: str) -> None:
    # Unbuffered, and silent on failure: a closed or full standard error must not change the job's exit status.
    if sys.stderr:
        with suppress(OSError):
            os.write(2, f"wattsmith: {mask(line)}\n".encode(errors="backslashreplace"))
