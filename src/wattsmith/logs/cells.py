"""Lines as cells."""

import re
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from wattsmith.logs import numbers, stamps
from wattsmith.logs.text import lines_of

Rows = list[list[str]]

SPACE, PADS = " ", ' \t"'
ONE_CELL = r'^"((?:[^"]|"")*)"$'  # from a spreadsheet that took each line for one cell
PADDING = ",;"  # its empty columns
TITLE_WORDS = r"(?i)power|pwr|watt|energy|time|gpu|index|device"
# In an aligned table, these hold a space and are still one cell.
SPACED_UNIT = r"\s(?:[mku]?W|°?C|%|[MG][Hh]z|[KMG]i?B(?:/s)?|[Mm]b/s|m?V|m?J)"
ALIGNED_CELL = (
    rf'"[^"]*"|\[[^\]]*\]|GPU(?:-C?I)? \d+\b|[\d.]+/\s*[\d.]+{SPACED_UNIT}|[\d.]+{SPACED_UNIT}(?:\s|$)'
    r"|[^\s#]+(?: [(\[][a-zA-Zμ°%]{1,5}[)\]])?"
)
CACHED = 2**18  # bytes that NumPy can work on without leaving the cache
# Without these spaces, every other one is between two cells.
ENTITY = b"GPU "
GLUED = (ENTITY, b" W", b" %", " °C".encode(), b" MHz")


