"""Time stamps as seconds. Only their differences matter, so a stamp with no zone is read as if in UTC."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cache, partial

import numpy as np
import polars as pl

from wattsmith.core.arrays import Array
from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.text import excerpt
from wattsmith.logs import numbers
from wattsmith.store.columns import SECONDS

DAY_S, FIRST_DAY = 86_400, 719_162  # the days count from 1 on 1970-01-01, so that the seconds keep their fractions
EPOCH_S = (9e8, 4.2e9)  # 1998 to 2103
CLOCK = re.compile(
    r"(.*?[\sT_,:-])??(\d{1,3}):([0-5]?\d(?=:)|[0-5]\d)(?::([0-6]?\d(?:[.,:]\d+)?))?"
    r"\s*([AaPp])?(?(5)[Mm]\b)\s*(?:Z|UTC|GMT)?(?:([+-])(\d\d):?(\d\d)?)?(\s.*)?"
)
COMPACT = r"^(20\d\d-?[01]\d-?[0-3]\d)[_T -]?([0-2]\d)[-_.]?([0-5]\d)[-_.]?([0-5]\d)([.,]\d+|Z|$)"
MINUTES_ONLY = r"^[0-5]?\d:[0-5]\d[.,]\d+$"  # what Excel makes of a stamp with a fraction
TO_SECONDS = r".*?\d:\d\d?:|\s*20\d\d-?\d\d-?\d\d[_T -]?\d\d[-_.]?\d\d[-_.]?"
DATE = r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|20\d{6})"
TIME = r"\d\d?:(?:\d\d?:\d\d?(?:\.\d+|,\d{9})?|\d\d)(?: ?[AP]M)?"
MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
IN_WORDS = rf"(?:{MONTH} +\d\d?,?(?: \d{{4}})?|\d\d? {MONTH} \d{{4}}) {TIME}(?: [A-Z]{{2,5}}\b| [+-]\d+)?(?: \d{{4}})?"
IN_TEXT = rf"{DATE}[ T_]{TIME}(?:Z| ?[+-]\d\d:?\d\d)?|{IN_WORDS}|\d\d?:\d\d?:\d\d?(?:\.\d+)?"
# A line that `date` put before a tool's output, perhaps with a label or a rule around it.
ALONE = (
    r"^[\s=#*\[\x22-]*(?:(?i:time|timestamp|date)\s*[:=]?\s*)?(?:[A-Z][a-z]{2},? )?"
    rf"({IN_TEXT}|1\d{{9}}(?:\d{{3}}){{0,3}}(?:\.\d+)?)[\s=#*\]\x22,;:-]*$"
)
BUS_ID = r"[0-9A-Fa-f]{4,8}:\w\w:\w\w\.\w"  # 00000000:01:00.0 ends like a time of day
PLAIN_DATES = ("%Y %m %d", "%Y%m%d", "%b %d %Y", "%d %b %Y", "%B %d %Y", "%d %B %Y", "%Y %b %d", "%d %b %y", "%b %d")


def is_stamp(cell: str) -> bool:
    """Whether it holds a time of day. Plain numbers do not."""
    if re.fullmatch(BUS_ID, cell):
        return False
    return bool(re.match(COMPACT, cell) or re.match(MINUTES_ONLY, cell) or re.search(rf"(?:{IN_TEXT})", cell))


def is_epoch(cell: str) -> bool:
    return bool(re.fullmatch(r"\d{9,19}(\.\d+)?", cell) and epoch_scale(float(cell)))


def is_moment(cell: str) -> bool:
    return is_stamp(cell) or is_epoch(cell) or bool(re.fullmatch(DATE, cell))


def epoch_scale(value: float) -> float | None:
    return next((scale for scale in (1, 1e-3, 1e-6, 1e-9) if EPOCH_S[0] < value * scale < EPOCH_S[1]), None)


class Calendar:
    """Numbers the days. 03/04/2026 reads two ways, but that matters only when the date changes."""

    def __init__(self, note: Notes) -> None:
        self._note = note
        self._last: tuple[int, dict[str, int]] | None = None
        self._ruled_out: set[str] = set()

    def day(self, text: str) -> float:
        if elapsed := re.fullmatch(r"(\d{1,5}) days?,?", text):  # a timedelta
            return int(elapsed[1])
        words = " ".join(re.findall(rf"\d+|(?i:\b{MONTH})", text))
        if (day := _ordinal(words, PLAIN_DATES)) or (not words and 0 < len(text) < 3):
            return day
        both = {order: _ordinal(words, (f"{order} %Y", f"{order} %y")) for order in ("%m %d", "%d %m")}
        if not (readings := {order: day for order, day in both.items() if day}):
            return math.nan
        self._ruled_out |= both.keys() - readings.keys()
        day, before = self._last or (min(readings.values()), readings)
        shared = readings.keys() & before.keys()
        steps = {readings[order] - before[order] for order in shared - self._ruled_out or shared}
        step = min(steps, key=abs, default=min(readings.values()) - day)
        if len(steps) > 1 and abs(step) > 1:
            taken = f"was taken as {step} days after the one before"
            self._note(f"The date {excerpt(text)} has its day or its month first, and {taken}. Write the year first.")
        self._last = (day + step, readings)
        return day + step


def _ordinal(words: str, forms: tuple[str, ...]) -> int:
    """0 if no form fits."""
    for form in forms:
        with suppress(ValueError):
            leap_year = (" 2000", " %Y") if form == "%b %d" else ("", "")
            return datetime.strptime(words + leap_year[0], form + leap_year[1]).toordinal() - FIRST_DAY
    return 0


class Stamps:
    """Reads one column, block after block, in the way that its first cells show."""

    def __init__(self, first: list[str], unit: str, note: Notes) -> None:
        self._day = cache(Calendar(note).day)
        self._last_s: float | None = None
        clocks = [cell for cell in first if ":" in cell or re.match(COMPACT, cell)]
        self.scale = 0.0 if len(clocks) * 2 > len(first) else _scale(first, unit, note)  # of plain numbers
        self._no_date = math.nan  # the day of a stamp that has none
        self._round_s = 0  # after which a clock with no date begins again
        epochs = sum(map(is_epoch, first[:20])) > len(first[:20]) / 2 and not unit
        self._possible_s = EPOCH_S if epochs else (-1e15, 1e15)  # a torn line may run into the next
        if self.scale or not re.match(r"\d+:", clocks[0]):
            return
        short = re.fullmatch(r"\d+:\d\d", clocks[0])
        self._round_s = 3600 if re.match(MINUTES_ONLY, clocks[0]) or (short and unit == "s") else DAY_S
        if short and unit != "s":
            note("The times were taken as hours and minutes. For minutes and seconds, name them time_s in --columns.")
        elif self._round_s == 3600 and not short:
            note("The stamps hold only minutes and seconds, as Excel saves them, so a gap may hide whole hours.")

    def seconds(self, cells: pl.Series, dates: pl.Series | None = None) -> pl.Series:
        if self.scale:
            seconds = numbers.read(cells, self.scale, SECONDS).to_numpy()
            low_s, high_s = self._possible_s
            return pl.Series(np.where((seconds > low_s) & (seconds < high_s), seconds, np.nan), nan_to_null=True)
        self._no_date = 0 if self._round_s or dates is not None else math.nan
        seconds, readers = self._by_minute(cells), (self._by_minute, self._by_minute, partial(_by_run, self._one))
        for read in readers:  # without leading zeros, the widths differ
            if len(missed := np.flatnonzero(np.isnan(seconds))):
                seconds[missed] = read(cells.gather(missed))
        seconds += 0 if dates is None else DAY_S * _by_run(self._day, dates)
        return pl.Series(self._unwound(seconds), nan_to_null=True)

    def _by_minute(self, cells: pl.Series) -> Array:
        """Rows in a run share all but their seconds. Reading that part once is what makes a long log quick."""
        shapes = (re.match(rf"({TO_SECONDS})\d[\d.]*(.*)", cell) for cell in cells.drop_nulls().head(20))
        if not (shape := next(filter(None, shapes), None)):
            return np.full(len(cells), np.nan)
        minutes, rest, after = cells.str.slice(0, shape.end(1)), cells.str.slice(shape.end(1)), shape[2]
        seconds = (rest.str.strip_suffix(after) if after else rest).cast(pl.Float64, strict=False).to_numpy()
        whole = _by_run(lambda cell: self._one(f"{cell}00{after}" if re.fullmatch(TO_SECONDS, cell) else ""), minutes)
        return np.where((seconds >= 0) & (seconds < 61), whole + seconds, np.nan)

    def _one(self, cell: str) -> float:
        cell = cell.strip(" []")[:100]
        if compact := re.match(COMPACT, cell):
            cell = compact.expand(r"\1 \2:\3:\4\5") + cell[compact.end() :]
        if not (match := CLOCK.fullmatch(f"0:{cell}" if self._round_s == 3600 else cell)):
            return math.nan
        before, hour, minute, second, half, sign, zone_h, zone_m, after = match.groups("")
        day = self._day(date) if (date := (before + after).strip()) else self._no_date
        hours = int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)
        minutes = 60 * hours + int(minute) - (int(sign + zone_h) * 60 + int(sign + (zone_m or "0")) if sign else 0)
        return day * DAY_S + 60 * minutes + float(second.replace(",", ".").replace(":", ".") or 0)

    def _unwound(self, seconds: Array) -> Array:
        """Past midnight, a time of day goes on counting."""
        if not self._round_s or not len(known := seconds[~np.isnan(seconds)]):
            return seconds
        steps = np.diff(known, prepend=known[0] if self._last_s is None else self._last_s)
        rounds = -np.round(steps / self._round_s)
        if self._round_s == DAY_S:  # a long way forward is a pause, unless the rows straddle midnight out of order
            rounds[(steps > 0) & (steps < DAY_S - 600)] = 0
        seconds[~np.isnan(seconds)] = known = known + np.cumsum(rounds) * self._round_s
        self._last_s = known[-1]
        return seconds


def _by_run(read: Callable[[str], float], cells: pl.Series) -> Array:
    lengths, texts = cells.fill_null("").rle().struct.unnest()
    return np.repeat(np.fromiter(map(cache(read), texts.to_list()), float), lengths.to_numpy())


def _scale(first: list[str], unit: str, note: Notes) -> float:
    values = numbers.read(pl.Series(first, dtype=pl.String), 1, {}).drop_nulls().to_numpy()
    middle = float(np.median(values)) if len(values) else 0.0
    if unit in SECONDS and not (middle * SECONDS[unit] > EPOCH_S[1] and epoch_scale(middle)):
        return SECONDS[unit]
    steps = np.diff(np.unique(values))
    step = float(np.quantile(steps, 0.5, method="lower")) if len(steps) else 1.0
    if (scale := epoch_scale(middle)) and step < middle / 10:
        return scale
    settle = "If not, give the unit in --columns, as in"
    if 40_000 < middle < 70_000 and step < 1e-3:
        note(f"The times have no unit, and were taken as a spreadsheet's days. {settle} time_s.")
        return DAY_S
    if step > DAY_S:
        raise BadInput(f"the times have no unit, and are {step:,.0f} apart. Give it in --columns, as in time_ns.")
    if step >= 5:
        note(f"The times have no unit, and were taken as seconds. {settle} time_ms.")
    return 1.0


class StampLines:
    """Gives each line the time of the last that had one, as `date` writes between the outputs of a tool."""

    def __init__(self, head: list[str], note: Notes, pattern: str = ALONE) -> None:
        first = [match[1] for line in head if (match := re.match(pattern, line))]
        self.found, self._pattern, self._stamps = bool(first), pattern, Stamps(first, "", note)
        self._last_s: float | None = None

    def seconds(self, lines: pl.Series) -> pl.Series:
        stamps = lines.str.extract(self._pattern)
        known = pl.Series([self._last_s], dtype=pl.Float64).append(self._stamps.seconds(stamps.drop_nulls()))
        self._last_s = known[-1]
        return known.gather(stamps.is_not_null().cum_sum())
