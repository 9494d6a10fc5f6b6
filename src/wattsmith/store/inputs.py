"""Open a file or standard input that a user gave, and say in one line why it cannot be read."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from wattsmith.core.errors import BadInput
from wattsmith.core.text import STANDARD_INPUT, source_name

GZIP_MAGIC = b"\x1f\x8b"


@contextmanager
def open_input(source: str, remedy: str) -> Iterator[io.BufferedReader]:
    """A failure to read or decompress it inside the block also becomes a `BadInput`."""
    name, piped = source_name(source), source == STANDARD_INPUT
    if "\0" in source:
        raise BadInput(f"{name} cannot be read (its path holds a NUL). {remedy}")
    try:
        with open(0 if piped else source, "rb", closefd=not piped) as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadInput(f"{name} is a damaged gzip file ({error}). Copy it again.") from error
    except IsADirectoryError as error:
        raise BadInput(f"{name} is a folder. Name a file in it.") from error
    except OSError as error:
        raise BadInput(f"{name} cannot be read ({error.strerror}). {remedy}") from error


def read_bytes(source: str, max_bytes: int, remedy: str = "Check its path.") -> bytes:
    """All of a plain or gzipped input. One that is empty or over the limit is refused."""
    with open_input(source, remedy) as file:
        data = (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file).read(max_bytes + 1)
    if len(data) > max_bytes:
        raise BadInput(f"{source_name(source)} is over {max_bytes >> 20} MiB, and so over the limit. {remedy}")
    if not data:
        raise BadInput(f"{source_name(source)} is empty. {remedy}")
    return data
