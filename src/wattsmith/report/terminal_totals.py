"""`report` as text. It prints the page's section of totals, so it is not in `text`, which the pages import."""

from wattsmith.core.text import source_name
from wattsmith.core.words import counted
from wattsmith.report.html import totals
from wattsmith.report.text.columns import aligned
from wattsmith.results.report import ReportResult, ReportTotals

MAX_ROWS = 20
_PLAIN = str.maketrans({"≥": ">=", "₂": "2"})


def lines(result: ReportResult, shown: ReportTotals | None) -> list[str]:
    text = [*_totals(shown), *result["notes"]] if shown else []
    if result["skipped"]:  # the page is for sharing, so only here is the path given
        text[-1:] = [f"{result['notes'][-1]} The first: {result['skipped'][0]['reason']}"]
    if result["page"] is not None:
        text.append(f"Wrote {source_name(result['page'])}, from {counted(len(result['results']), 'result')}.")
    return text


def _totals(shown: ReportTotals) -> list[str]:
    section = totals.section(shown, MAX_ROWS)
    text = [f"{section.title}, SIMULATED" if shown["simulated"] else section.title]
    for headline in section.headlines:
        basis = headline.value and headline.basis
        details = "; ".join(filter(None, [basis, headline.interval and f"90%: {headline.interval}", headline.detail]))
        line = f"  {headline.label:<13} {headline.value or 'unknown'}{details and f' ({details})'}"
        text.append(line.translate(_PLAIN))
    for block in section.blocks:
        if table := block.table:
            rows = [[str(cell or "unknown").translate(_PLAIN) for cell in row] for row in (table.columns, *table.rows)]
            text += ["", *aligned(rows, range(len(table.columns) - len(table.figures))), *filter(None, [block.text])]
    return [*text, ""]
