"""Time stamps as seconds. Only their differences matter, so a stamp with no zone is read as if in UTC."""

import re
from contextlib import suppress
from datetime import datetime
from itertools import islice

import numpy as np
import polars as pl

from wattsmith.core.notes import Notes
from wattsmith.core.text import excerpt
from wattsmith.logs import numbers

DAY_S = 86_400
EPOCH_S = (9e8, 4.2e9)  # 1998 to 2103
CLOCK = (
    r"^(?P<before>(?:.*?[\sT_,:-])??)(?P<hour>\d{1,3}):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,:]\d+)?))?"
    r"\s*(?P<half>[AaPp][Mm]\b)?\s*(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<zone_h>\d\d):?(?P<zone_m>\d\d)?)?(?P<after>\s.*|)$"
)
COMPACT = r"^(20\d\d-?[01]\d-?[0-3]\d)[_T -]?([0-2]\d)[-_.]?([0-5]\d)[-_.]?([0-5]\d)([.,]\d+|Z|$)"
MINUTES_ONLY = r"^[0-5]?\d:[0-5]\d[.,]\d+$"  # what Excel makes of a stamp with a fraction
FIXED = re.compile(r"(\d{4}[/-]\d\d[/-]\d\d[ T]|\d{8} |)\d\d:\d\d:(?=\d\d(\.\d+)?$)")
DATE = r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|20\d{6})"
TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+|,\d{9})?)?(?: ?[AP]M)?"
MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
IN_WORDS = rf"(?:{MONTH} +\d\d?,?(?: \d{{4}})?|\d\d? {MONTH} \d{{4}}) {TIME}(?: [A-Z]{{2,5}}\b| [+-]\d+)?(?: \d{{4}})?"
IN_TEXT = rf"{DATE}[ T_]{TIME}(?:Z| ?[+-]\d\d:?\d\d)?|{IN_WORDS}|\d\d:\d\d:\d\d(?:\.\d+)?"
# A line that `date` put before a tool's output, perhaps with a label or a rule around it.
ALONE = (
    r"^[\s=#*\[\x22-]*(?:(?i:time|timestamp|date)\s*[:=]?\s*)?(?:[A-Z][a-z]{2},? )?"
    rf"({IN_TEXT}|1\d{{9}}(?:\d{{3}}){{0,3}}(?:\.\d+)?)[\s=#*\]\x22,;:-]*$"
)
BUS_ID = r"[0-9A-Fa-f]{4,8}:\w\w:\w\w\.\w"  # 00000000:01:00.0 ends like a time of day
TIME_AND_OFFSET = rf"{TIME}(?:,\d+)?(?P<offset> ?(?:Z\b|UTC|GMT|[+-]\d\d))?"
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


def in_local_time(lines: list[str]) -> bool:
    """Whether the lines are stamped with a time of day that has no offset from UTC, and so may jump to summer time."""
    stamped = (match for line in lines if (match := re.search(TIME_AND_OFFSET, re.sub(BUS_ID, "", line))))
    offsets = [match["offset"] for match in islice(stamped, 20)]
    return offsets.count(None) > max(len(offsets) / 2, 1)


def epoch_scale(value: float) -> float | None:
    return next((scale for scale in (1, 1e-3, 1e-6, 1e-9) if EPOCH_S[0] < value * scale < EPOCH_S[1]), None)


