"""`tune`: the best configuration, which parameters matter, how the search came to it, and the front."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Literal

from wattsmith.core.text import shown
from wattsmith.core.tuning import config_text, first_error, value_text
from wattsmith.core.words import counted
from wattsmith.report.html import tradeoff, units
from wattsmith.report.html.kinds.bench import TINY
from wattsmith.report.html.kinds.sweep import trial_alerts
from wattsmith.report.html.parts import (
    Axis,
    Block,
    Cell,
    Chart,
    Colour,
    Dots,
    Headline,
    Level,
    Line,
    Mark,
    Section,
    Table,
)
from wattsmith.report.text.tune import varied_in
from wattsmith.results.tune import TuneResult, TuneTrial

MAX_DOTS, MAX_ROWS = 3000, 10
MAX_NAMED = 4  # more parameters than this would make the answer hard to read
SHOWN_SHARE = 0.75  # of the trials. The worst would flatten the rest


def section(result: TuneResult) -> Section:
    return _Tuned(result).section()


class _Tuned:
    def __init__(self, result: TuneResult) -> None:
        self._result, self._varied = result, varied_in(result)
        self._trials, self._best = result["evaluated"], result["best"]
        self._objective = "energy" if result["objective"] == "front" else result["objective"]
        self._unit, self._maximise = result["unit"], result["maximize"]
        self._saving_pct = result.get("min_saving_pct")
        self._python = result.get("language") == "python"
        self._eligible = self._within_limits()
        self._ranked = sorted(self._eligible, key=lambda one: one[1], reverse=self._maximise)

    def _name(self, trial: TuneTrial | None) -> str:
        return config_text(trial["config"], self._varied) if trial else ""

    def _cells(self, trial: TuneTrial | None) -> list[str]:
        """One for each parameter that was varied."""
        return [shown(str(trial["config"].get(name, "")), 40) if trial else "" for name in self._varied]

    def _value(self, trial: TuneTrial | None) -> str | None:
        return value_text(trial["value"], self._unit) if trial and trial["value"] is not None else None

    def _within_limits(self) -> list[tuple[int, float, TuneTrial]]:
        """Each trial that could be the best, after its number and what ranks it: with a saving to reach, its time."""
        limit_pct, fastest = self._result["max_slowdown_pct"], self._result["fastest"]
        fastest_s = fastest["time_s"] if fastest else None
        max_s = math.inf if limit_pct is None or not fastest_s else fastest_s * (1 + limit_pct / 100)
        valued = [
            (at + 1, value, one)
            for at, one in enumerate(self._trials)
            if (value := one["value"]) is not None and (one["time_s"] or 0) <= max_s
        ]
        if not (self._saving_pct and fastest):
            return valued
        most = (fastest["value"] or 0) * (1 - self._saving_pct / 100)
        return [(number, 1000 * (one["time_s"] or 0), one) for number, value, one in valued if value <= most]

    def section(self) -> Section:
        result, best = self._result, self._best
        alerts = trial_alerts(result.get("restored", True), result["finished"], "The search was stopped early.")
        if not best:
            alerts.append(("bad", "No configuration was chosen."))
        facts = [
            ("Goal", self._goal()),
            ("Source", units.file_name(result["source"])),
            ("Device", result["device"]),
            ("Search", result["strategy"] + (", until the time limit" if result.get("ran_out_of_time") else "")),
            ("Approach", result["approach"]),
        ]
        space = f"of {counted(result['configuration_count'], 'configuration')}"
        least = not (self._saving_pct or self._is_outdone())
        label = f"Best {self._objective}" if least else f"The choice's {self._objective}"
        headlines = [
            Headline(label, self._value(best), result["basis"]),
            Headline("Trials", units.count(len(self._trials)), detail=space),
        ]
        if best and best["saved_pct"]:
            slower = f"of the fastest trial's, at {units.percent(best['slowdown_pct'])} more time"
            headlines.insert(1, Headline("Energy saved", units.percent(best["saved_pct"]), result["basis"], slower))
        blocks = self._parameters(), self._front(), self._convergence(), self._comparison(), self._leaders()
        title = f"Tuning {result['kernel'] or ('a function' if self._python else 'a kernel')}"
        return Section(title, facts, alerts, headlines, [*filter(None, (*blocks, self._failures()))], self._answer())

    def _goal(self) -> str:
        limit_pct = self._result["max_slowdown_pct"]
        aim = f"{'most' if self._maximise else 'least'} {self._objective}"
        if self._saving_pct:
            aim = f"least time that saves {self._saving_pct:g}% of the {self._objective}"
        return aim if limit_pct is None else f"{aim} within {limit_pct:g}% of the fastest"

    def _is_outdone(self) -> bool:
        """An approach in stages, or one that seeks only speed, may pass over the best of its trials."""
        if self._result["approach"] in (None, "joint") or not self._ranked:
            return False
        key: Literal["time_s", "value"] = "time_s" if self._saving_pct else "value"
        return not self._best or self._best[key] != self._ranked[0][2][key]

    def _why_none(self) -> str:
        if not self._result["fastest"]:
            return "nothing worked"
        if all(one["value"] is None for one in self._trials):
            return f"none had a value for {self._objective}"
        who = f"the approach {self._result['approach']} chose none that" if self._is_outdone() else "none"
        return f"{who} met the goal: the {self._goal()}"

    def _answer(self) -> str:
        best, fastest, trials = self._best, self._result["fastest"], counted(len(self._trials), "trial")
        if not best:
            return f"In {trials}, {self._why_none()}." if self._trials else "The search ended before its first trial."
        found = f"the {self._goal()} was {_time(best) if self._saving_pct else self._value(best)}"
        if self._is_outdone():
            found = f"the approach {self._result['approach']} chose one whose {self._objective} was {self._value(best)}"
        where = f", at {self._name(best)}" if 0 < len(self._varied) <= MAX_NAMED else ""
        against = ""
        if best["saved_pct"] and fastest and best["config"] != fastest["config"]:
            against = f": {tradeoff.change(best['saved_pct'], best['slowdown_pct'])} than the fastest"
        return f"In {trials}{' replayed' if self._result['basis'] == 'replayed' else ''}, {found}{where}{against}."

    def _parameters(self) -> Block | None:
        """Those that matter most come first."""
        best, fastest = self._best, self._result["fastest"]
        if not (best and self._varied):
            return None
        columns: dict[str, Sequence[Cell | str]] = {"Parameter": self._varied, "Best": self._cells(best)}
        if fastest and fastest["config"] != best["config"]:
            columns["Fastest"] = self._cells(fastest)
        effects, text = {one["name"]: one["effect_pct"] for one in self._result.get("importance", [])}, ""
        if (top := max(effects.values(), default=0)) > TINY:
            columns["Mean effect"] = [
                Cell(units.percent(effects[name]), bar_pct=100 * effects[name] / top) if name in effects else ""
                for name in self._varied
            ]
            basis = "predicted" if self._result.get("importance_predicted") else self._result["basis"]
            text = f"An effect is how much {self._objective} differs when that parameter alone is changed ({basis})."
        rows = sorted(zip(*columns.values(), strict=True), key=lambda row: -effects.get(row[0], 0))
        return Block("The best configuration", text, Table(list(columns), rows))

    def _dots(self, name: str, trials: Sequence[TuneTrial], colour: Colour, weight: float) -> Dots:
        x = [1000 * (one["time_s"] or 0) or None for one in trials]
        y = [one["energy_j"] for one in trials]
        names = [self._name(one) for one in trials]
        return Dots(name, x, y, colour, [weight] * len(x), names, "diamond" if weight > 0.5 else "circle")

    def _front(self) -> Block | None:
        measured = [one for one in self._trials if one["energy_j"] and one["time_s"]]
        if not (front := self._result["front"]) or not measured:
            return None
        measured.sort(key=lambda one: (one["energy_j"] or 0) * (one["time_s"] or 0))
        on_it = self._dots("The front", front, Colour.SAVING, 0.2)
        marks: list[Mark] = [
            self._dots("Trials", measured[:MAX_DOTS], Colour.INK, 0),
            Line("The front", on_it.x, on_it.y, Colour.SAVING),
            on_it,
            self._dots("Best", [self._best] if self._best else [], Colour.SETTING, 0.8),
        ]
        x, y = (
            Axis(title, unit, view=_around(values))
            for title, unit, values in (("Time", "ms", on_it.x), ("Energy", "J", on_it.y))
        )
        caption = f"Of one {'call' if self._python else 'launch'}. It opens on the front, and Autoscale shows the rest."
        return Block("Time and energy", charts=[Chart("The front", x, y, marks, caption, height_px=380)])

    def _convergence(self) -> Block | None:
        valued = self._eligible
        if not valued:
            return None
        so_far = accumulate((value for _, value, _ in valued), max if self._maximise else min)
        reached: dict[float, int] = {}
        for (number, _, _), value in zip(valued, so_far, strict=True):
            reached.setdefault(value, number)
        steps = [end for ends in pairwise([*reached.values(), len(self._trials)]) for end in ends]
        numbers, values, some = zip(*valued[:: math.ceil(len(valued) / MAX_DOTS)], strict=True)
        marks: list[Mark] = [
            Dots("Trials", numbers, values, Colour.INK, [0] * len(some), [self._name(one) for one in some]),
            Line("Best so far", steps, [value for value in reached for _ in range(2)], Colour.SAVING),
        ]
        ends = [self._ranked[at][1] for at in (0, int(SHOWN_SHARE * len(valued)))]
        if (
            not self._saving_pct
            and "optimum" in self._result
            and (optimum := self._result["optimum"]["value"]) is not None
        ):
            marks.append(Level("Optimum", optimum))
            ends.append(optimum)
        title, unit = ("time", "ms") if self._saving_pct else (self._objective, self._unit)
        x, y = Axis("Trial", "", whole=True), Axis(title, unit, view=_around(ends, 0.05))
        limited = self._saving_pct or self._result["max_slowdown_pct"] is not None
        caption = "Only those within the goal's limits." if limited else ""
        return Block("Convergence", charts=[Chart("Trial by trial", x, y, marks, caption)])

    def _table(self, trials: Sequence[TuneTrial | None], first: dict[str, list[str | None]]) -> Table:
        """The `first` columns, the figures, and a column for each parameter."""
        figures = {} if self._objective in ("time", "energy") else {self._objective: [*map(self._value, trials)]}
        figures["Time"] = [*map(_time, trials)]
        figures["Energy"] = [value_text(one["energy_j"], "J") if one and one["energy_j"] else None for one in trials]
        columns = first | {title: cells for title, cells in figures.items() if any(cells)}
        rows = [(*cells, *self._cells(one)) for one, *cells in zip(trials, *columns.values(), strict=True)]
        titles = [*columns, *self._varied]
        return Table(titles, rows, titles[1:])

    def _comparison(self) -> Block | None:
        if not (compared := self._result["comparison"]):
            return None
        first: dict[str, list[str | None]] = {
            "Approach": [one["meaning"] for one in compared],
            "Ratio": [f"{ratio:.3f}" if (ratio := one["ratio"]) else None for one in compared],
            "Trials": [units.count(one["trial_count"]) for one in compared],
        }
        return Block(
            "Approaches", "A ratio is to the best of all.", self._table([one["best"] for one in compared], first)
        )

    def _leaders(self) -> Block | None:
        ranked = self._ranked[:MAX_ROWS]
        table = self._table([one for _, _, one in ranked], {"Rank": [str(at + 1) for at in range(len(ranked))]})
        return Block("The best trials", table=table) if ranked else None

    def _failures(self) -> Block | None:
        failed = [one for one in self._trials if one["failure"]]
        first = {one["failure"]: one for one in reversed(failed)}
        rows = [
            (kind, units.count(count), first_error(first[kind]["reason"] or ""), *self._cells(first[kind]))
            for kind, count in Counter(one["failure"] for one in failed).most_common(MAX_ROWS)
        ]
        table = Table(("Kind", "Trials", "Reason", *self._varied), rows, ("Trials", *self._varied))
        return Block("Failures", "With the reason and the configuration of each kind's first.", table) if rows else None


def _time(trial: TuneTrial | None) -> str | None:
    return value_text(1000 * trial["time_s"], "ms") if trial and trial["time_s"] else None


def _around(values: Sequence[float | None], margin: float = 0.5) -> tuple[float, float] | None:
    known = [value for value in values if value is not None]
    if not known:
        return None
    width = max(max(known) - min(known), 0.1 * abs(max(known)))
    return (min(known) - 0.1 * width, max(known) + margin * width) if width else None
