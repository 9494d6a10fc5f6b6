"""The columns of a sweep file, however their headings are spelled."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

COUNTER = "counter_"


@dataclass(frozen=True)
class Quantity:
    """What a column of numbers holds. The range also tells a clock of 1,410 from one of 1.41."""

    unit: str
    lowest: float
    highest: float
    units: Mapping[str, float] = field(default_factory=dict)
    takes_nan: bool = False  # as a blank, which is how array libraries write one

    def scale(self, unit: str) -> float | None:
        unit = unit.replace("\u03bc", "u")
        return self.units.get(unit) or self.units.get(unit.lower())


WATTS = {"w": 1, "watt": 1, "watts": 1, "mw": 1e-3, "kw": 1e3}
SECONDS = {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60, "h": 3600}
JOULES = {"j": 1, "joules": 1, "mj": 1e-3, "uj": 1e-6, "kj": 1e3, "MJ": 1e6, "wh": 3600, "kwh": 3.6e6}
CLOCK = Quantity("MHz", 30, 29_999, {"mhz": 1, "ghz": 1e3}, takes_nan=True)
LIMIT = Quantity("W", 5, 4_999, WATTS, takes_nan=True)
TIME = Quantity("s", 1e-12, 1e12, SECONDS)
POWER = Quantity("W", 1e-3, 1e6, WATTS)
ENERGY = Quantity("J", 1e-15, 1e18, JOULES)
SHARE = Quantity("", -1e30, 1e30, {"%": 0.01}, takes_nan=True)
PERCENT = Quantity("", -1e30, 1e30, {"%": 1}, takes_nan=True)

CORE = r"(?:core|sm|graphics)(?:clock|freq|frequency)?|(?:gpu)?clock"
MEMORY = r"mem(?:ory)?(?:clock|freq|frequency)?"
POWER_LIMIT = r"power(?:limit|cap)"
NUMBERS = {
    "core_mhz": (CORE, CLOCK),
    "mem_mhz": (MEMORY, CLOCK),
    "power_limit_w": (POWER_LIMIT, LIMIT),
    "time_s": (r"(?:run)?time|duration", TIME),
    "power_w": (r"(?:mean|avg|average)?power", POWER),
    "energy_j": (r"energy", ENERGY),
    "achieved_core_mhz": (rf"achieved(?:{CORE})", CLOCK),
    "achieved_mem_mhz": (rf"achieved{MEMORY}", CLOCK),
    "achieved_power_limit_w": (rf"achieved{POWER_LIMIT}", LIMIT),
}
TEXTS = ("workload", "app", "repeat", "suspect", "gpu", "source", "format")


@dataclass(frozen=True)
class Column:
    name: str  # as `sweep` would write it
    quantity: Quantity | None = None  # None for text
    scale: float = 1.0  # from the heading's unit
    exact: bool = True  # `time_s` is, and `Time (ms)` is not


def column_of(heading: str) -> Column | None:
    """None for a column that is not read."""
    heading = unicodedata.normalize("NFKC", heading[:200])
    letters = re.sub(r"[\W_]", "", heading)
    if letters.lower() in TEXTS:
        return Column(letters.lower())
    if counter := re.fullmatch(r"(?i:counter)(?:[ _-]+|(?=[A-Z][a-z]))(\w.*)", heading, re.DOTALL):
        spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z][a-z])", " ", counter[1])
        name = re.sub(r"[^\w.]+", "_", spaced.lower()).strip("_")
        quantity = PERCENT if re.search(r"utili[sz]ation$|_util$|_pct$", name) else SHARE
        return Column(COUNTER + name, quantity, quantity.units["%"] if "%" in heading else 1.0)
    for name, (stem, quantity) in NUMBERS.items():
        match = re.fullmatch(rf"(?:{stem})(?:in)?(.*)", letters, re.IGNORECASE)
        if match and (scale := quantity.scale(match[1]) if match[1] else 1.0):
            return Column(name, quantity, scale, exact=letters.lower() == name.replace("_", ""))
    return None
