"""A file, a gzip or standard input, as blocks of whole lines in UTF-8."""

import codecs
import io
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from typing import TypeVar

import charset_normalizer
import polars as pl

from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.text import source_name
from wattsmith.logs import documents
from wattsmith.store.inputs import GZIP_MAGIC, open_input, refuse_archive, unpacked

BLOCK, HEAD_BYTES, HEAD_LINES, MAX_LINE = 6_000_000, 65_536, 1000, 1_000_000
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# A crash leaves NULs, `cat` leaves byte-order marks, and `script` leaves colours.
DEBRIS = re.compile(r"[\0\ufeff]+|\x1b(?:\[[0-9;?]*[A-Za-z]|\(B)")
THREADS = 2

Item = TypeVar("Item")
Done = TypeVar("Done")


class LogText:
    """`head` holds the first lines, from which a reader learns the layout. The blocks can be read once."""

    def __init__(self, name: str, chunks: Iterable[bytes], format: str = "") -> None:
        self.name, self.format, self._blocks = name, format, self._whole_lines(chunks)
        self._first = next(self._blocks)
        self.head = self._first[:MAX_LINE].decode(errors="ignore").split("\n", HEAD_LINES)[:HEAD_LINES]
        if not any(map(str.strip, self.head)):
            raise BadInput(f"{name} is empty. Check that the logger ran.")

    def _whole_lines(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        block = rest = b""
        for chunk in filter(None, chunks):
            yield from filter(None, [block])  # only now, since the last line stays with those above it
            end = chunk.rfind(b"\n") + 1
            block, rest = (rest + memoryview(chunk)[:end], chunk[end:]) if end else (b"", rest + chunk)
            if len(rest) > MAX_LINE:
                raise BadInput(f"{self.name} has a line of over {MAX_LINE:,} characters. Give a log of one row a line.")
        yield block + rest

    def blocks(self) -> Iterator[bytes]:
        """Each ends with a line end, unless the log does not."""
        return chain([self._first], self._blocks)


@contextmanager
def open_text(path: str, note: Notes) -> Iterator[LogText]:
    name = source_name(path)
    with open_input(path, "Give the path of a log, or -.") as file:
        if file.isatty():
            raise BadInput(f"{name} is a terminal. Pipe a log in, or give a file.")
        chunks = _decoded(name, _chunks(unpacked(file, name) if file.peek(2).startswith(GZIP_MAGIC) else file, note))
        first = next(chunks)
        if documents.BEGINS.search(first[:1000]):
            form, table = documents.as_table(name, chain([first], chunks), note)
            yield LogText(name, [table], form)
        else:
            yield LogText(name, chain([first], chunks))


def _chunks(stream: io.BufferedReader, note: Notes) -> Iterator[bytes]:
    """The last is short, and may be empty. Unlike `read`, `read1` loses nothing of a gzip that is still written."""
    parts, size = [], 0
    try:
        while part := stream.read1(BLOCK):
            parts.append(part)
            if (size := size + len(part)) >= BLOCK:
                yield b"".join(parts)
                parts, size = [], 0
    except EOFError:
        note("The gzip ends early. The figures cover what it holds.")
    yield b"".join(parts)


def _decoded(name: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    head = (first := next(chunks))[:HEAD_BYTES]
    whole = head[: head.rfind(b"\n") // 4 * 4 + 4 or None]  # no character is cut in two
    refuse_archive(head, name)
    match = charset_normalizer.from_bytes(whole, cp_isolation=ENCODINGS).best()
    if match is None and b"\0" in whole.rstrip(b"\0"):
        raise BadInput(f"{name} is not text. Give a log as text or gzip.")
    encoding = match.encoding if match else "cp1252"  # every Windows code page has the same digits
    decoder, plain = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), True), True
    for chunk in chain([first], chunks):
        if not (plain := plain and chunk.isascii() and not any(mark in chunk for mark in b"\0\r\x1b")):
            text = unicodedata.normalize("NFKC", decoder.decode(chunk, len(chunk) < BLOCK))  # no-break spaces, and µ
            chunk = (DEBRIS.sub("", text) if any(mark in text for mark in "\0\ufeff\x1b") else text).encode()
        yield chunk


def ahead(work: Callable[[Item], Done], items: Iterable[Item]) -> Generator[Done, None, None]:
    """`map`, on threads that keep a few items ahead of the caller. Polars and NumPy release the GIL."""
    with ThreadPoolExecutor(THREADS) as pool:
        coming: deque[Future[Done]] = deque()
        for item in items:
            coming.append(pool.submit(work, item))
            if len(coming) > THREADS:
                yield coming.popleft().result()
        yield from (future.result() for future in coming)


def lines_of(block: bytes) -> pl.Series:
    return pl.read_lines(block).to_series()


def joined(lines: pl.Series) -> bytes:
    return f"{lines.str.join(chr(10)).item()}\n".encode()
