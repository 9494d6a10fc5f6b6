"""`report`: which results a page was drawn from."""

from wattsmith.report.parts import Block, Section, Table
from wattsmith.store.fields import Fields


def section(result: Fields) -> Section:
    rows = [(one.text("file"), one.text("kind")) for one in result.records("results")]
    block = Block(
        "Drawn from", "Give these files to `wattsmith report` to see their figures.", Table(("File", "Kind"), rows)
    )
    return Section(result.text("page") or "A page", blocks=[block])
