"""`sweep`: the mean of each setting that was measured."""

from wattsmith.core import words
from wattsmith.report.html import timeline, units
from wattsmith.report.html.kinds import measure
from wattsmith.report.html.kinds.run import NOT_RESTORED
from wattsmith.report.html.parts import Axis, Block, Chart, Colour, Dots, Headline, Section, Table, Tone
from wattsmith.store.fields import Fields

MAX_SETTINGS = 500
SPANS = {"steps": "first step to last", "work": "first GPU work to last", "command": "the whole command"}
COLUMNS = ("Setting", "Trials", "Time", "Energy of one GPU", "Slowdown", "Energy saved")


def section(result: Fields) -> Section:
    alerts: list[tuple[Tone, str]] = [("bad", NOT_RESTORED)] if result.flag("restored") is False else []
    if result.flag("finished") is False:
        alerts.append(("warn", "The sweep was stopped. The same command goes on from here."))
    settings = result.records("settings")
    facts = [
        ("File", result.text("file")),
        ("GPU", result.text("gpu")),
        ("Host", result.text("host")),
        ("A trial", SPANS.get(result.text("span") or "")),
        ("Suspect trials", units.count(result.number("suspect_trials") or None)),
    ]
    trials = units.count(result.number("trials"))
    headline = Headline("Trials", trials, measure.basis(result, "measured"), units.counted(len(settings), "setting"))
    return Section(f"Sweep of {result.text('workload') or 'a command'}", facts, alerts, [headline], _blocks(settings))


def _blocks(settings: list[Fields]) -> list[Block]:
    if not settings:
        return []
    shown = settings[:MAX_SETTINGS]
    names = [words.setting(timeline.knobs(one.record("setting"))) for one in shown]
    slowdowns, savings = ([one.number(key) for one in shown] for key in ("slowdown_pct", "saved_pct"))
    rows = [
        (
            name,
            units.count(one.number("repeats")),
            units.seconds(one.number("time_s")),
            units.joules(one.number("energy_j")),
            units.percent(slowdown),
            units.percent(saved),
        )
        for name, one, slowdown, saved in zip(names, shown, slowdowns, savings, strict=True)
    ]
    dots = Dots("Settings", slowdowns, savings, Colour.SAVING, [0.3] * len(shown), names)
    chart = Chart("Against the settings as found", Axis("Slowdown", "%"), Axis("Energy saved", "%"), [dots])
    cut = f" These are the first {MAX_SETTINGS} of {len(settings):,}." * (len(settings) > MAX_SETTINGS)
    text = f"Each is the mean of its trials. wattsmith recommend picks among them, allowing for noise.{cut}"
    return [Block("Settings", text, Table(COLUMNS, rows, COLUMNS[1:]), [chart])]
