"""The columns of a sweep file, however their headings are spelled."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

COUNTER, PARAM = "counter_", "param_"
LOOSE = 2  # the rank of a heading that only suggests its column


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


WATTS = {"w": 1, "watt": 1, "watts": 1, "mw": 1e-3, "uw": 1e-6, "kw": 1e3}
SECONDS = {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60, "h": 3600}
JOULES = {"j": 1, "joules": 1, "mj": 1e-3, "uj": 1e-6, "kj": 1e3, "MJ": 1e6}
JOULES |= {"mwh": 3.6, "wh": 3600, "kwh": 3.6e6, "MWh": 3.6e9}
CLOCK = Quantity("MHz", 30, 29_999, {"mhz": 1, "ghz": 1e3}, takes_nan=True)
LIMIT = Quantity("W", 5, 4_999, WATTS, takes_nan=True)
TIME = Quantity("s", 1e-12, 1e12, SECONDS)
POWER = Quantity("W", 1e-3, 1e6, WATTS)
ENERGY = Quantity("J", 1e-15, 1e18, JOULES)
RATE = Quantity("", 1e-12, 1e12, dict.fromkeys(["tok/s", "tokens/s", "t/s", "it/s", "img/s", "tps", "fps", "%"], 1))
SHARE = Quantity("", -1e30, 1e30, {"%": 0.01}, takes_nan=True)
PERCENT = Quantity("", -1e30, 1e30, {"%": 1}, takes_nan=True)

CORE = r"(?:core|sm|graphics)(?:clock|freq|frequency)?|(?:gpu)?clock"
MEMORY = r"mem(?:ory)?(?:clock|freq|frequency)?"
WHOSE = r"(?:measured|actual|gpu|board|mean|avg|average|total|wall|system){0,3}"
LOOSE_TIME = rf"{WHOSE}(?:run|train|training|step|epoch|exec|execution|elapsed)?time|{WHOSE}latency|elapsed|seconds"
# For each column, the letters of its usual headings, and those of looser ones, which count only in their absence.
NUMBERS: dict[str, tuple[Quantity, *tuple[str, ...]]] = {
    "core_mhz": (CLOCK, CORE, r"(?:gpu|core|sm|graphics)?(?:clk|freq|frequency)|clocks(?:current)?(?:sm|graphics)"),
    "mem_mhz": (CLOCK, MEMORY, r"mem(?:ory)?clk|clocks(?:current)?mem(?:ory)?"),
    "power_limit_w": (LIMIT, r"power(?:limit|cap)", r"(?:gpu)?(?:power|pwr)?(?:limit|cap)|powertarget|pl|tdp|tgp"),
    "time_s": (TIME, r"(?:run)?time|duration", LOOSE_TIME),
    "power_w": (
        POWER,
        r"(?:mean|avg|average)?power",
        rf"{WHOSE}(?:power(?:draw|usage|consumption)?|draw|watts)|actual",
    ),
    "energy_j": (ENERGY, r"energy", rf"{WHOSE}energy(?:used|consumed|consumption)?|joules"),
    "achieved_core_mhz": (CLOCK, rf"achieved(?:{CORE})"),
    "achieved_mem_mhz": (CLOCK, rf"achieved{MEMORY}"),
    "achieved_power_limit_w": (LIMIT, r"achievedpower(?:limit|cap)"),
}
TEXTS = ("workload", "app", "repeat", "suspect", "gpu", "source", "format", "default")
LOOSE_TEXTS = dict.fromkeys(("model", "kernel", "benchmark", "job", "task"), "label") | {"run": "repeat"}
PER_UNIT = r"(?i)(?:/|[ _]per[ _]) ?(?:it|iter|iteration|step|epoch|tok|token|img|image|batch|sample|run)(?![a-z])"
RATE_WORDS = r"\b(?:per (?:s|sec|second|min)|tps|fps|qps|[tg]flops|throughput|hashrate|(?:tok|tokens|it|img) s)\b"
NOT_RATE_WORDS = r"\b(?:w|watt|j|joule|eff|efficiency|std|stddev|delta|δ|vs|change|static)\b"


@dataclass(frozen=True)
class Column:
    name: str  # as `sweep` would write it. A `rate` stands in for a time, and each `label` for a workload's name
    quantity: Quantity | None = None  # None for text
    scale: float = 1.0  # from the heading's unit
    rank: int = 0  # `time_s` is preferred to `Time (ms)`, which has 1, and that to `Latency`, which has 2


@lru_cache(maxsize=4096)
def column_of(heading: str) -> Column | None:
    """None for a column that is not read."""
    heading = unicodedata.normalize("NFKC", heading[:200])
    letters = re.sub(r"[\W_]", "", re.sub(PER_UNIT, "", heading))
    if (text := letters.lower()) in TEXTS or text in LOOSE_TEXTS:
        return Column(text) if text in TEXTS else Column(LOOSE_TEXTS[text], rank=LOOSE)
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z][a-z])", " ", heading)
    if param := re.fullmatch(r"(?i:param(?:s|eter)?)(?:[ _:-]+|(?=[A-Z][a-z]))([^\W_].*)", heading):
        return Column(PARAM + param[1])
    if counter := re.fullmatch(r"(?i:counter)[ _-]+(\w.*)", spaced, re.DOTALL):
        name = re.sub(r"[^\w.]+", "_", counter[1].lower()).strip("_")
        quantity = PERCENT if re.search(r"utili[sz]ation$|_util$|_pct$", name) else SHARE
        return Column(COUNTER + name, quantity, quantity.units["%"] if "%" in heading else 1.0)
    words = " ".join(re.findall(r"[^\W_]+", spaced.lower().replace("/", " per ")))
    if len(words) < 40 and re.search(RATE_WORDS, words) and not re.search(NOT_RATE_WORDS, words):
        return Column("rate", RATE, rank=LOOSE)
    per_unit = [""] if re.search(PER_UNIT, heading) and letters else []  # a bare unit will do, as in ms/token
    for name, (quantity, *stems) in NUMBERS.items():
        for rank, stem in enumerate([*stems, *per_unit], 1):
            match = re.fullmatch(rf"(?:{stem})(?:in)?(.*)", letters, re.IGNORECASE)
            if match and "%" not in heading and (scale := quantity.scale(match[1]) if match[1] else 1.0):
                is_ours = text == name.replace("_", "")
                return Column(name, quantity, scale, LOOSE if per_unit else 0 if is_ours else rank)
    return None