class Calendar:
    """Numbers the days. 03/04/2026 reads two ways, but that matters only when the date changes."""

    def __init__(self, note: Notes) -> None:
        self._note = note
        self._days: dict[str, int | None] = {"": 0}
        self._last: tuple[int, dict[str, int]] | None = None
        self._ruled_out: set[str] = set()

    def day(self, text: str) -> int | None:
        if text not in self._days:
            self._days[text] = self._read(text)
        return self._days[text]

    def _read(self, text: str) -> int | None:
        if elapsed := re.fullmatch(r"(\d{1,5}) days?,?", text):  # a timedelta
            return int(elapsed[1])
        words = " ".join(re.findall(rf"\d+|(?i:\b{MONTH})", text))
        if not words:
            return 0 if len(text) < 3 else None
        if (day := _ordinal(words, PLAIN_DATES)) is not None:
            return day
        both = {order: _ordinal(words, (f"{order} %Y", f"{order} %y")) for order in ("%m %d", "%d %m")}
        readings = {order: day for order, day in both.items() if day is not None}
        if not readings:
            return None
        self._ruled_out |= both.keys() - readings.keys()
        day, before = self._last or (min(readings.values()), readings)
        shared = readings.keys() & before.keys()
        steps = {readings[order] - before[order] for order in shared - self._ruled_out or shared}
        step = min(steps, key=abs, default=min(readings.values()) - day)
        if len(steps) > 1 and abs(step) > 1:
            self._note(
                f"The date {excerpt(text)} has its day or its month first. It was taken as {step} days after "
                "the one before. To be sure, write the year first."
            )
        self._last = (day + step, readings)
        return day + step


def _ordinal(words: str, forms: tuple[str, ...]) -> int | None:
    for form in forms:
        with suppress(ValueError):
            leap_year = (" 2000", " %Y") if form == "%b %d" else ("", "")
            return datetime.strptime(words + leap_year[0], form + leap_year[1]).toordinal() - 719_163
    return None


class Stamps:
    """Reads one column, block after block, in the way that its first cells show."""

    def __init__(self, first: list[str], unit: str, note: Notes) -> None:
        self._calendar = Calendar(note)
        self._last_s: float | None = None
        clocks = [cell for cell in first if ":" in cell or re.match(COMPACT, cell)]
        self._scale: float | None = None
        self._round_s = 0  # after which a clock with no date begins again
        self._minute_width, self._minute_form = 0, ""
        self._possible_s = (-1e15, 1e15)
        if len(clocks) * 2 <= len(first):
            self._scale = _scale(first, unit, note)
            if sum(map(is_epoch, first[:20])) > len(first[:20]) / 2 and not unit:
                self._possible_s = EPOCH_S  # a torn line may run into the next
        elif re.match(MINUTES_ONLY, clocks[0]):
            self._round_s = 3600
            note("The stamps hold only minutes and seconds, as Excel saves them, so a gap may hide whole hours.")
        elif re.fullmatch(r"\d+:\d\d", clocks[0]):
            self._round_s = 3600 if unit == "s" else DAY_S
            if unit != "s":
                note(
                    "The times were taken as hours and minutes. If they are minutes and seconds, name their column "
                    "time_s in --columns."
                )
        else:
            self._round_s = DAY_S if re.match(r"\d+:", clocks[0]) else 0
            if match := FIXED.match(clocks[0]):
                self._minute_width = match.end()
                date = re.sub(r"\d{4}(\D?)\d\d\D?\d\d", r"%Y\1%m\1%d", match[1])
                self._minute_form = f"{date}%H:%M:"

    def seconds(self, cells: pl.Series) -> pl.Series:
        if self._scale is not None:
            seconds = numbers.read(cells, self._scale, numbers.SECONDS)
            return seconds.set(~seconds.is_between(*self._possible_s).fill_null(False), None)
        if not self._minute_width:
            return self._unwound(self._any_form(cells))
        seconds = self._by_minute(cells)
        if seconds.has_nulls():
            missed = seconds.is_null().arg_true()
            seconds = seconds.scatter(missed, self._any_form(cells.gather(missed)))
        return self._unwound(seconds)

    def _by_minute(self, cells: pl.Series) -> pl.Series:
        """Rows in a run share all but their seconds. Reading that part once is what makes a long log quick."""
        if (cells[0] or "").startswith(" "):
            cells = cells.str.strip_chars_start()
        runs = cells.str.slice(0, self._minute_width).rle().struct.unnest()
        day, day_form = ("1970-01-01 ", "%F ") if self._round_s else ("", "")
        moments = (day + runs["value"]).str.to_datetime(day_form + self._minute_form, time_unit="ms", strict=False)
        minutes = (moments.cast(pl.Int64) / 1000).to_numpy()
        rest = cells.str.slice(self._minute_width).cast(pl.Float64, strict=False).to_numpy()
        seconds = np.repeat(minutes, runs["len"].to_numpy()) + rest
        seconds[~((rest >= 0) & (rest < 61))] = np.nan
        return pl.Series(seconds, nan_to_null=True)

    def _any_form(self, cells: pl.Series) -> pl.Series:
        cells = cells.str.strip_chars(" []").str.replace(COMPACT, "${1} ${2}:${3}:${4}${5}")
        parts = ("0:" + cells if self._round_s == 3600 else cells).str.extract_groups(CLOCK).struct.unnest()
        dates = (parts["before"] + parts["after"]).str.strip_chars()
        days = {text: self._calendar.day(text) for text in dates.drop_nulls().unique(maintain_order=True)}
        if not self._round_s:
            days[""] = None

        def number(name: str) -> pl.Expr:
            return pl.col(name).str.replace("[,:]", ".").cast(pl.Float64, strict=False)

        afternoon = pl.col("half").str.to_lowercase().replace_strict({"am": 0, "pm": 12}, default=None)
        hour = pl.coalesce(number("hour") % 12 + afternoon, number("hour"))
        zone = (number("zone_h") * 60 + number("zone_m").fill_null(0)) * pl.when(sign="-").then(-1).otherwise(1)
        clock = (hour * 60 + number("minute") - zone.fill_null(0)) * 60 + number("second").fill_null(0)
        day = dates.replace_strict({"": 0, **days}, default=None, return_dtype=pl.Float64)
        return day * DAY_S + parts.select(clock).to_series()

    def _unwound(self, seconds: pl.Series) -> pl.Series:
        """Past midnight, a time of day goes on counting."""
        if not self._round_s or seconds.null_count() == len(seconds):
            return seconds
        values = seconds.to_numpy().copy()
        known = ~np.isnan(values)
        start = values[known][0] if self._last_s is None else self._last_s
        steps = np.diff(values[known], prepend=start)
        rounds = -np.round(steps / self._round_s)
        if self._round_s == DAY_S:  # a long way forward is a pause, unless the rows straddle midnight out of order
            rounds[(steps > 0) & (steps < DAY_S - 600)] = 0
        values[known] += np.cumsum(rounds) * self._round_s
        self._last_s = values[known][-1]
        return pl.Series(values, nan_to_null=True)


