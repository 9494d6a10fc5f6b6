"""What a column's heading says that it holds."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from wattsmith.logs import numbers, stamps


class Role(Enum):
    DATE = auto()
    TIME = auto()
    POWER = auto()
    HOST = auto()
    GPU = auto()
    TILE = auto()
    NAME = auto()
    UTIL = auto()
    MEM_UTIL = auto()


@dataclass(frozen=True)
class Heading:
    text: str
    key: str  # its words, without the unit
    unit: str
    role: Role | None
    rank: int = 0  # among the columns of a role, the lowest is the best
    gpu: str | None = None  # as in gpu3_power


UNITS = {
    "w": "watts?",
    "mw": "milliwatts?",
    "uw": "microwatts?",
    "kw": "kilowatts?",
    "s": "secs?|seconds?",
    "ms": "msecs?|millis|milliseconds?",
    "us": "usecs?|micros|microseconds?",
    "ns": "nsecs?|nanos|nanoseconds?",
    "min": "mins|minutes?",
    "h": "hrs?|hours?",
    "%": "pct|perc|percent|percentage",
}
NOT_A_DRAW = (
    r"\b(limit|cap|capping|capped|max|maximum|min|minimum|peak|default|enforced|management|mode|state|status|profile|"
    r"violation|viol|throttle|reasons?|brake|tdp|budget|target|std|stdev|per|factor|supply|smoothing|energy|"
    r"efficiency|cpu|dram|ram|fan|mem|memory|j|wh|kwh|%)(?!\w)|%"
)
TIME_WORDS = r"time(stamp)?s?|stamp|ts|t|(date|unix|up|wall|run)time|epoch|unix|elapsed|monotonic|hh|mm|ss"
TIME_FILLERS = r"date|utc|local|iso|wall|clock|rel|relative|sample|since|start|from|in|of|day|\d+"
# Each pattern is matched against a heading's words. The earlier is the better.
PATTERNS = [
    (Role.DATE, r"date|day|yyyymmdd"),
    (Role.GPU, r"(gpu|device|card|dev|entity) ?(index|idx|id|number|num|no)"),
    (Role.GPU, r"index|idx|gpu|device|card|entity"),
    (Role.GPU, r"(gpu )?(uuid|(pci )?bus id|pci bus|bdf|serial)|id|minor number"),
    (Role.HOST, r"host|host ?name|node|node ?name"),
    (Role.TILE, r"tile ?(id)?"),
    (Role.NAME, r"((gpu|device|product|market) )?name|card series"),
    (Role.MEM_UTIL, r"(gpu )?(util(i[sz]ation)? mem(ory)?|mem(ory)? util(i[sz]ation)?)|mcutl|umc activity"),
    (Role.MEM_UTIL, r"mem|drama|dram active|gpu memory read write activity|dcgm fi dev mem copy util"),
    (Role.UTIL, r"(dcgm fi dev )?(gpu |gfx |sm )?(util(i[sz]ation)?|use|usage|busy|load|activity)( gpu)?|gputl"),
    (Role.UTIL, r"sm|gfx|gract|smact|sm active|average % utilization of all gpu engines"),
]
FRACTIONS = ("gract", "smact", "drama", "sm active", "dram active")


@lru_cache(maxsize=4096)
def heading(text: str) -> Heading:
    if stamps.is_moment(text):  # a script stamped every line, the heading too
        text = "date" if re.fullmatch(stamps.DATE, text) else "timestamp"
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=GPU)(?=[A-Z][a-z])", " ", re.sub("[µμ]", "u", text[:200]))
    words = re.findall(r"[^\W\d_]+|\d+|%", spaced.lower())
    unit = ""
    for at in reversed(range(len(words))):
        found = next((name for name, longer in UNITS.items() if re.fullmatch(f"{name}|{longer}", words[at])), "")
        if found and (found != "min" or words[0] in ("time", "t", "elapsed")):
            unit = found
            del words[at]
            break
    key = " ".join(words)
    role, rank, gpu = _meaning(key, unit)
    return Heading(text, key, unit, role, rank, gpu)


def _meaning(key: str, unit: str) -> tuple[Role | None, int, str | None]:
    numbered = re.search(r"\b(?:gpu|card|device|dev) (\d+)\b|\b(\d+)$", key)
    gpu = (numbered[1] or numbered[2]) if numbered else None
    bare = " ".join(re.sub(r"\b\d+\b", "", key).split())
    says_power = re.search(r"\b(gpu|avg)?(power(draw|usage)?|pwr|powinst|wattage)\b", key)
    if unit in numbers.WATTS or (says_power and not unit):
        return (None, 0, None) if re.search(NOT_A_DRAW, key) else (Role.POWER, _power_rank(bare), gpu)
    if unit == "%" and bare == "gpu":
        return Role.UTIL, len(PATTERNS), gpu
    for rank, (role, pattern) in enumerate(PATTERNS):
        if role in (Role.UTIL, Role.MEM_UTIL) and re.fullmatch(pattern, bare):
            return role, rank, gpu
        if not unit and re.fullmatch(pattern, key):
            return role, rank, None
    times = [word for word in key.split() if re.fullmatch(TIME_WORDS, word)]
    if times or (unit in numbers.SECONDS and not key):
        only_time = all(re.fullmatch(f"{TIME_WORDS}|{TIME_FILLERS}", word) for word in key.split())
        return Role.TIME, 0 if only_time else 1, None
    return None, 0, None


def _power_rank(words: str) -> int:
    """A GPU's own before a larger part's; then the plain reading, the instant one and the average."""
    rank = 1 if re.search("inst|current", words) else 2 if re.search("average|avg|mean|smooth", words) else 0
    if not re.search(r"\b(gpu|draw|graphics|socket)\b", words):
        rank += 10
    if re.search(r"\b(module|node|system|host|total|ubb|wall|psu|soc)\b", words):
        rank += 100
    return rank
