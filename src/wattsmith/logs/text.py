"""A file, a gzip or standard input, as blocks of whole lines."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import charset_normalizer
import polars as pl

from wattsmith.core.errors import BadInput

BLOCK = 4_000_000  # characters
HEAD_BYTES = 65_536
HEAD_LINES = 1000
LONGEST_LINE = 1_000_000
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
PACKED = re.compile(rb"PK\x03\x04|\xd0\xcf\x11\xe0|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh\d1AY|PAR1|.{257}ustar", re.DOTALL)
COLOURS = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\(B)")


class _Resumed(io.RawIOBase):
    """A stream with its first bytes put back, because a pipe cannot seek."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.cut_short = stream, False
        self._pending = b""
        while len(self._pending) < HEAD_BYTES and (more := self._next(HEAD_BYTES - len(self._pending))):
            self._pending += more
        self.head = self._pending

    def _next(self, size: int) -> bytes:
        try:
            return bytes(self._stream.read1(size))
        except EOFError:  # a gzip that is still being written
            self.cut_short = True
            return b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data, self._pending = self._pending[: len(buffer)], self._pending[len(buffer) :]
        data = data or self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class Text:
    """`head` holds the first lines, from which a reader learns the layout. The blocks can be read once."""

    def __init__(self, name: str, stream: io.TextIOBase) -> None:
        self.name, self._stream = name, stream
        self._first = self._block()
        self.head = self._first.split("\n", HEAD_LINES)[:HEAD_LINES]
        if not self._first.strip():
            raise BadInput(f"{name} is empty. Check that the logger ran.")

    def _block(self) -> str:
        block = self._stream.read(BLOCK)
        rest = self._stream.readline(LONGEST_LINE)
        if len(rest) == LONGEST_LINE:
            raise BadInput(f"{self.name} has a line of over {LONGEST_LINE:,} characters. Give a log of one row a line.")
        # A crash leaves NULs, `cat` leaves byte-order marks, and `script` leaves colours.
        block = (block + rest).replace("\0", "").replace("\ufeff", "")
        return COLOURS.sub("", block) if "\x1b" in block else block

    def blocks(self) -> Iterator[str]:
        """Each ends with a line end, unless the log does not."""
        yield self._first
        yield from iter(self._block, "")


@contextmanager
def open_text(path: str, notes: list[str]) -> Iterator[Text]:
    name = "standard input" if path == "-" else printable(path, 300)
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            if file.isatty():
                raise BadInput(f"{name} is a terminal. Pipe a log in, or give a file.")
            raw = _Resumed(file)
            if raw.head.startswith(b"\x1f\x8b"):
                raw = _Resumed(gzip.GzipFile(fileobj=raw))
            if PACKED.match(raw.head):
                raise BadInput(f"{name} is an archive or a workbook. Unpack it, or save it as CSV.")
            match = charset_normalizer.from_bytes(raw.head, cp_isolation=ENCODINGS, threshold=1).best()
            if match is None:
                raise BadInput(f"{name} is not text. Give a log as text or gzip.")
            yield Text(name, io.TextIOWrapper(io.BufferedReader(raw), match.encoding, errors="replace"))
            if raw.cut_short:
                notes.append("The gzip ends early. The figures cover what it holds.")
    except (gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(f"{name} is a damaged gzip. Copy it again.") from error
    except OSError as error:
        raise BadInput(f"{name} cannot be read ({error.strerror}). Give the path of a log, or -.") from error


def lines_of(block: str) -> pl.Series:
    return pl.Series("line", [block.removesuffix("\n")]).str.split("\n")[0].alias("line")  # type: ignore[no-any-return]


def printable(text: str, longest: int = 80) -> str:
    """A log's own words, made safe for one line of a terminal."""
    safe = "".join(char if char.isprintable() else "?" for char in text[:longest])
    return safe + "..." * (len(text) > longest)
