"""Read logs of a tool's human-readable output, as from `nvidia-smi -l 1`. A `Screen` holds one format's regexes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.text import excerpt
from wattsmith.logs import numbers, stamps
from wattsmith.logs.stamps import StampLines, Stamps
from wattsmith.logs.text import LogText, lines_of


@dataclass(frozen=True)
class Screen:
    """A sample is the first `power` after each `gpu`. The other patterns hold until they match again."""

    format: str
    signature: str
    power: str
    gpu: str | None = None
    name: str | None = None
    util: str | None = None
    stamp: str | None = None  # for a stamp on the sample's own line
    scale: float = 1.0


SMI_GPU = r"^\|\s+{}\s+{}\s+(?:On|Off|TCC|WDDM|MCDM|N/A)\s*\|\s*(?:\w+:\w\w:|N/A)"
SCREENS = [
    Screen(
        "nvidia-smi table",
        signature=r"Pwr:Usage/Cap",
        power=r"^\|[^|]*\s(\d+W|N/A|ERR!)\s*/",
        gpu=SMI_GPU.format(r"(\d+)", ".+?"),
        name=SMI_GPU.format(r"\d+", "(.+?)"),
        util=r"^\|[^|]*/[^|]*\|[^|]*\|\s*(\d+%|N/A)",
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
RAIL = r"\b{} (\d+)(?:mW)?/"  # now, then the mean since the start
RAILS = r"\b([A-Z][A-Z0-9_]+) \d+(?:mW)?/\d+(?:mW)?(?:/\d+mW)?(?=[\s\x22,]|$)"


def find_screen(text: LogText, asked: list[str], note: Notes) -> Screen | None:
    lines = [line.strip('"') for line in text.head]
    if any(re.search(TEGRASTATS, line) for line in lines[:50]):
        return _tegrastats(text, asked, note)
    screen = next((screen for screen in SCREENS if any(re.search(screen.signature, line) for line in lines)), None)
    if screen and screen.format == "nvidia-smi table":
        # A job script prints the table once, and then logs in another form.
        rows = sum(bool(re.match(r"[\s\d/:.-]+,|\s*\d+\s+\d+\s", line)) for line in lines)
        screen = None if rows > sum(bool(re.match(screen.power, line)) for line in lines) * 2 + 2 else screen
    if screen and asked:
        note(f"--columns was not used: the columns of an {screen.format} log are fixed.")
    return screen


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
    screen = Screen("tegrastats", TEGRASTATS, RAIL.format(picked[0]), util=r"GR3D(?:_FREQ)? (\d+%)", scale=1e-3)
    stamp = rf"^\W*({stamps.IN_TEXT}|\d{{10,19}}(?:\.\d+)?).*RAM "
    return replace(screen, stamp=stamp) if any(re.match(stamp, line) for line in text.head) else screen


def read_screens(text: LogText, screen: Screen, note: Notes) -> Iterator[pl.DataFrame]:
    between = StampLines(text.head, note)
    own = None
    if screen.stamp:
        own = Stamps([match[1] for line in text.head if (match := re.match(screen.stamp, line))], "", note)
    patterns = {"gpu": screen.gpu, "name": screen.name, "util": screen.util}
    lasting = {name: pattern for name, pattern in patterns.items() if pattern}
    line, power = pl.col("line"), pl.col("power_w")
    carried = None
    for block in text.blocks():
        lines = lines_of(block).str.strip_chars('",;')
        found = {name: line.str.extract(pattern) for name, pattern in lasting.items()}
        frame = lines.to_frame().select(power_w=line.str.extract(screen.power), **found)
        if own and screen.stamp:
            frame = frame.with_columns(time_s=own.seconds(lines.str.extract(screen.stamp)))
        elif between:
            frame = frame.with_columns(time_s=between.seconds(lines))
        begins = pl.col("gpu").is_not_null() if screen.gpu else pl.lit(True)
        frame = frame.with_columns(begins=begins, open=pl.when(power.is_not_null()).then(False).when(begins).then(True))
        frame = pl.concat([frame] if carried is None else [carried, frame])
        frame = frame.with_columns(pl.col(*lasting, "open").forward_fill())
        carried = frame.tail(1).with_columns(power_w=pl.lit(None, pl.String))
        frame = frame.filter(power.is_not_null() & (pl.col("begins") | pl.col("open").shift())).drop("begins", "open")
        yield frame.with_columns(
            power_w=numbers.spelled(frame["power_w"], screen.scale, numbers.WATTS),
            **({"util": numbers.spelled(frame["util"], 1, {"%": 1})} if screen.util else {}),
        )
