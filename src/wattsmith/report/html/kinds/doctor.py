"""`doctor`: its checks."""

from wattsmith.report.html.parts import Block, Cell, Section, Table, Tone
from wattsmith.results.machine import DoctorResult

TONES: dict[str, Tone] = {"ok": "good", "limited": "warn", "missing": "bad", "failed": "bad"}


def section(result: DoctorResult) -> Section:
    rows = [
        (Cell(check["state"], TONES.get(check["state"])), check["subject"], check["finding"], check["remedy"] or "")
        for check in result["checks"]
    ]
    table = Table(("State", "Subject", "Finding", "Remedy"), rows)
    return Section("What the machine can measure and set", blocks=[Block("Checks", table=table)])
