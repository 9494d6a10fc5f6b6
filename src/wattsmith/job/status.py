"""Fields of /proc/PID/status. They are empty for a process that is not there."""

from contextlib import suppress
from pathlib import Path


def field(pid: int, name: str) -> str:
    with suppress(OSError, IndexError):
        text = Path(f"/proc/{pid}/status").read_text(errors="replace")
        return text.partition(f"\n{name}:")[2].split()[0]
    return ""


def signals(pid: int, name: str) -> set[int]:
    mask = int(field(pid, name) or "0", 16)
    return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}
