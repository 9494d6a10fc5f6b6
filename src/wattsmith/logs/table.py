"""The reader of tables: nvidia-smi's CSV and dmon, dcgmi, amd-smi, rocm-smi's CSV, xpu-smi, PMT and anybody's own."""

import re
from collections.abc import Generator, Iterator
from itertools import takewhile

import numpy as np
import polars as pl

from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.text import excerpt
from wattsmith.logs import titles
from wattsmith.logs.cells import SPACE, TITLE_WORDS, Splitter
from wattsmith.logs.column import Column
from wattsmith.logs.headings import Role, heading
from wattsmith.logs.layout import NoPower, find_layout
from wattsmith.logs.section import Parsed, TableSection
from wattsmith.logs.stamps import StampLines
from wattsmith.logs.text import LogText, ahead, joined, lines_of
from wattsmith.logs.trace import UNKNOWN

MAX_COLUMNS, MAX_HEADINGS = 10_000, 100
ROUTINE = 10  # with more headings in its first lines, a tool repeats them as it goes
# A format is known by its headings' words, joined with commas.
FORMATS = {
    "MSI Afterburner": r"^02,timestamp,",
    "nvidia-smi CSV": r"(?:^|,)(?:power draw|utilization gpu|clocks current|temperature gpu)",
    "nvidia-smi dmon": r"gpu,pwr,|gtemp|pclk",
    "dcgmi dmon": r"(?:^|,)entity,",
    "rocm-smi CSV": r"graphics package power",
    "amd-smi": r"socket power|gpu,(?:xcp,)?power usage|gpu,(?:xcp,)?power,(?:pwr cap,)?gpu t",
    "xpu-smi": r"^timestamp,device id,",
    "PMT": r"^timestamp,(?:gpu instant|gpu average|device$)",
}