def _scale(first: list[str], unit: str, note: Notes) -> float:
    values = numbers.spelled(pl.Series(first, dtype=pl.String)).drop_nulls().to_numpy()
    middle = float(np.median(values)) if len(values) else 0.0
    if unit in numbers.SECONDS and not (middle * numbers.SECONDS[unit] > EPOCH_S[1] and epoch_scale(middle)):
        return numbers.SECONDS[unit]
    steps = np.diff(np.unique(values))
    step = float(np.median(steps)) if len(steps) else 1.0
    if scale := epoch_scale(middle):
        return scale
    settle = "If not, give the unit in --columns, as in"
    if 40_000 < middle < 70_000 and step < 1e-3:
        note(f"The times have no unit, and were taken as a spreadsheet's days. {settle} time_s.")
        return DAY_S
    if step >= 5:
        note(f"The times have no unit, and were taken as seconds. {settle} time_ms.")
    return 1.0


class StampLines:
    """The times of a tool that prints none, from the lines that `date` wrote between its outputs."""

    def __init__(self, head: list[str], note: Notes) -> None:
        self._first = [match[1] for line in head if (match := re.match(ALONE, line))]
        self._stamps = Stamps(self._first, "", note)
        self._last_s: float | None = None

    def __len__(self) -> int:
        return len(self._first)

    def seconds(self, lines: pl.Series) -> pl.Series:
        seconds = self._stamps.seconds(lines.str.extract(ALONE))
        seconds = pl.Series([self._last_s], dtype=pl.Float64).append(seconds).forward_fill()
        self._last_s = seconds[-1]
        return seconds[1:]
