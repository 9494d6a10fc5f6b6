"""Read logs of a tool's human-readable output, as from `nvidia-smi -l 1`. A `Screen` holds one format's regexes."""

import re
from collections.abc import Generator
from dataclasses import dataclass

import polars as pl

from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.text import excerpt
from wattsmith.logs import numbers
from wattsmith.logs.stamps import StampLines
from wattsmith.logs.text import LogText, ahead, lines_of
from wattsmith.store.columns import WATTS


@dataclass(frozen=True)
class Screen:
    """A sample is the first `power` after each `gpu`. The other patterns hold until they match again."""

    format: str
    signature: str
    power: str
    gpu: str | None = None
    name: str | None = None
    util: str | None = None
    rail: str | None = None  # of tegrastats, which gives milliwatts


SMI_GPU = r"^\|\s+{}\s+{}\s+(?:On|Off|TCC|WDDM|MCDM|N/A)\s*\|\s*(?:\w+:\w\w:|N/A)"
SCREENS = [
    Screen(
        "nvidia-smi table",
        signature=r"Pwr:Usage/Cap",
        power=r" ([0-9]+W|N/A|ERR!) */ *(?:[0-9]+W|N/A|ERR!) *\|",
        gpu=SMI_GPU.format(r"(\d+)", ".+?"),
        name=SMI_GPU.format(r"\d+", "(.+?)"),
        util=r"(?:iB|N/A|ted) +\| +([0-9]+%|N/A) +[A-Z]",
    ),
    Screen(
        "nvidia-smi -q",
        signature=r"=NVSMI LOG=",
        power=r"^\s*(?:Average |Instantaneous )?Power Draw\s*: ([\d.]+ W)",
        gpu=r"^GPU (\w+:\w\w:\w\w\.\w)",
        name=r"^\s*Product Name\s*: (.+)",
        util=r"^\s*(?:Gpu|GPU)\s*: (\d+ %|N/A)",
    ),
    Screen(
        "rocm-smi table",
        signature=r"^\s*(?:GPU|Device)\s.*\s(?:AvgPwr|Power)\s.*\bSCLK\b",
        power=r"^\s*\d+\s.*?(?:\d(?:°|[^\s\d]{0,2})[cC]|N/A)\s+([\d.]+ ?W|N/A)\s",
        gpu=r"^\s*(\d+)\s.*M[Hh]z",
        util=r"^\s*\d+\s.*\s(?:[\d.]+W|N/A|Unsupported)\s.*\s\S+\s+\S+\s+(\d+%)\s*$",
    ),
    Screen(
        "rocm-smi list",
        signature=r"^GPU\[\d+\]\s*: (?:Average|Current).*Power",
        power=r"^GPU\[\d+\]\s*: (?:Average|Current)[^:]*Power[^:]*: (\d+\.\d+|N/A)",
        gpu=r"^GPU\[(\d+)\]",
    ),
    Screen(
        "amd-smi metric",
        signature=r"^\s+(?:\w+_)?SOCKET_POWER: ",
        power=r"^\s+(?:\w+_)?SOCKET_POWER: ([\d.]+ W|N/A)",
        gpu=r"^\s*GPU: (\d+)",
        util=r"^\s+GFX_ACTIVITY: (\d+ %|N/A)",
    ),
    Screen(
        "amd-smi table",
        signature=r"^\| BDF\s.*Power-Usage",
        power=r"^\| \w{4}:\w\w:[^|]*\|.*\s([\d.]+|N/A)/\S+ W",
        gpu=r"^\| (\w{4}:\w\w:\w\w\.\w)",
        name=r"^\| \w{4}:\S+\s+([^|]*?)\s*\|",
    ),
]
TEGRASTATS = r"\bRAM \d+/\d+MB"
RAIL = r" {} ([0-9]+)(?:mW)?/"  # now, then the mean since the start
STAMPED = r"^\W*([^R]{7,40}[0-9A-Z])\W{1,4}RAM "  # tegrastats, or a script, may begin each line with its time
GR3D = r"GR3D(?:_FREQ)? ([0-9]+%)"
RAILS = r"\b([A-Z][A-Z0-9_]+) \d+(?:mW)?/\d+(?:mW)?(?:/\d+mW)?(?=[\s\x22,]|$)"


