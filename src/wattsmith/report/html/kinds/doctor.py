"""`doctor`: its checks."""

from wattsmith.report.html.parts import Block, Cell, Section, Table, Tone
from wattsmith.store.fields import Fields

TONES: dict[str | None, Tone] = {"ok": "good", "limited": "warn", "missing": "bad", "failed": "bad"}


def section(result: Fields) -> Section:
    rows = [
        (
            Cell(check.text("state"), TONES.get(check.text("state"))),
            check.text("subject"),
            check.text("finding"),
            check.text("remedy") or "",
        )
        for check in result.records("checks")
    ]
    table = Table(("State", "Subject", "Finding", "Remedy"), rows)
    return Section("What the machine can measure and set", blocks=[Block("Checks", table=table)])
