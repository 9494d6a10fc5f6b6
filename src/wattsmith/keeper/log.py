"""The service's log, on standard error: every change, and as many refusals as cannot drown those."""

import mmap
import os
from contextlib import suppress

from wattsmith.core.errors import WattsmithError
from wattsmith.core.setting import SupportedSettings
from wattsmith.devices.base import ClockReading, Control, Knobs, Value
from wattsmith.keeper.bounds import Bounds, at_least
from wattsmith.keeper.limits import LOGGED_REFUSALS, Allowance

MAX_LINE = 400
_refusals = Allowance(LOGGED_REFUSALS, memoryview(mmap.mmap(-1, 8)).cast("d"))  # shared with every fork


def log(line: str) -> None:
    """One write of one line, whatever a caller has put in it."""
    with suppress(OSError):
        os.write(2, b"wattsmith: " + line.encode("unicode_escape")[:MAX_LINE] + b"\n")


def log_refusal(line: str) -> None:
    if _refusals.take():
        log(line)


def _shown(control: Control, value: Value | None) -> str:
    if value is None:
        return "lifted"
    if control is Control.POWER_LIMIT:
        return f"set to {value[0] / 1000:g} W"
    return f"set to {'/'.join(map(str, value))}" + " MHz" * (control is not Control.PERFORMANCE_LEVEL)


class ServedKnobs:
    """A GPU's knobs as the service has them: offered within the bounds, and with every write logged."""

    def __init__(self, knobs: Knobs, bounds: Bounds, subject: str) -> None:
        self._knobs, self._bounds, self._subject = knobs, bounds, subject

    def supported(self) -> SupportedSettings:
        return self._bounds.narrow(self._knobs.supported())

    def core_clocks(self, mem_mhz: int) -> tuple[int, ...]:
        # A lower memory clock may come with lower core clocks only.
        return at_least(self._bounds.min_core_mhz, self._knobs.core_clocks(mem_mhz))

    def read(self, control: Control) -> Value | None:
        return self._knobs.read(control)

    def clock(self) -> ClockReading | None:
        return self._knobs.clock()

    def has_unreadable_lock(self) -> bool:
        return self._knobs.has_unreadable_lock()

    def is_usual_clock(self, mhz: int) -> bool:
        return self._knobs.is_usual_clock(mhz)

    def write(self, control: Control, value: Value | None) -> None:
        name = f"{self._subject}: {control.replace('_', ' ')}"
        try:
            self._knobs.write(control, value)
        except WattsmithError as error:
            log_refusal(f"{name} not {_shown(control, value)}: {error}")
            raise
        log(f"{name} {_shown(control, value)}")
