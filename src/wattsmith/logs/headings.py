"""What a column's heading says that it holds."""

import re
from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache

from wattsmith.logs import stamps
from wattsmith.store.columns import JOULES, SECONDS, WATTS


class Role(Enum):
    DATE, TIME, HOST, GPU, TILE, NAME, UTIL, MEM_UTIL = range(8)
    POWER, RAIL, LIMIT, ENERGY = range(8, 12)  # a rail feeds one part of a GPU


READINGS = (Role.POWER, Role.RAIL, Role.ENERGY)


@dataclass(eq=False)
class Heading:
    text: str
    key: str  # its words, without the unit
    unit: str
    role: Role | None
    rank: int = 0  # among the columns of a role, the lowest is the best
    gpu: str | None = None  # as in gpu3_power

    @property
    def scope(self) -> int:
        return next((scope for scope, words in SCOPES.items() if re.search(rf"\b({words})\b", self.key)), UNSAID)

    @property
    def plain(self) -> bool:
        """Whether each of its words is known to leave a power the whole GPU's."""
        return all(re.fullmatch(PLAIN_WORDS, word) for word in self.key.split())

    @property
    def is_other(self) -> bool:
        """Whether it is known to hold something other than power."""
        return self.unit == "%" or bool(re.search(r"\b(temp\w*|clocks?|clk|memory|fan|pstate|pcie|limit)\b", self.key))


PREFIXES = {"": "", "m": "milli", "u": "micro", "n": "nano", "k": "kilo"}
UNITS = {
    **{f"{short}w": f"{long}watts?" for short, long in PREFIXES.items()},
    **{f"{short}j": f"{long}joules?" for short, long in PREFIXES.items()},
    **{f"{short}s": f"{short}secs?|{long}s|{long}seconds?" for short, long in PREFIXES.items()},
    **{unit: unit for unit in ("mwh", "wh", "kwh")},
    "min": "mins|minutes?",
    "h": "hrs?|hours?",
    "%": "pct|perc|percent|percentage",
}
NOT_A_DRAW = (
    r"\b(limit|cap|capping|capped|max|maximum|min|minimum|peak|default|enforced|management|mode|state|status|profile|"
    r"violation|viol|throttle|reasons?|brake|tdp|budget|target|std|stdev|per|factor|supply|smoothing|"
    r"efficiency|cpu|dram|ram|fan|mem|memory|%)(?!\w)|%"
)
RAIL = (
    r"\b(cores?|(?<!vdd gpu )soc|vram|hbm|\w*vdd[cdiq]\w*|(nv|ms|fb)vdd|pin|slot|hpwr|rail|src|usb|misc|vr|tile|"
    r"(?<!\d\d |gb )pcie)\b"  # A100 PCIe is a whole card
)
LIMIT = r"(gpu (\d+ )?|enforced |dcgm fi dev )?((power|pwr) (mgmt )?(limit|cap)|max power)( \d+)?"
PLAIN_WORDS = (
    r"\d+|(gpu|avg)?(power(draw|usage)?|pwr|powinst|wattage)|gpu|card|device|dev|dcgm|fi|board|brd|tbp|tgp|ppt|asic|"
    r"chip|graphics|socket|package|total|draw|usage|consum\w+|inst\w*|current|average|avg|mean|energy|totec|counter|"
    r"accumulated|cumulative"
)
BOARD, CHIP, UNSAID, MACHINE = range(4)  # what a power is of. The lowest is the best
SCOPES = {
    MACHINE: "module|node|system|host|total(?! board| graphics| energy)|ubb|wall|psu|soc",
    BOARD: "board|brd|tbp",
    CHIP: "gpu|draw|graphics|socket|tgp",
}
# What repeats a GPU's rows, or may alternate within them.
NO_MACHINE = r"\b(phase|p?state|status|mode|event|step|run|trial|workload|reasons?|pid|process|mig)\b"
COUNTER_UNITS = {"totec": "mj", "dcgm fi dev total energy consumption": "mj"}
TIME_WORDS = r"time(stamp)?s?|stamp|ts|t|(date|unix|up|wall|run)time|epoch|unix|elapsed|monotonic|hh|mm|ss"
TIME_FILLERS = r"date|utc|local|iso|wall|clock|rel|relative|sample|since|start|from|in|of|day|\d+"
# Each pattern is matched against a heading's words. The earlier is the better.
PATTERNS = [
    (Role.DATE, r"date|day|yyyymmdd"),
    (Role.GPU, r"(gpu|device|card|dev|entity) ?(index|idx|id|number|num|no)"),
    (Role.GPU, r"index|idx|gpu"),
    (Role.GPU, r"device|card|entity"),
    (Role.GPU, r"(gpu )?(uuid|(pci )?bus id|pci bus|bdf|serial)|id|minor number"),
    (Role.HOST, r"(host|node|server|machine|computer|box|rig) ?(name|id|index|idx|num|number|no|rank|ip)?"),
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
    return Heading(text, key, unit or COUNTER_UNITS.get(key, ""), role, rank, gpu)


def _meaning(key: str, unit: str) -> tuple[Role | None, int, str | None]:
    numbered = re.search(r"\b(?:gpu|card|device|dev) (\d+)\b|\b(\d+)$", key)
    gpu = (numbered[1] or numbered[2]) if numbered else None
    bare = " ".join(re.sub(r"\b\d+\b", "", key).split())
    says_power = re.search(r"\b(gpu|avg)?(power(draw|usage)?|pwr|powinst|wattage)\b", key)
    counts = unit in JOULES or (not unit and re.search(r"\b(energy|totec)\b", key))
    if counts or unit in WATTS or (says_power and not unit):
        if re.search(NOT_A_DRAW, key):
            return Role.LIMIT if re.fullmatch(LIMIT, key) else None, 0, None
        # The plain reading comes before the instant one, and that before the average.
        rank = 1 if re.search("inst|current", key) else 2 if re.search("average|avg|mean|smooth", key) else 0
        return Role.RAIL if re.search(RAIL, key) else Role.ENERGY if counts else Role.POWER, rank, gpu
    if unit == "%" and bare == "gpu":
        return Role.UTIL, len(PATTERNS), gpu
    for rank, (role, pattern) in enumerate(PATTERNS):
        if role in (Role.UTIL, Role.MEM_UTIL) and re.fullmatch(pattern, bare):
            return role, rank, gpu
        if not unit and re.fullmatch(pattern, key):
            return role, rank, None
    times = [word for word in key.split() if re.fullmatch(TIME_WORDS, word)]
    if times or (unit in SECONDS and not key):
        only_time = all(re.fullmatch(f"{TIME_WORDS}|{TIME_FILLERS}", word) for word in key.split())
        return Role.TIME, 0 if only_time else 1, None
    return None, 0, gpu


def with_unit(title: Heading, cell: str) -> Heading:
    """With a unit that stands apart from it. `Power` in % is no power."""
    unit = title.unit or heading(cell).unit
    return replace(title, unit=unit, role=None if unit == "%" and title.role in READINGS else title.role)
