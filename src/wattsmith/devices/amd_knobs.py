"""Write to AMD GPUs. Every write passes through `_store`, and only the keeper leads there."""

import errno
import os
from pathlib import Path

from wattsmith.core.errors import Denied, DeviceLost, Unavailable, Unsupported, WattsmithError
from wattsmith.core.guard import require_writable
from wattsmith.core.setting import SupportedSettings
from wattsmith.devices import amd_card
from wattsmith.devices.amd_card import CAP, CLOCK_TABLE, LEVEL
from wattsmith.devices.base import AUTOMATIC, MANUAL, ClockReading, Control, Value

_NO_RIGHTS = (
    "the driver refused to change settings. That needs root (--sudo), and in a container a writable /sys, "
    "which Docker's AppArmor profile denies (--security-opt apparmor=unconfined)."
)
_NOT_HERE = (errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS)
_LEVELS = {"auto": AUTOMATIC, "manual": MANUAL}
_ANOTHER_LEVEL = (3,)


class AmdKnobs:
    def __init__(self, gpu_id: str) -> None:
        # The id is only compared, so no part of a path comes from a client.
        card = next((card for card in amd_card.cards() if card.id == gpu_id), None)
        if card is None:
            raise Unavailable("it cannot be seen from here")
        self._card = card

    def supported(self) -> SupportedSettings:
        return self._card.supported()

    def core_clocks(self, mem_mhz: int) -> tuple[int, ...]:
        return self.supported().core_mhz

    def read(self, control: Control) -> Value | None:
        card = self._card
        card.first.require_present()
        card.first.wake()
        if control is Control.POWER_LIMIT and (watts := card.cap_w()):
            return (round(watts * 1000),)
        if control is Control.CORE_CEILING and (mhz := card.ceiling_mhz()):
            return (mhz,)
        if control is Control.PERFORMANCE_LEVEL and (level := card.level()):
            return _LEVELS.get(level, _ANOTHER_LEVEL)
        return None

    def clock(self) -> ClockReading | None:
        return None

    def has_unreadable_lock(self) -> bool:
        return False

    def is_usual_clock(self, mhz: int) -> bool:
        return True

    def write(self, control: Control, value: Value | None) -> None:
        require_writable()
        die = self._card.first
        match control, value:
            case Control.POWER_LIMIT, (milliwatts,) if milliwatts >= 1000:  # 0 W would mean the default
                _store(die.hwmon / CAP, str(milliwatts * 1000), control)
            case Control.PERFORMANCE_LEVEL, _ if value in (AUTOMATIC, MANUAL):
                _store(die.folder / LEVEL, "auto" if value == AUTOMATIC else "manual", control)
            case Control.CORE_CEILING, (mhz,):
                self._set_ceiling(mhz)
            case _:
                raise Unsupported(f"{value} is no value for the {control.replace('_', ' ')} of an AMD GPU")

    def _set_ceiling(self, mhz: int) -> None:
        """Never by the table's reset, which would erase somebody's voltages and memory clock too."""
        table, before_mhz = self._card.first.folder / CLOCK_TABLE, self._card.ceiling_mhz()
        _store(table, f"s 1 {mhz}", Control.CORE_CEILING)
        try:
            _store(table, "c", Control.CORE_CEILING)
        except (Denied, Unsupported) as refusal:
            # These promise that nothing has changed, so the edit is taken back, or else it stays in the journal.
            try:
                _store(table, f"s 1 {before_mhz}", Control.CORE_CEILING)
            except WattsmithError:
                raise WattsmithError(str(refusal)) from refusal
            raise


def _store(path: Path, line: str, control: Control) -> None:
    """One write is one command. No file is made, and none is reached through a link in its place."""
    require_writable()
    try:
        file = os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW)
        try:
            os.write(file, f"{line}\n".encode())
        finally:
            os.close(file)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EROFS):  # not EPERM, which is a GPU in the midst of a reset
            raise Denied(_NO_RIGHTS) from error
        if error.errno in (errno.ENOENT, errno.ENODEV):
            raise DeviceLost(f"it no longer answers ({error.strerror})") from error
        kind = Unsupported if error.errno in _NOT_HERE else WattsmithError
        raise kind(f"the driver would not set the {control.replace('_', ' ')} ({error.strerror})") from error
