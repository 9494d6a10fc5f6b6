"""What the results of all commands that read a sweep file share."""

from collections.abc import Iterable
from typing import Annotated

from wattsmith.core.sweep import Sweep
from wattsmith.results.base import Result, header


class FromSweep(Result):
    """The keys of every command that reads a sweep file."""

    sweep: Annotated[str, "The file."]
    gpu: Annotated[str | None, "The GPU's model, if the file gives one."]
    simulated: Annotated[bool, "True if any row is. Otherwise the file's figures are measured."]
    notes: Annotated[list[str], "What was left out of the file and why, and every other warning."]


def from_sweep(kind: str, sweep: Sweep, notes: Iterable[str] = ()) -> FromSweep:
    every_note = list(dict.fromkeys([*sweep.notes, *notes]))
    return FromSweep(**header(kind), sweep=sweep.name, gpu=sweep.gpu, simulated=sweep.simulated, notes=every_note)
