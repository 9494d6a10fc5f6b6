"""Libraries that only some commands need."""

from collections.abc import Iterator
from contextlib import contextmanager

from wattsmith.core.errors import Unavailable


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the imports of an extra, so that a missing one says how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f"In Wattsmith's clone, run: pip install '.[{name}]'"
        raise Unavailable(f"this command needs {error.name}, which is not installed. {remedy}") from error
