"""`sweep`: the mean of each setting that was measured."""

from wattsmith.core import words
from wattsmith.core.objective import Metric
from wattsmith.core.text import listed
from wattsmith.report.html import tradeoff, units
from wattsmith.report.html.kinds.run import NOT_RESTORED
from wattsmith.report.html.parts import (
    Basis,
    Block,
    Chart,
    Colour,
    Dots,
    Headline,
    Mark,
    Section,
    Table,
    Tone,
)
from wattsmith.results.goal import GoalKeys
from wattsmith.results.sweep import SweepResult, SweptSetting

MAX_SETTINGS = 500
DECIMALS = 8
SPANS = {"steps": "first step to last", "work": "first GPU work to last", "command": "the whole command"}
FIGURES = ("Energy saved", "Slowdown", "Time", "Energy of one GPU", "Trials")


def trial_alerts(restored: bool, finished: bool = True, stopped: str = "") -> list[tuple[Tone, str]]:
    """For every command that makes trials."""
    alerts: list[tuple[Tone, str]] = [] if restored else [("bad", NOT_RESTORED)]
    return alerts if finished else [*alerts, ("warn", stopped)]


def section(result: SweepResult) -> Section:
    stopped = "The sweep was stopped. The same command goes on from here."
    alerts = trial_alerts(result["restored"], result["finished"], stopped)
    settings = result["settings"]
    if any(one["params"] for one in settings):
        alerts.append(("warn", words.EQUAL_RUNS))
    if failed := result["failed_params"]:
        alerts.append(("warn", f"The job failed with {listed([words.params(one) for one in failed])}."))
    facts = [
        ("Goal", _goal(result)),
        ("File", units.file_name(result["file"])),
        ("GPU", result["gpu"]),
        ("Host", result["host"]),
        ("A trial", SPANS.get(result["span"] or "")),
        ("Suspect trials", units.count(result["suspect_trials"] or None)),
    ]
    basis: Basis = "simulated" if result["simulated"] else "measured"
    headlines = [Headline("Trials", units.count(result["trials"]), basis, words.counted(len(settings), "setting"))]
    if best := _best(result):
        headlines[:0] = [
            Headline("Energy saved", units.pct_of(best, "saved"), basis, tradeoff.name(best)),
            Headline("Slowdown", units.pct_of(best, "slowdown"), basis, tradeoff.allowed(result)),
        ]
    title, blocks = f"Sweep of {result['workload'] or 'a command'}", [_block(result, best)] if settings else []
    return Section(title, facts, alerts, headlines, blocks, _answer(result, best))


def _goal(result: SweepResult) -> str:
    return tradeoff.goal(result, result.get("host_w", 0))


def _point(one: SweptSetting) -> tuple[float, float]:
    """Rounded, so that 10.5 s against 10 s is 5% and not a hair over."""
    return round(one["slowdown_pct"] or 0, DECIMALS), round(one["saved_pct"] or 0, DECIMALS)


def _best(result: SweepResult) -> SweptSetting | None:
    """As measured, of those that beat the default. Only `recommend` allows for noise."""
    exponent = {metric.value: metric.time_exponent for metric in Metric}.get(result["objective"], 1)
    default_w = next((one["power_w"] for one in result["settings"]), 0)
    host = result.get("host_w", 0) / default_w if default_w else 0  # as a share of the GPU's power

    def gain_pct(one: SweptSetting) -> float:
        slowdown_pct, saved_pct = _point(one)
        time = 1 + slowdown_pct / 100
        cost = (1 - saved_pct / 100 + host * time) / (1 + host) * time ** (exponent - 1)
        return round(100 * (1 - cost), DECIMALS)

    allowed = [one for one in result["settings"] if _point(one)[0] <= tradeoff.limit_pct(result) and gain_pct(one) > 0]
    if saving_pct := result["min_saving_pct"]:
        enough = [one for one in allowed if gain_pct(one) >= saving_pct]
        return min(enough, key=lambda one: (_point(one)[0], -gain_pct(one)), default=None)
    return max(allowed, key=gain_pct, default=None)


def _answer(result: SweepResult, best: SweptSetting | None) -> str:
    goal, stopped = _goal(result), "" if result["finished"] else ", before the sweep stopped"
    if best:
        slowdown_pct, saved_pct = _point(best)
        change = tradeoff.change(saved_pct, slowdown_pct, energy="GPU energy" if result.get("host_w") else "energy")
        return f"The {goal} was measured at {tradeoff.name(best)}, with {change}{stopped}."
    if sum(one["saved_pct"] is not None for one in result["settings"]) < 2:
        return "Too few settings were measured to compare them."
    missed = (
        "No allowed setting saved enough" if result["min_saving_pct"] else "No setting measured better than the default"
    )
    return f"{missed}, for the {goal}{stopped}."


def _block(result: SweepResult, best: SweptSetting | None) -> Block:
    settings = result["settings"]
    shown = settings[:MAX_SETTINGS]
    names = tradeoff.columns(shown)
    rows = [
        (
            *name,
            *(units.pct_of(one, "saved"), units.pct_of(one, "slowdown"), units.seconds(one["time_s"])),
            *(units.joules(one["energy_j"]), units.count(one["repeats"])),
        )
        for one, *name in zip(shown, *names.values(), strict=True)
    ]
    cut = f" These are the first {MAX_SETTINGS} of {len(settings):,}." if len(settings) > MAX_SETTINGS else ""
    host = ", without the host" if result.get("host_w") else ""
    text = f"Each is the mean of its trials{host}. wattsmith recommend picks among them, allowing for noise.{cut}"
    return Block("Settings", text, Table((*names, *FIGURES), rows, FIGURES), _charts(result, shown, best))


def _charts(result: SweepResult, shown: list[SweptSetting], best: SweptSetting | None) -> list[Chart]:
    first = [best] if best else []
    compared = [*first, *(one for one in shown if one is not best and one["saved_pct"] is not None)]
    if not compared:
        return []
    x, y = zip(*map(_point, compared), strict=True)
    goal: GoalKeys = result.copy()
    if result.get("host_w"):  # a saving that counts the host is no level on an axis of GPU energy
        goal["min_saving_pct"] = None
    names, axes = [*map(tradeoff.name, compared)], tradeoff.axes(x, y, goal, reach=1.2)
    marks: list[Mark] = [
        *tradeoff.bounds(axes[0], goal),
        Dots("settings", x, y, Colour.POWER, [0.01] * len(x), names),
    ]
    if best:
        marks.append(Dots("best measured", x[:1], y[:1], Colour.SAVING, [0.06], names[:1], "diamond"))
    labels, caption = tradeoff.labels(compared)
    return [Chart("Against the default", *axes, [*marks, labels], caption, height_px=360)]
