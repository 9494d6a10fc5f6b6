"""`report`: its options, and its result as text."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from wattsmith.cli import paths
from wattsmith.cli.values import add_tariff_options, tariff_of
from wattsmith.core.errors import BadInput
from wattsmith.core.extras import extra
from wattsmith.core.text import source_name
from wattsmith.report.text.columns import aligned
from wattsmith.store.fields import Fields
from wattsmith.store.outputs import read_object
from wattsmith.store.result import Result, new_result

if TYPE_CHECKING:  # a job would wait while they load
    from wattsmith.commands.report.command import Reading
    from wattsmith.report.html.parts import Section

MAX_ROWS = 20
_PLAIN = str.maketrans({"≥": ">=", "₂": "2"})


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", metavar="RESULT", help="a file from --json, or a folder of them; - is standard input")
    add("-o", "--output", metavar="PAGE.html", help="the page to write (default: only print the totals)")
    add_tariff_options(parser, ", for results that have none")


def perform(options: Namespace) -> tuple[Result, list[str]]:
    from wattsmith.commands.report.command import MAX_DRAWN, read
    from wattsmith.commands.report.totals import totals
    from wattsmith.report.html import totals as shown
    from wattsmith.report.html.units import counted

    page = options.output
    if page and Path(page).suffix.lower() == ".json":
        raise BadInput(f"{page} is named like a result, but -o names the page. Give it a name such as report.html.")
    reading = read(options.results, tariff_of(options))
    _refuse_first_of_glob(options.json, reading)
    total, count = totals(reading.usages), counted(len(reading.kinds), "result")
    if total is None and page is None:
        raise BadInput("only results of run, measure and demo have totals. To draw these, add -o report.html.")
    if total is None and not reading.drawn:
        raise BadInput(f"{count} are more than the {MAX_DRAWN} that a page holds. Make several.")

    fields = Fields(total or {}, "the totals")
    notes = shown.notes(fields)
    if total and (others := len(reading.kinds) - len(reading.usages)):
        notes.append(f"Not totalled: {counted(others, 'result')} of other commands than run and measure.")
    if page is not None and not reading.drawn:
        notes.append(f"The page has only the totals, since it draws no more than {MAX_DRAWN} results.")
    if reading.skipped:
        notes.append(f"Skipped: {counted(len(reading.skipped), 'file')} that could not be read as a result.")
    has_totals = page is None or len(reading.usages) > 1 or not reading.drawn
    lines = [*_text(shown.section(fields, MAX_ROWS), bool(fields.flag("simulated"))), *notes] if has_totals else []
    if reading.skipped:  # the page is for sharing, so only here is the path given
        lines[-1:] = [f"{notes[-1]} The first: {reading.skipped[0]['reason']}"]
    if page is not None:
        paths.write(options, "-o", _draw(reading, fields if has_totals else None, notes))
        lines.append(f"Wrote {source_name(page)}, from {count}.")
    if total:
        del total["notes"]
    results = [{"file": file, "kind": kind} for file, kind in reading.kinds.items()]
    return new_result("report", page=page, results=results, skipped=reading.skipped, totals=total, notes=notes), lines


def _draw(reading: "Reading", totals: Fields | None, notes: list[str]) -> str:
    with extra("report"):
        from wattsmith.report.html import page

    entries = [
        page.entry(result, source_name(source), label)
        for (source, result), label in zip(reading.drawn.items(), _labels(list(reading.drawn)), strict=True)
    ]
    return page.render(entries, page.totals(totals, notes) if totals else None)


def _text(section: "Section", simulated: bool) -> list[str]:
    lines = [f"{section.title}{', SIMULATED' if simulated else ''}"]
    for headline in section.headlines:
        basis = headline.value and headline.basis
        details = "; ".join(filter(None, [basis, headline.interval and f"90%: {headline.interval}", headline.detail]))
        line = f"  {headline.label:<13} {headline.value or 'unknown'}{details and f' ({details})'}"
        lines.append(line.translate(_PLAIN))
    for block in section.blocks:
        if table := block.table:
            rows = [[str(cell or "unknown").translate(_PLAIN) for cell in row] for row in (table.columns, *table.rows)]
            lines += ["", *aligned(rows, range(len(table.columns) - len(table.figures))), *filter(None, [block.text])]
    return [*lines, ""]


def _refuse_first_of_glob(output: str | None, reading: "Reading") -> None:
    """`--json *.json` among reports names an earlier output of the right kind. A rerun's holds a report too."""
    if output is None or output == "-" or "report" not in reading.kinds.values():
        return
    earlier = Fields(read_object(Path(output)), source_name(output))
    if earlier.values and all(result.text("kind") != "report" for result in earlier.records("results")):
        raise BadInput(
            f"--json names {source_name(output)}, a report of other results, which would be lost. Give it another file."
        )


def _labels(sources: list[str]) -> list[str]:
    """A page is for sharing, so it shows no more of the paths than tells them apart."""
    parts = [Path(source_name(source)).parts for source in sources]
    depth = next(
        (n for n in range(1, max(map(len, parts), default=0)) if len({p[-n:] for p in parts}) == len(parts)), 0
    )
    return [str(Path(*own[-depth:])) for own in parts]