def find_screen(text: LogText, asked: list[str], note: Notes) -> "ScreenReader | None":
    lines = [line[:200].strip('"') for line in text.head]
    if any(re.search(TEGRASTATS, line) for line in lines[:50]):
        return ScreenReader(text, _tegrastats(text, asked, note), note)
    screen = next((one for one in SCREENS if any(map(re.compile(one.signature).search, lines))), None)
    if screen and screen.format == "nvidia-smi table":
        # A job script prints the table once, and then logs in another form.
        rows = sum(bool(re.match(r"[\s\d/:.-]+,|\s*\d+\s+\d+\s", line)) for line in lines)
        screen = None if rows > sum(bool(re.search(screen.power, line)) for line in lines) * 2 + 2 else screen
    if screen and asked:
        note(f"--columns was not used: the columns of an {screen.format} log are fixed.")
    return ScreenReader(text, screen, note) if screen else None


def _tegrastats(text: LogText, asked: list[str], note: Notes) -> Screen:
    rails = list(dict.fromkeys(rail for line in text.head[:50] for rail in re.findall(RAILS, line)))
    if not rails:
        raise BadInput(f"{text.name} has no power rails. Run tegrastats with sudo, on a board that has sensors.")
    picked = [name.upper() for name in asked if name.upper() in rails]
    picked = picked if asked else sorted((rail for rail in rails if "GPU" in rail), key=len)
    if not picked:
        cause = "--columns names no rail of" if asked else "no rail is the GPU's own in"
        raise BadInput(f"{cause} {text.name}. Give --columns one of {excerpt(', '.join(rails), 200)}.")
    if not re.fullmatch(r"(VDD_|VDD_SYS_|POM_5V_)?GPU", picked[0]) and not asked:
        note(f"The rail {excerpt(picked[0])} feeds more than the GPU. --columns picks another rail.")
    return Screen("tegrastats", TEGRASTATS, RAIL.format(picked[0]), util=GR3D, rail=picked[0])


class ScreenReader:
    unit_unknown = False

    def __init__(self, text: LogText, screen: Screen, note: Notes) -> None:
        self._text, self._screen, self.format, self.columns = text, screen, screen.format, [screen.rail or "power"]
        own = StampLines(text.head if screen.rail else [], note, STAMPED)
        self._stamps = own if own.found else StampLines(text.head, note)
        self.timed = self._stamps.found

    def frames(self) -> Generator[pl.DataFrame, None, None]:
        screen, power, carried = self._screen, pl.col("power_w"), None
        scale = 1e-3 if screen.rail else 1
        wanted = {"power_w": screen.power, "gpu": screen.gpu, "name": screen.name, "util_pct": screen.util}
        patterns = {name: pattern for name, pattern in wanted.items() if pattern}
        for frame in ahead(lambda block: _found(lines_of(block), patterns), self._text.blocks()):
            if self.timed:
                frame = frame.with_columns(time_s=self._stamps.seconds(frame["line"]))
            if screen.gpu:
                is_open = pl.when(power.is_not_null()).then(False).when(pl.col("gpu").is_not_null()).then(True)
                frame = frame.filter(pl.any_horizontal(pl.col(*patterns).is_not_null()))
                frame = frame.with_columns(begins=pl.col("gpu").is_not_null(), open=is_open)
                frame = pl.concat([frame] if carried is None else [carried, frame])
                frame = frame.with_columns(pl.col(*patterns.keys() - {"power_w"}, "open").forward_fill())
                carried = frame.tail(1).with_columns(power_w=pl.lit(None, pl.String))
                frame = frame.filter(pl.col("begins") | pl.col("open").shift()).drop("begins", "open")
            frame = frame.drop("line").drop_nulls("power_w")
            shares = [numbers.read(frame["util_pct"], 1, {}, "%")] if screen.util else []
            yield frame.with_columns(numbers.read(frame["power_w"], scale, WATTS, "W"), *shares)


def _found(lines: pl.Series, patterns: dict[str, str]) -> pl.DataFrame:
    """Each `line`, and what each pattern finds in it. Capturing is slow, so the lines that repeat are matched once."""
    frame = lines.str.strip_chars('",;').to_frame("line")
    distinct = frame.unique() if "gpu" in patterns else frame
    found = distinct.with_columns(pl.col("line").str.extract(pattern).alias(name) for name, pattern in patterns.items())
    return found if distinct is frame else frame.join(found, on="line", how="left", maintain_order="left")
