"""Read other tools' files, and users' specs, as bytes of a bounded size."""

import gzip
import zlib

from wattsmith.core.errors import BadInput
from wattsmith.core.text import STANDARD_INPUT, source_name


def read_bytes(source: str, most_bytes: int) -> bytes:
    """From a file or standard input, plain or gzipped."""
    name, piped = source_name(source), source == STANDARD_INPUT
    try:
        with open(0 if piped else source, "rb", closefd=not piped) as file:
            data = (gzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(most_bytes + 1)  # noqa: SIM115
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadInput(f"{name} is a damaged gzip file ({error}). Copy it again.") from error
    except (OSError, ValueError) as error:
        raise BadInput(f"{name} cannot be read ({getattr(error, 'strerror', error)}). Check its path.") from error
    if len(data) > most_bytes:
        raise BadInput(f"{name} is over the limit of {most_bytes >> 20} MiB.")
    return data
