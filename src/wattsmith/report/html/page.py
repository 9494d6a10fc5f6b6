"""Put the sections of results on one page that needs no other file."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2
from plotly.offline import get_plotlyjs

from wattsmith.core.version import VERSION
from wattsmith.report.html import kinds, plot
from wattsmith.report.html import totals as summed
from wattsmith.report.html.parts import Headline, Labels, Mark, Section
from wattsmith.store.fields import Fields
from wattsmith.store.result import Result


@dataclass(frozen=True)
class Entry:
    """A result's section, and what is shown of every result whatever its kind."""

    label: str
    kind: str
    version: str | None
    simulated: bool
    notes: Sequence[str]
    section: Section

    def headline(self, label: str) -> Headline | None:
        return next((headline for headline in self.section.headlines if headline.label == label), None)


def entry(result: Result, source: str, label: str) -> Entry:
    """`source` names the result in an error, and `label` on a page that has several."""
    fields, kind = Fields(result, source), result["kind"]
    section = kinds.section(kind, fields)
    return Entry(label, kind, fields.text("wattsmith"), bool(fields.flag("simulated")), fields.texts("notes"), section)


def totals(content: Fields, notes: Sequence[str]) -> Entry:
    return Entry("Wattsmith", "", None, bool(content.flag("simulated")), notes, summed.section(content))


def render(entries: Sequence[Entry], totals: Entry | None = None) -> str:
    sections = [entry.section for entry in entries]
    charted = any(block.charts for section in sections for block in section.blocks)
    scripts = [get_plotlyjs(), _asset("page.js")] if charted else []
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.get_template("page.html").render(
        entries=entries,
        totals=totals,
        compared=_compared(sections),
        style=_asset("page.css"),
        scripts=scripts,
        hashes=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
        version=VERSION,
        figure=plot.figure,
        legend=_legend,
    )
    return page.encode(errors="backslashreplace").decode()  # a job's name may hold bytes that are not UTF-8


def _compared(sections: Sequence[Section]) -> list[str]:
    """The overview's columns, in the order of the section that has most of them."""
    labels = [[headline.label for headline in section.headlines if headline.compared] for section in sections]
    return list(dict.fromkeys(label for some in sorted(labels, key=len, reverse=True) for label in some))


def _asset(name: str) -> str:
    return (files("wattsmith.report.html") / "templates" / name).read_text(encoding="utf-8")


def _legend(marks: Sequence[Mark]) -> list[tuple[str, str, str]]:
    """Each name once, with its colour and its swatch's class."""
    named = [mark for mark in marks if not isinstance(mark, Labels)]
    keys = {mark.name: (mark.colour, getattr(mark, "style", type(mark).__name__.lower())) for mark in named}
    return [(name, *look) for name, look in keys.items()]
