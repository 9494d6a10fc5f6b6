"""`report`: read results, from files and folders, and total those of jobs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from wattsmith.commands.report.usage import KINDS, Usage, priced, usage
from wattsmith.core.errors import BadInput
from wattsmith.core.text import STANDARD_INPUT, source_name
from wattsmith.meter.bill import Tariff
from wattsmith.store.attempts import earlier_attempts
from wattsmith.store.fields import Fields
from wattsmith.store.result import Result, read_result

MAX_FILES = 100_000
MAX_DRAWN = 100


@dataclass
class Reading:
    kinds: dict[str, str] = field(default_factory=dict)  # by file
    drawn: dict[str, Result] = field(default_factory=dict)  # all of them, or none where they are too many
    usages: list[Usage] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)

    def skip(self, file: str, why: str) -> None:
        self.skipped.append({"file": file, "reason": why})


def read(sources: Sequence[str], tariff: Tariff) -> Reading:
    """A file that is named must be a result. A folder holds other things too, and those are skipped.

    A requeued job's result brings those of its earlier attempts.
    """
    reading, named = Reading(), set(sources)
    files = list(islice(_files(sources, reading), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise BadInput(f"there are over {MAX_FILES:,} files, which is more than a report reads. Make several.")
    queue = list(dict.fromkeys(files))
    listed = set(map(os.path.realpath, queue))
    for file in queue:
        name = source_name(file)
        try:
            result = read_result(file)
            if result["kind"] == "report" and file not in named:  # it may be this command's own, from the last time
                continue
            if result["kind"] in KINDS:
                reading.usages.append(usage(file, Fields(result, name), tariff))
                if file in named and file != STANDARD_INPUT and result.get("job_id"):
                    earlier = set(map(str, earlier_attempts(Path(file).resolve(), result["job_id"]))) - listed
                    listed |= earlier
                    queue += sorted(earlier)
            reading.drawn[file] = priced(result, name, tariff)
        except BadInput as error:
            if file in named:
                raise
            reading.skip(file, str(error))
            continue
        reading.kinds[file] = result["kind"]
        if len(reading.kinds) > MAX_DRAWN:
            reading.drawn.clear()
    if not reading.kinds:
        why = reading.skipped[0]["reason"] if reading.skipped else "Results are the .json files that --json writes."
        raise BadInput(f"there is no result in {source_name(sources[0])}. {why}")
    return reading


def _files(sources: Sequence[str], reading: Reading) -> Iterator[str]:
    def unreadable(error: OSError) -> None:
        reading.skip(error.filename, f"{source_name(error.filename)} cannot be read ({error.strerror}).")

    for source in sources:
        if source == STANDARD_INPUT or not os.path.isdir(source):
            yield source
            continue
        for folder, folders, names in os.walk(source, onerror=unreadable):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            found = sorted(name for name in names if name.lower().endswith(".json") and not name.startswith("."))
            yield from filter(os.path.isfile, (os.path.join(folder, name) for name in found))  # a pipe would hang
