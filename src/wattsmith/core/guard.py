"""The switch that forbids every write to a device."""

import os

from wattsmith.core.errors import Denied

VARIABLE = "WATTSMITH_READ_ONLY"


def read_only() -> bool:
    # Whoever sets it to something unexpected still meant to forbid writes.
    return os.environ.get(VARIABLE, "").strip().lower() not in ("", "0", "false", "no", "off")


def require_writable() -> None:
    if read_only():
        raise Denied(f"{VARIABLE} is set, so no GPU setting may change. Unset it to allow that.")
