"""`run` and `demo`: what was measured, and what steering did."""

from wattsmith.core import words
from wattsmith.report.html import curves, timeline, units
from wattsmith.report.html.kinds import measure
from wattsmith.report.html.parts import Block, Cell, Headline, Section, Table, Tone
from wattsmith.store.fields import Fields

MAX_SETTINGS = 8
OBJECTIVES = {"energy": "least energy", "edp": "least energy \u00d7 time", "ed2p": "least energy \u00d7 time²"}
SLOWDOWN_FROM = {
    "steps": "the job's steps",
    "telemetry": "the GPU's telemetry, without counting the job's steps",
    "clock_ratio": "the clock ratio, as if the job slowed as much as its clock",
}
PRIORS = {"bundled": "the bundled one", "model": "a trained model", "none": "no prediction"}
NOT_RESTORED = "The settings were not restored. Run `sudo wattsmith restore` on that machine."


def section(result: Fields) -> Section:
    measured = measure.section(result)
    alerts: list[tuple[Tone, str]] = [("bad", NOT_RESTORED)] if result.flag("restored") is False else []
    over_time, devices = measured.blocks[:1], measured.blocks[1:]
    fixed = _fixed_setting(result) and result.flag("steered")
    changes = [_unknown("Energy saved"), _unknown("Slowdown")] if fixed else [_saved(result), _slowdown(result)]
    return Section(
        measured.title,
        [*measured.facts, *_facts(result)],
        [*alerts, *measured.alerts],
        [*changes, *measured.headlines],
        [*over_time, *([] if fixed else curves.blocks(result)), *_settings(result), *devices],
    )


def _fixed_setting(result: Fields) -> str | None:
    knobs = timeline.knobs(result.record("fixed_setting"))
    return words.setting(knobs) if any(knobs.values()) else None


def _unknown(label: str) -> Headline:
    return Headline(label, None, detail="a fixed setting is never compared with the one found")


def _saved(result: Fields) -> Headline:
    if result.flag("steered") is False:
        return Headline("Energy saved", units.percent(result.number("saved_pct")), detail="no setting was changed")
    host_w = result.number("host_w")
    return _estimate(result, "Energy saved", "saved", f"counting {host_w:g} W of host" if host_w else "")


def _slowdown(result: Fields) -> Headline:
    slowdown, budget = units.percent(result.number("slowdown_pct")), result.number("max_slowdown_pct")
    allowed = "" if budget is None else f"{budget:g}% allowed"
    if result.flag("steered") is False:
        return Headline("Slowdown", slowdown, detail=allowed)
    if result.text("slowdown_basis") == "clock_ratio":
        return Headline("Slowdown", slowdown and f"≤ {slowdown}", measure.basis(result, "upper bound"), allowed)
    return _estimate(result, "Slowdown", "slowdown", allowed)


def _estimate(result: Fields, label: str, figure: str, detail: str) -> Headline:
    ends, truth = result.interval(f"{figure}_interval_pct"), units.percent(result.number(f"true_{figure}_pct"))
    return Headline(
        label,
        units.percent(result.number(f"{figure}_pct")),
        measure.basis(result, "estimated"),
        units.listed(detail, truth and f"the true figure is {truth}"),
        ends and f"{ends[0]:z.1f} to {ends[1]:z.1f}%",
    )


def _facts(result: Fields) -> list[tuple[str, str | None]]:
    objective, fixed = result.text("objective"), _fixed_setting(result)
    facts = [("Objective", objective and OBJECTIVES.get(objective, objective)), ("Fixed setting", fixed)]
    if result.flag("steered"):
        facts += [
            ("Slowdown from", SLOWDOWN_FROM.get(result.text("slowdown_basis") or "")),
            ("Search", "began from what an earlier run learnt" if result.flag("remembered") else None),
            ("Prior", PRIORS.get(result.text("prior") or "")),
            ("Phases", None if fixed else units.count(result.number("phases"))),
            ("Setting changes", units.count(result.number("switches"))),
            ("Settings", "restored" if result.flag("restored") else None),
        ]
    return facts


def _settings(result: Fields) -> list[Block]:
    used = [
        (words.setting(timeline.knobs(one.record("setting"))), one.number("time_pct"))
        for one in result.records("settings")
    ]
    if not used:
        return []
    shown = used[:MAX_SETTINGS]
    known_pct = [pct for _, pct in shown if pct is not None]
    if len(used) > MAX_SETTINGS and len(known_pct) == len(shown):
        shown.append(("all others", max(0, 100 - sum(known_pct))))
    longest = max((abs(pct) for _, pct in shown if pct), default=100)
    rows = [(name, Cell(units.percent(pct), bar_pct=pct and 100 * pct / longest)) for name, pct in shown]
    return [Block("Settings used", table=Table(("Ceiling", "Share of the time"), rows))]
