"""`restore`: what became of each GPU."""

from wattsmith.report.html.parts import Block, Cell, Section, Table
from wattsmith.store.fields import Fields

STATES: dict[str | None, Cell] = {
    "restored": Cell("restored", "good"),
    "in_use": Cell("left alone", "warn"),
    "not_visible": Cell("not visible, so not restored", "warn"),
    "failed": Cell("not restored", "bad"),
}


def section(result: Fields) -> Section:
    rows = [
        (gpu.text("id"), STATES.get(gpu.text("state"), gpu.text("state")), gpu.text("note") or "")
        for gpu in result.records("gpus")
    ]
    block = Block("GPUs", table=Table(("GPU", "State", "Note"), rows)) if rows else Block("GPUs", "Nothing to restore.")
    return Section("Putting settings back", blocks=[block])