class TableReader:
    """A log of appended runs may change its columns at each heading. Each heading has a section, if it has a power."""

    def __init__(self, text: LogText, asked: list[str], note: Notes) -> None:
        self._text, self._asked, self._note = text, asked, note
        self._splitter = Splitter.of(text.head, asked)
        self.format = "table"
        rows = self._splitter.rows(text.head)
        if max(map(len, rows)) > MAX_COLUMNS:
            raise BadInput(f"{text.name} has over {MAX_COLUMNS:,} columns. Give a log of one row a line.")
        if (first := titles.first_data(rows)) is None:
            raise BadInput(f"{text.name} has no rows of readings. Give a power log with at least two.")
        best, later = titles.find_titles(rows, first)
        at = later if best is None and not asked else best  # a log cut from a longer one has its heading further down
        try:
            self._first = self._new_section(["", *text.head] if at is None else text.head[at:])
        except NoPower:
            if later is None or best is None:
                raise
            at = best = later
            self._first = self._new_section(text.head[at:])
            note("The rows under the first heading have no power, and were left out.")
        self._titles = [] if at is None else rows[at]
        self._numbers = {titles.key_of(self._titles): 0}  # of the sections
        self._sections: list[TableSection | None] = [self._first]
        self._current = self._headings_seen = 0
        stamp_lines = StampLines([] if self._first.layout.time else text.head, note)
        self._stamp_lines = stamp_lines if stamp_lines.found else None
        self._skipped = 0 if self._stamp_lines else first if best is None else best + 1
        routine = best is not None and self._skipped and text.head.count(text.head[best]) > ROUTINE
        self._routine = "\n".join([*text.head[best:first], ""]).encode() if routine else b""
        self._unended: list[bytes] = []
        self.unit_unknown = not (self._first.layout.powers[0].unit or self._first.layout.powers[0].cell_unit)
        self.timed = bool(self._first.layout.time or self._stamp_lines)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(one.name for part in self._sections if part for one in part.layout.powers))

    def _new_section(self, lines: list[str]) -> TableSection:
        """From its line of headings on."""
        top, *below = self._splitter.rows(lines)
        below = list(takewhile(lambda row: not (titles.is_titles(row) and self._is_other(row, top)), below))
        code = titles.sample_code(top, below)
        if not (places := titles.sample_places(below, code)):
            raise NoPower(f"{self._text.name} has no rows of readings. Give a power log with at least two.")
        rows, aligned = [below[at] for at in places], self._splitter.separator == SPACE
        usual = titles.most_filled(list(map(len, rows)))
        row = next(row for row in rows if len(row) == usual)
        if aligned and len(top) > len(row) == len(wider := re.split(r"\s{2,}", lines[0].strip("# \t"))):
            top = wider
        headings = titles.headings_over(top, below, row, aligned)
        words = ",".join(own.key for own in headings)
        self.format = next((name for name, signature in FORMATS.items() if re.search(signature, words)), self.format)
        if aligned and words.startswith("timestamp,") and (self.format == "PMT" or ["M"] in (row[:1] for row in below)):
            self.format = "PMT"
            headings[1:] = [heading(f"{own.text} [W]") for own in headings[1:]]  # it names its sensors
        width = max(len(headings), *map(len, rows))
        columns = [Column(**vars(own)) for own in headings + [heading("")] * (width - len(headings))]
        for at, column in enumerate(columns):
            column.at, column.cells = at, [row[at] if at < len(row) else "" for row in rows]
        layout = find_layout(self._text.name, columns, self._asked, self._note)
        # A row may end early. One with a cell too many is shifted, unless the unit in its power shows otherwise.
        surplus = row[len(headings) :] if headings else []
        remark = columns[len(headings) - 1] in layout.powers and all(cell[:1].isalpha() for cell in surplus)
        unmatched = (surplus and not remark) or (aligned and len(row) < len(headings))
        if unmatched and not (layout.powers[0].asked or layout.powers[0].cell_unit):
            cause = f"the rows of {self._text.name} have {len(row)} cells under {len(headings)} headings"
            raise BadInput(f"{cause}. Name the columns in order with --columns, as in time,_,power.")
        is_sample = pl.col("0").str.strip_chars() == code if code else pl.lit(True)
        is_sample = pl.col("time_s").is_not_null() if self.format == "PMT" and layout.time else is_sample  # no marker
        return TableSection(layout, self._splitter, [lines[at + 1] for at in places], is_sample, self._note)

    def _is_other(self, row: list[str], top: list[str]) -> bool:
        """Whether a line of words is a heading other than `top`, and not a message or a row of units."""
        new, old = titles.key_of(row), titles.key_of(top)
        if new == old or len(new) < 2 or not old:
            return False
        shared = set(new) & set(old) - {""}
        if self._splitter.separator == SPACE:
            return len(shared) > 1 and bool(shared - {"date", "timestamp"})
        return bool(shared) or (titles.has_power(row) and any(heading(cell).role is Role.TIME for cell in row))

    def frames(self) -> Generator[pl.DataFrame, None, None]:
        for block, section, parsed in self._parsed_blocks():
            # A heading is a line without a reading, so only those need a search.
            as_parsed = section is self._sections[self._current]
            odd = parsed.odd if as_parsed else lines_of(block).to_frame().with_row_index("row")
            known, numbers = self._lines_known(block, odd, len(parsed.cells))
            if numbers.min() == numbers.max() and self._sections[numbers[0]] is section:
                yield section.samples(parsed.cells, known)
                continue
            parts, known["row"] = [], pl.int_range(len(numbers), eager=True)
            for number, other in enumerate(self._sections):
                if other and len(rows := np.flatnonzero(numbers == number)):
                    cells = other.parse(joined(lines_of(block)[rows])).cells
                    parts.append(other.samples(cells, {key: values[rows] for key, values in known.items()}))
            if parts:
                yield pl.concat(parts, how="diagonal").sort("row").drop("row")

    def _parsed_blocks(self) -> Iterator[tuple[bytes, TableSection, Parsed]]:
        """It is quicker to cut a routine heading out, for as long as the log has only samples besides."""

        def parse(item: tuple[int, bytes]) -> tuple[bytes, bytes, TableSection, Parsed]:
            number, block = item  # the first shows whether the headings begin runs
            cut = block.replace(routine, b"") or b"\n" if (routine := self._routine) and number else block
            section = self._sections[self._current] or self._first
            return block, cut, section, section.parse(cut)

        for block, cut, section, parsed in ahead(parse, enumerate(self._ended_blocks())):
            if self._routine and parsed.odd["line"].is_in(self._routine.decode().splitlines()).all():
                yield cut, section, parsed
            else:
                self._routine = b""
                yield block, section, parsed if cut is block else section.parse(block)
        for block in self._unended:
            section, end = self._sections[self._current] or self._first, block[-50_000:].decode(errors="ignore")
            if cell := self._splitter.torn_number(end, [column.at for column in section.layout.powers]):
                self._note(f"The last power, {excerpt(cell)}, seems cut short, and was left out.")
            line = block.rpartition(b"\n")[2].removesuffix(cell.encode()) + b"\n"
            yield line, section, section.parse(line)

    def _ended_blocks(self) -> Iterator[bytes]:
        """A last line without its end is kept back, until the headings above it have been read."""
        for block in self._text.blocks():
            if self._skipped:
                block, self._skipped = block.split(b"\n", self._skipped)[-1], 0
            if not block.endswith(b"\n"):
                self._unended.append(block)
            yield from filter(None, [block[: block.rfind(b"\n") + 1]])

    def _lines_known(self, block: bytes, odd: pl.DataFrame, count: int) -> tuple[dict[str, pl.Series], np.ndarray]:
        """For each line, what the lines above tell of its time and run, and the number of its section."""
        found, mark = {}, re.escape(self._splitter.separator)
        distinct = odd.unique("line", keep="first", maintain_order=True) if len(odd) else odd
        wordy = distinct["line"].str.contains(TITLE_WORDS)
        distinct = distinct.filter(wordy & ~distinct["line"].str.contains(rf"{mark}\s*[\d.]+\s*(?:{mark}|$)"))
        for (at, line), row in zip(distinct.rows(), self._splitter.rows(distinct["line"]), strict=True):
            key = titles.key_of(row)
            if key not in self._numbers and titles.is_titles(row) and self._is_other(row, self._titles):
                self._add_section(key, lines_of(block)[at : at + 200].to_list())
            if key in self._numbers:
                found[line] = self._numbers[key]
        tops = odd.filter(pl.col("line").is_in(list(found)))
        lengths = np.diff(tops["row"].to_numpy(), prepend=0, append=count)
        numbers = np.array([self._current, *map(found.get, tops["line"].to_list())], np.uint8).repeat(lengths)
        known = {"time_s": self._stamp_lines.seconds(lines_of(block))} if self._stamp_lines else {}
        if self._headings_seen or found:
            runs = UNKNOWN + self._headings_seen + np.arange(len(lengths))  # blocks before these were padded so
            known["run"] = pl.Series(runs.astype(np.uint8).repeat(lengths))
        self._current, self._headings_seen = int(numbers[-1]), self._headings_seen + len(tops)
        return known, numbers

    def _add_section(self, key: tuple[str, ...], lines: list[str]) -> None:
        split_it = f"{self._text.name} changes its columns at {excerpt(lines[0])!r}"
        if len(self._sections) == MAX_HEADINGS:
            raise BadInput(f"{split_it}, after {MAX_HEADINGS} other headings. Split the file.")
        self._numbers[key] = len(self._sections)
        try:
            self._sections.append(new := self._new_section(lines))
        except NoPower:
            self._sections.append(None)
            self._note(f"The rows under {excerpt(lines[0])!r} have no power, and were left out.")
            return
        if new.shape != self._first.shape:
            raise BadInput(f"{split_it}, and only one part has times, GPU ids or a counter. Split the file there.")
