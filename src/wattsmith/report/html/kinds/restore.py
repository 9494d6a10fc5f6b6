"""`restore`: what became of each GPU."""

from wattsmith.report.html.parts import Block, Cell, Section, Table
from wattsmith.results.machine import RestoreResult

STATES: dict[str, Cell] = {
    "restored": Cell("restored", "good"),
    "in_use": Cell("left alone", "warn"),
    "not_visible": Cell("not visible, so not restored", "warn"),
    "failed": Cell("not restored", "bad"),
}


def section(result: RestoreResult) -> Section:
    rows = [(gpu["id"], STATES.get(gpu["state"], gpu["state"]), gpu["note"] or "") for gpu in result["gpus"]]
    block = Block("GPUs", table=Table(("GPU", "State", "Note"), rows)) if rows else Block("GPUs", "Nothing to restore.")
    return Section("Putting settings back", blocks=[block])
