"""The result of `landscape` as text."""

from wattsmith.core.text import shown
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.report.text.trials import paragraphs
from wattsmith.report.text.tune import space_text, subject
from wattsmith.results.landscape import LandscapeResult

GAPS_PCT = (0, 1, 5, 10, 15)
MEANING = "The figures are proportions of centrality: roughly, the chance that a descent ends so near the optimum."


def landscape_lines(result: LandscapeResult) -> list[str]:
    failed = f"; {result['failed_count']:,} failed, and are left out" if result["failed_count"] else ""
    head = run.table([("kernel", subject(result)), ("space", space_text(result) + failed)])
    table = [("objective", "local minima", *(f"{gap}%" for gap in GAPS_PCT), "")]
    for one in result["landscapes"]:
        name = shown(one["objective"]) + (f", by {one['knobs']}" if one["knobs"] else "")
        proportions = (f"{one['centrality'][gap]['proportion']:.2f}" for gap in GAPS_PCT)
        table.append((name, f"{one['minimum_count']:,}", *proportions, one["difficulty"]))
    return paragraphs(head, aligned(table, text=(0, 7)), [MEANING, *result["notes"]])
