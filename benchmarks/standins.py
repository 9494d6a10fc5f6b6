"""The tests' stand-in machine, for the benchmarks that need real processes. They need the `test` extra."""

import sys
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.machine import Machine, build_library


@contextmanager
def machines():
    """Gives a function that makes one, as a context."""
    with TemporaryDirectory() as scratch:
        library = build_library(Path(scratch))

        @contextmanager
        def machine():
            with TemporaryDirectory() as folder, closing(Machine(Path(folder), library)) as made:
                yield made

        yield machine
