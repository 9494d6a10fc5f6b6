"""What a GPU answers where its driver has nothing to say."""

from wattsmith.core.errors import Unsupported
from wattsmith.core.observation import Counters, History
from wattsmith.core.setting import SupportedSettings
from wattsmith.devices.base import ClockRange, ClockReading, Control, Profile, Status, Value


class PlainGpu:
    def counter_j(self) -> float | None:
        return None

    def power_w(self) -> float | None:
        return None

    def rated_w(self) -> float | None:
        return None

    def history(self) -> History:
        return History()

    def counters(self) -> Counters | None:
        return None

    def profile(self) -> Profile | None:
        return None

    def status(self) -> Status:
        return Status()

    def temperature_c(self) -> float | None:
        return None

    def lock_range(self) -> ClockRange | None:
        return None

    def supported(self) -> SupportedSettings:
        return SupportedSettings()


class NoKnobs:
    def supported(self) -> SupportedSettings:
        return SupportedSettings()

    def core_clocks(self, mem_mhz: int) -> tuple[int, ...]:
        return ()

    def read(self, control: Control) -> Value | None:
        return None

    def clock(self) -> ClockReading | None:
        return None

    def has_unreadable_lock(self) -> bool:
        return False

    def is_usual_clock(self, mhz: int) -> bool:
        return True

    def write(self, control: Control, value: Value | None) -> None:
        raise Unsupported("it has sensors only")
