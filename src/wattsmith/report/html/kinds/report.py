"""`report`: its totals, and which results it read."""

from wattsmith.report.html import totals
from wattsmith.report.html.parts import Block, Section, Table
from wattsmith.store.fields import Fields


def section(result: Fields) -> Section:
    results, total = result.records("results"), result.record("totals")
    rows = [(one.text("file"), one.text("kind")) for one in results[: totals.MAX_ROWS]]
    cut = f" These are the first {len(rows)} of {len(results):,}." if len(rows) < len(results) else ""
    block = Block(
        "Drawn from",
        f"Give these files to `wattsmith report` to see their figures.{cut}",
        Table(("File", "Kind"), rows),
    )
    if not total.values:
        return Section(result.text("page") or "A page", blocks=[block])
    summed = totals.section(total)
    return Section(summed.title, headlines=summed.headlines, blocks=[*summed.blocks, block])
