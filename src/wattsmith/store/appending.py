"""Append rows to a sweep file in the form in which it was last saved, so that no crash loses a finished row."""

import codecs
import csv
import fcntl
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from wattsmith.core.errors import BadInput, Busy
from wattsmith.core.text import shown, source_name
from wattsmith.store.columns import LOOSE, Column, column_of
from wattsmith.store.files import replacing
from wattsmith.store.inputs import GZIP_MAGIC
from wattsmith.store.layout import interpreted
from wattsmith.store.outputs import refuse_planted
from wattsmith.store.table import LAYOUT, MAX_BYTES, SweepTable, read_table

Cell = str | float | None

FORMULA = ("=", "+", "-", "@", "\t", "\r", "'", "#")  # a reader takes a line that begins with the last for a remark
NOT_ASCII = bytes(range(128, 256))
DECIMAL_COMMA = re.compile(r"[\d.]+,(?:\d{1,2}|\d{4,})|0,\d+")  # 250,123 could be either


class Appender:
    """It holds the file's lock until it is closed. `give` makes the user the owner of a new file."""

    def __init__(self, path: Path, headings: Sequence[str], give: Callable[[int], None]) -> None:
        self.table: SweepTable | None = None  # as it was last read, and None for a new file
        self.places: dict[str, tuple[int, Column | None]] = {}  # of those of `headings` that it has
        self.dropped: int | None = None  # the number of a torn last row
        self._path, self._name = path.resolve(), source_name(str(path))
        self._headings, self._give = headings, give
        self._file: BinaryIO | None = None
        self._made = False
        self._codec, self._seen = "utf_8", (0, 0)
        try:
            with self._explained():
                self._catch_up()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                if self._made and self._is_in_place(self._file) and not self._path.stat().st_size:
                    self._path.unlink()
            self._file.close()

    def texts(self, heading: str) -> set[str]:
        """The different cells in a column."""
        rows = self.table.rows if self.table and heading in self.places else ()
        return {row.cells[self.places[heading][0]] for row in rows}

    def check_text(self, text: str) -> None:
        """Fail now rather than after the first trial."""
        with self._explained():
            text.encode(self._codec)

    def append(self, cells: Mapping[str, Cell]) -> None:
        with self._explained():
            file = self._catch_up()
            if self.table and len(self.places) < len(self._headings):
                self._widen(file, self.table)
                file = self._catch_up()
            table = self.table
            if table is None:
                self._write(file, _lines([self._headings, [_spell(cells.get(name)) for name in self._headings]]))
                self._read(file)
                return
            numeric = [at for at, column in self.places.values() if column and column.quantity]
            comma = any(DECIMAL_COMMA.fullmatch(row.cells[at]) for row in table.rows for at in numeric)
            row = [""] * len(table.headings)
            for name, (at, column) in self.places.items():
                row[at] = _spell(cells.get(name), column.scale if column else 1.0, comma)
            self._write(file, _lines([row], table.delimiter))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BlockingIOError:
            raise Busy(f"another sweep is writing {self._name}. Wait for it, or give -o another file.") from None
        except OSError as error:
            raise BadInput(f"{self._name} cannot be written ({error.strerror}). Mend that, and run again.") from error
        except UnicodeError:
            raise BadInput(
                f"{self._name} is in {self._codec}, which cannot hold this text. Save it in UTF-8."
            ) from None

    def _is_in_place(self, file: BinaryIO) -> bool:
        return self._path.exists() and os.path.samestat(os.fstat(file.fileno()), self._path.stat())

    def _catch_up(self) -> BinaryIO:
        """A spreadsheet may save the file at any time, and does so by putting another in its place."""
        while not (self._file and self._is_in_place(self._file)):
            if self._file:
                self._file.close()
            refuse_planted(self._path, "Give -o another path.")
            is_new, self._made, self._seen = not self._path.exists(), False, (-1, -1)
            self._file = self._path.open("a+b", buffering=0)
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if is_new:
                self._made = True
                self._give(self._file.fileno())
                _sync_folder(self._path)
        if self._seen != _version(self._file):
            self._read(self._file)
        return self._file

    def _read(self, file: BinaryIO) -> None:
        self.table, self.places, self._codec = None, {}, "utf_8"
        file.seek(0)
        ours = _lines([self._headings]).encode()
        data = file.read(MAX_BYTES + 1)
        if data.startswith(GZIP_MAGIC):
            raise BadInput(f"{self._name} is gzipped, so no row can be added to it. Unpack it.")
        if data.startswith(ours) and len(data) <= MAX_BYTES and data[-1] in NOT_ASCII:
            file.truncate(len(data.rstrip(NOT_ASCII)))  # a row torn inside a character would hide the encoding
        if ours.startswith(data.rstrip(b"\0")) and len(data) <= MAX_BYTES:
            file.truncate(0)  # at most a part of our own headings
        else:
            self._find_columns(read_table(str(self._path)))
            if self._end_last_line(file):
                self._find_columns(read_table(str(self._path)))
        self._seen = _version(file)

    def _find_columns(self, table: SweepTable) -> None:
        self.table, self.places = table, {}
        for at, heading in enumerate(table.headings):
            column = column_of(heading)
            if column and column.quantity and column.rank == LOOSE:
                continue
            name = column.name if column else re.sub(r"\W+", "_", heading.lower())
            rival = self.places.get(name, (0, None))[1]
            if name in self._headings and (name not in self.places or (column and rival and column.rank < rival.rank)):
                self.places[name] = (at, column)
        if "workload" not in self.places:
            raise BadInput(f"{self._name} is not a sweep file, so it is left alone. Give -o another name. {LAYOUT}")
        # Our figure under a heading such as `Total power` would be false, and one beside it would hide that column.
        for at, column in interpreted(table, [row.cells[self.places["workload"][0]] for row in table.rows]).items():
            if column.quantity and column.rank == LOOSE:
                rename = "" if column.name == "rate" else f", or head it {column.name} if it is one GPU's"
                remedy = f"Give -o another file{rename}."
                raise BadInput(f"no row can be added to {self._name} under {shown(table.headings[at])}. {remedy}")

    def _end_last_line(self, file: BinaryIO) -> bool:
        """A last line without its end is whole if a spreadsheet saved it, and torn if a sweep was killed."""
        assert self.table
        file.seek(0)
        data, table = file.read(), self.table
        self._codec = table.encoding
        if table.encoding in ("utf_16", "utf_32"):  # these would put a byte-order mark before every row
            self._codec += "_le" if data.startswith(codecs.BOM_UTF16_LE) else "_be"
        text = data.decode(self._codec)
        if text.endswith(("\n", "\r")):
            return False
        whole = text.rstrip("\0\x1a")
        start = max(whole.rfind("\n"), whole.rfind("\r")) + 1
        last = next(csv.reader([whole[start:]], delimiter=table.delimiter))
        if table.torn and not any(last[self.places["format"][0] :][:1]):
            whole, self.dropped = whole[:start], table.torn
        file.truncate(len(whole.encode(self._codec)))
        self._write(file, "" if whole.endswith(("\n", "\r")) else "\n")
        return True

    def _widen(self, file: BinaryIO, table: SweepTable) -> None:
        """Give a file from elsewhere the columns that it lacks. Every cell that it has is kept."""
        file.seek(0)
        text = file.read().decode(self._codec)
        mark, width = "\ufeff" if text.startswith("\ufeff") else "", len(table.headings)
        missing = [name for name in self._headings if name not in self.places]
        lines = io.StringIO(text.removeprefix(mark), newline="")
        rows = list(csv.reader(lines, delimiter=table.delimiter, skipinitialspace=True))
        for row in rows:
            if len(row) >= width:
                is_headings = [cell.strip() for cell in row[:width]] == list(table.headings)
                row[width:width] = missing if is_headings else [""] * len(missing)
        with replacing(self._path) as wider:
            self._write(wider, mark + _lines(rows, table.delimiter))
        _sync_folder(self._path)

    def _write(self, file: BinaryIO, text: str) -> None:
        data = text.encode(self._codec)
        while data:  # a disk that fills takes a part, and fails the next time
            data = data[file.write(data) :]
        file.flush()
        os.fsync(file.fileno())
        self._seen = _version(file)


def _version(file: BinaryIO) -> tuple[int, int]:
    found = os.fstat(file.fileno())
    return found.st_size, found.st_mtime_ns


def _sync_folder(path: Path) -> None:
    with suppress(OSError):  # not every file system can
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def as_text(text: str) -> str:
    """So that a spreadsheet does not take it for a formula."""
    return f"'{text}" if text.startswith(FORMULA) else text


def _spell(cell: Cell, scale: float = 1.0, comma: bool = False) -> str:
    if cell is None or isinstance(cell, str):
        return as_text(cell or "")
    text = f"{cell / scale:.{6 if cell % 1 else 15}g}"
    if re.search(r"\.\d{3}$", text):  # three decimals could be taken for thousands
        text += "0"
    return text.replace(".", ",") if comma else text


def _lines(rows: Sequence[Sequence[str]], delimiter: str = ",") -> str:
    text = io.StringIO()
    spaced = delimiter == " "  # a run of spaces is one delimiter, so an empty cell needs its quotes
    writer = csv.writer(
        text, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL if spaced else csv.QUOTE_MINIMAL
    )
    writer.writerows(rows)
    return text.getvalue()
