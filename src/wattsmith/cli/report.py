"""`report`: its options, and its result as text."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from wattsmith.cli.paths import keep_apart
from wattsmith.core.errors import BadInput
from wattsmith.core.extras import extra
from wattsmith.job.user import User
from wattsmith.store.result import Result, check_destination, new_result, read_result, source_name, write_output

MOST_RESULTS = 100


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", metavar="RESULT", help="a file from --json; - is standard input")
    parser.add_argument("-o", "--output", required=True, metavar="PAGE.html", help="the page to write")


def perform(options: Namespace) -> tuple[Result, list[str]]:
    sources: list[str] = list(dict.fromkeys(options.results))
    if len(sources) > MOST_RESULTS:
        raise BadInput(f"{len(sources):,} results are more than the {MOST_RESULTS} that a page holds. Make several.")
    _check_outputs(sources, options.output, options.json)
    with extra("report"):
        from wattsmith.report import page

    entries = [
        page.entry(read_result(source), source_name(source), label)
        for source, label in zip(sources, _labels(sources), strict=True)
    ]
    if path := write_output(Path(options.output), page.render(entries), "the page"):
        User.calling().give(path)
    drawn = [{"file": source, "kind": entry.kind} for source, entry in zip(sources, entries, strict=True)]
    line = f"Wrote {source_name(options.output)}, from {len(drawn)} result{'s' if len(drawn) > 1 else ''}."
    return new_result("report", page=options.output, results=drawn), [line]


def _check_outputs(sources: list[str], page: str, json: str | None) -> None:
    if page == "-":
        raise BadInput("the page cannot go to standard output. Give -o a file, such as report.html.")
    check_destination(Path(page), "-o")
    keep_apart(sources, "a result to draw", {"-o": page, "--json": json})
    if Path(page).suffix.lower() == ".json":  # as when `-o *.json` takes the first result for the page
        raise BadInput(f"{page} is named like a result, but -o names the page. Give it a name such as report.html.")


def _labels(sources: list[str]) -> list[str]:
    """A page is for sharing, so it shows no more of the paths than tells them apart."""
    paths = [Path(source_name(source)).parts for source in sources]
    depth = next((n for n in range(1, max(map(len, paths))) if len({p[-n:] for p in paths}) == len(paths)), 0)
    return [str(Path(*parts[-depth:])) for parts in paths]
