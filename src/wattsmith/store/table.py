"""A sweep file as headings and rows of text, however it was saved."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import charset_normalizer

from wattsmith.core.errors import BadInput
from wattsmith.core.text import source_name
from wattsmith.store.columns import column_of
from wattsmith.store.inputs import open_input

MAX_BYTES = 32 * 2**20
MAX_ROWS = 100_000
MAX_COLUMNS = 1_000
TITLE_ROWS, TITLE_CHARACTERS = 50, 100_000  # the headings are looked for within these
DELIMITERS = ",;\t| "
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # with more, UTF-8 is misjudged
PACKED = re.compile(rb"PK\x03\x04|\xd0\xcf\x11\xe0|\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|PAR1")
RULE = re.compile(r":?[-=+]{3,}:?|")  # under the headings of a typed table
NOT_TEXT = "is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark. Save it as CSV in UTF-8."
LAYOUT = "A sweep file has the headings workload,core_mhz,mem_mhz,power_limit_w,time_s,power_w,energy_j."


class Row(NamedTuple):
    number: int  # as a spreadsheet shows it
    cells: Sequence[str]  # one for each heading, without the space around it


@dataclass(frozen=True)
class SweepTable:
    name: str  # of its file, fit for a message
    headings: Sequence[str]  # as spelled; `columns.column_of` says what each is
    rows: Sequence[Row]
    delimiter: str
    encoding: str  # a Python codec
    torn: int | None = None  # the number of a last row that `sweep` did not finish, which is not in `rows`
    remarks: Sequence[int] = ()  # the numbers of rows that hold a comment, which are not in `rows` either


def read_table(path: str) -> SweepTable:
    """From a file, or from standard input for `-`. There may be no rows."""
    name = source_name(path)
    text, encoding = _read(path, name)
    text = re.sub(r"\A\"?sep=.\"?[ ,;\t]*(?:\r\n?|\n)", "", text)  # Excel's hint, which it does not show as a row
    delimiter, heading_row = _layout(text, name)
    records = (row for row in _records(text, delimiter, name) if row.number >= heading_row)
    headings = list(next(records).cells)
    while not headings[-1]:
        headings.pop()
    if len(headings) > MAX_COLUMNS:
        raise BadInput(f"{name} has over {MAX_COLUMNS:,} columns. Remove those that are not needed.")
    found = list(islice((row for row in records if not all(map(RULE.fullmatch, row.cells))), MAX_ROWS + 1))
    if len(found) > MAX_ROWS:
        raise BadInput(f"{name} has over {MAX_ROWS:,} rows. Split it by workload.")
    torn = found.pop().number if found and not text.endswith(("\n", "\r")) and _torn(headings, found[-1]) else None

    rows, remarks = [], []
    for row in found:
        if _is_remark(row.cells, len(headings)):
            remarks.append(row.number)
        elif list(row.cells[: len(headings)]) != headings:  # as where two files were joined
            rows.append(_fitted(row, headings, delimiter, name))
    return SweepTable(name, headings, rows, delimiter, encoding, torn, remarks)


def _read(path: str, name: str) -> tuple[str, str]:
    with open_input(path, "Give the path of a sweep file.") as file:
        if file.isatty():
            raise BadInput(f"{name} is a terminal. Pipe a sweep in, or give a file.")
        data = file.read(MAX_BYTES + 1)  # a gzip is not unpacked, since `sweep` could not append to it
    if PACKED.match(data):
        raise BadInput(f"{name} is a workbook or an archive, such as .xlsx or .gz. Save it as CSV, or unpack it.")
    if len(data) > MAX_BYTES:
        raise BadInput(f"{name} is over {MAX_BYTES >> 20} MiB. Split it by workload.")
    match = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, threshold=1.0).best()
    if match is None or "\0" in str(match)[:2]:
        raise BadInput(f"{name} {NOT_TEXT}")
    # A crash leaves NULs, joining files leaves byte-order marks, and DOS leaves its end of file.
    text = str(match).replace("\ufeff", "").rstrip("\0\x1a")
    if not text.strip():
        raise BadInput(f"{name} is empty. {LAYOUT}")
    return text, match.encoding


def _records(text: str, delimiter: str, name: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    number = line = 0
    try:
        for number, cells in enumerate(reader, 1):
            # An open quote runs to the end of the file, and would hide the rows after it.
            if reader.line_num > line + 1 and cells[-1].count(delimiter) > 1 and text.endswith(cells[-1][-100:]):
                raise csv.Error
            line = reader.line_num
            if any(cells):  # a spreadsheet may save a million empty rows
                yield Row(number, [cell.strip() for cell in cells])
    except csv.Error as error:
        row = number if reader.line_num > line + 1 and not error.args else number + 1
        raise BadInput(f"{name}, row {row}: a cell is too long, or its quote is never closed. Mend it.") from error


def _layout(text: str, name: str) -> tuple[str, int]:
    """The delimiter and the row that give the most known headings."""
    best, max_known = None, 0
    for delimiter in DELIMITERS:
        reader = csv.reader(
            io.StringIO(text[:TITLE_CHARACTERS], newline=""), delimiter=delimiter, skipinitialspace=True
        )
        for number, cells in enumerate(islice(reader, TITLE_ROWS), 1):
            known = {column.name for cell in cells[:MAX_COLUMNS] if (column := column_of(cell.strip()))}
            # A title in prose names a few columns among many other words.
            if len(known) > max_known and (delimiter != " " or (best is None and 2 * len(known) > len(cells))):
                best, max_known = (delimiter, number), len(known)
    if best is None:
        raise BadInput(f"{name} has no headings in its first {TITLE_ROWS} rows. {LAYOUT}")
    return best


def _torn(headings: Sequence[str], last: Row) -> bool:
    """`sweep` ends every line. A spreadsheet may not end the last, but then `format` shows that it is whole."""
    names = [column and column.name for column in map(column_of, headings)]
    if not {"repeat", "format"} <= set(names):
        return False
    if len(last.cells) < len(names) or not last.cells[names.index("format")]:
        return True
    return any(names[names.index("format") + 1 :])  # a column of a user's notes may follow it


def _is_remark(cells: Sequence[str], width: int) -> bool:
    filled = [cell for cell in cells if cell]
    if filled[0].startswith("#"):
        return filled[0].startswith("# ") or len(cells) < width
    return width > 2 and len(filled) == 1 and not re.search(r"\d[^\s]*[,;\t|]\s*\d.*\d[,;\t|]", filled[0][:300])


def _fitted(row: Row, headings: Sequence[str], delimiter: str, name: str) -> Row:
    width = len(headings)
    if len(row.cells) >= width and not any(row.cells[width:]):
        return Row(row.number, row.cells[:width])
    if len(row.cells) < width:
        remedy = "Give every column a cell, even an empty one."
    else:
        remedy = f"Put quotes around a cell that holds {delimiter!r}, or give the extra column a heading."
    raise BadInput(f"{name}, row {row.number} has {len(row.cells):,} cells, under {width:,} headings. {remedy}")
