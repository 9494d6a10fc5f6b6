"""`report`: its totals, and which results it read."""

from wattsmith.report.html import totals
from wattsmith.report.html.parts import Block, Section, Table
from wattsmith.results.report import ReportResult


def section(result: ReportResult) -> Section:
    results, total = result["results"], result["totals"]
    rows = [(one["file"], one["kind"]) for one in results[: totals.MAX_ROWS]]
    cut = f" These are the first {len(rows)} of {len(results):,}." if len(rows) < len(results) else ""
    block = Block(
        "Drawn from",
        f"Give these files to `wattsmith report` to see their figures.{cut}",
        Table(("File", "Kind"), rows),
    )
    if total is None:
        return Section(result["page"] or "A page", blocks=[block])
    summed = totals.section(total)
    return Section(summed.title, headlines=summed.headlines, blocks=[*summed.blocks, block])