@dataclass(frozen=True)
class Splitter:
    separator: str
    date_apart: bool = True  # false where a date and a time stand under one heading
    comma_fraction: bool = False  # as in 09:30:00,125
    quick: bool = False  # whether the CSV reader, which is ten times as quick as a regex, finds the same cells
    glued: tuple[bytes, ...] = ()

    @classmethod
    def of(cls, lines: list[str], asked: list[str]) -> "Splitter":
        lines = [line.rstrip(PADDING) for line in lines[:300]]
        rows = [line for line in lines if re.search(r"\d", line) and not re.match(stamps.ALONE, line)]
        common = [mark for mark in "\t;|," if sum(mark in row.strip() for row in rows) > 0.4 * len(rows)]
        titles = "".join(line for line in lines[:20] if re.search(TITLE_WORDS, line) and not re.match(r"\W*\d", line))
        # A cell may hold a decimal comma or a list, and a heading seldom does.
        decimals = sum(bool(re.fullmatch(r"\s*\d+(,\d+)?( +\d+(,\d+)?)*\s*", row)) for row in rows) > len(rows) / 2
        if common:
            aligned = decimals and titles and "," not in titles and len(asked) < 2
            separator = SPACE if aligned else max(common, key=titles.count)
            return cls(separator, comma_fraction=separator == "," and _comma_fraction(lines))
        if sum(map(numbers.is_number, rows)) > len(rows) / 2 and not any(re.search(r"\d\s+\d", row) for row in rows):
            return cls(",")  # one column, whose heading may hold spaces
        timed = [line for line in (*lines[:20], " ".join(asked)) if "time" in line.lower()]
        return cls(SPACE, date_apart=not timed or any(re.search(r"(?i)\bdate\b", line) for line in timed))

    def for_lines(self, lines: list[str], places: list[int]) -> "Splitter":
        """The quickest that splits these lines right."""
        block = "\n".join([*lines[:100], ""]).encode()
        quick = replace(self, quick=True, glued=tuple(part for part in GLUED if part in block))
        spaceless = pl.all().str.replace_all(r"\s", "").fill_null("")
        ours, theirs = (one.columns(block, places).select(spaceless) for one in (self, quick))
        return quick if ours.equals(theirs) else self

    def _lists(self, lines: pl.Series) -> pl.Series:
        lines = lines.str.strip_chars_end(PADDING).str.replace(ONE_CELL, "${1}")
        if self.comma_fraction:
            lines = lines.str.replace(r"(:\d\d:\d\d),(\d)", "${1}.${2}")
        if self.separator == SPACE:
            stamp = rf"{stamps.IN_WORDS}|" + ("" if self.date_apart else rf"{stamps.DATE} {stamps.TIME}\S*|")
            return lines.str.extract_all(stamp + ALIGNED_CELL)
        mark = re.escape(self.separator)
        return (lines + self.separator).str.extract_all(rf'(?:"[^"]*"|[^{mark}])*?{mark}')

    def rows(self, lines: list[str] | pl.Series) -> Rows:
        """Without the empty cells at the end."""
        cells = self._lists(pl.Series(lines, dtype=pl.String)).to_list() if len(lines) else []
        rows = [[cell.removesuffix(self.separator).strip(PADS) for cell in row] for row in cells]
        for row in rows:
            while row and not row[-1]:
                row.pop()
        return rows

    def columns(self, block: bytes, places: list[int], bare: Collection[int] = ()) -> pl.DataFrame:
        """One row for each line, with the columns named by their places. Cells may keep spaces around them.

        The `bare` columns may come as numbers, which is quicker, and are then null wherever a cell holds more.
        """
        if self.quick and not (self.separator == SPACE and b"[" in block):  # as in [Not Supported]
            quoted = self.separator != SPACE and b'"' in block
            with suppress(pl.exceptions.ComputeError), warnings.catch_warnings(action="ignore"):  # of an open quote
                table = pl.scan_csv(
                    self._as_csv(block),
                    has_header=False,
                    separator=self.separator,
                    schema={str(at): pl.Float64 if at in bare else pl.String for at in range(places[-1] + 1)},
                    quote_char='"' if quoted else None,
                    decimal_comma=self.separator == ";",
                    ignore_errors=True,
                    missing_columns="insert",
                    extra_columns="ignore",
                    raise_if_empty=False,
                )
                cells = table.select(map(str, places)).collect()
                if not quoted or len(cells) == np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")):
                    return cells
        picked = {str(at): pl.col("line").list.get(at, null_on_oob=True) for at in places}
        cells = self._lists(lines_of(block)).to_frame("line").select(**picked)
        return cells.select(pl.all().str.strip_suffix(self.separator).str.strip_chars(PADS))

    def _as_csv(self, data: bytes) -> bytes:
        """With one separator between cells, and none within."""
        if self.comma_fraction:
            codes = np.frombuffer(bytearray(data), np.uint8)
            codes[6:][(codes[6:] == ord(",")) & (codes[3:-3] == ord(":")) & (codes[:-6] == ord(":"))] = ord(".")
            return codes.tobytes()
        if self.separator != SPACE:
            return data
        for part in set(self.glued) - {ENTITY}:
            data = data.replace(part, part.strip())
        codes = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
        pieces = [codes[:1][codes[:1] != ord(SPACE)]]
        for at in range(0, len(codes), CACHED):
            piece = codes[at : at + CACHED + 1]
            kept = (piece[1:] != ord(SPACE)) | (piece[:-1] > ord(SPACE))
            if ENTITY in self.glued:  # every line has it, and this is quicker than replacing it
                kept &= (piece[1:] != ord(SPACE)) | (piece[:-1] != ENTITY[-2])
            pieces.append(piece[1:] if kept.all() else piece[1:].compress(kept))
        return b"".join(piece.data for piece in pieces)

    def torn_number(self, block: str, places: list[int]) -> str:
        """A logger killed in mid-line leaves 31 of 312.47 W. Editors leave no line end either, so that is no proof."""
        *rows, cells = self.rows(block.rsplit("\n", 21)[-21:])
        at = len(cells) - 1
        if at not in places or not cells[at].isdecimal() or not block.endswith(cells[at]):
            return ""
        above = [row[at] for row in rows if at < len(row) and re.match(r"\d", row[at])]
        tails = {re.sub(r"\d", "0", number.lstrip("0123456789")) for number in above}
        lacks_tail = len(above) > 1 and len(tails) == 1 and tails != {""}
        least = min((float(re.split(r"\D", number)[0]) for number in above), default=0)
        lacks_digits = 10 ** len(cells[at]) <= least > 2 * float(cells[at])  # 10 after 100, but not 90
        return cells[at] if lacks_tail or lacks_digits else ""


def _comma_fraction(lines: list[str]) -> bool:
    """`date -Ins` writes nine digits and a zone after a comma, and Python's logging three, which may also be a cell."""
    found = [match for line in lines if (match := re.match(r'[^"]*:\d\d:\d\d,(\d{3,9})(,|Z|[+-]\d)(.*)', line))]
    if len(found) < 0.7 * (sum(":" in line for line in lines) - 1) or len({len(match[1]) for match in found}) != 1:
        return False
    top = next((line for line in lines if re.match(r"\W*[a-zA-Z]", line) and "time" in line.lower()), "")
    one_more = bool(top) and top.count(",") + 1 == found[0][0].count(",") and "." in found[0][3]
    return one_more or any(match[2] != "," or match[1].startswith("0") for match in found)
