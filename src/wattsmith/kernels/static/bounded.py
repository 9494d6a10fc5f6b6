"""Run a compiler on somebody's code, within limits."""

import re
import resource
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from wattsmith.core.errors import BadInput
from wattsmith.core.text import printable

MAX_CPU_S = 20
MAX_WAIT_S = 120
MAX_MEMORY_BYTES = 4 << 30
MAX_CODE_BYTES = 8 << 20
MAX_MESSAGE_LINES = 24


def run(command: Sequence[str], folder: Path) -> tuple[bool, str]:
    """Whether it succeeded, and what it printed."""
    limits = {
        resource.RLIMIT_CPU: MAX_CPU_S,
        resource.RLIMIT_DATA: MAX_MEMORY_BYTES,
        resource.RLIMIT_FSIZE: 2 * MAX_CODE_BYTES,
        resource.RLIMIT_CORE: 0,
    }
    with (folder / "log").open("w+", errors="replace") as log:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            for kind, limit in limits.items():
                with suppress(OSError):  # it has ended already, or has a lower limit
                    resource.prlimit(child.pid, kind, (limit, limit))
            with suppress(subprocess.TimeoutExpired):
                child.wait(MAX_WAIT_S)
        finally:
            child.kill()
            child.wait()
        if child.returncode < 0:
            raise BadInput(
                f"the compiler crashed, or passed its limit of {MAX_CPU_S} s, {MAX_MEMORY_BYTES >> 30} GiB of memory "
                f"or {MAX_CODE_BYTES >> 20} MiB of output. Give fewer or smaller kernels."
            )
        log.seek(0)
        return child.returncode == 0, log.read()


def output(path: Path) -> str:
    if path.stat().st_size > MAX_CODE_BYTES:
        raise BadInput(f"the compiled code is over the limit of {MAX_CODE_BYTES >> 20} MiB. Give fewer kernels.")
    return path.read_text(errors="replace")


def refusal(compiler: str, log: str, remedy: str = "") -> BadInput:
    """The start of a compiler's message. It quotes the source, whose control characters must not reach a terminal."""
    lines = ["\t".join(map(printable, line[:300].split("\t"))) for line in log.split("\n") if line.strip()]
    return BadInput("\n".join([f"{compiler} cannot compile it:", *lines[:MAX_MESSAGE_LINES], remedy]).rstrip())


def line_directive(name: str) -> str:
    """So that messages name the user's file."""
    return '#line 1 "{}"\n'.format(re.sub(r"[^\w./ +-]", "_", name))
