"""Saving against slowdown, as the pages of `sweep`, `recommend` and their like draw and word it."""

import math
from collections.abc import Iterable, Sequence

from wattsmith.core import words
from wattsmith.core.text import shown
from wattsmith.report.html.parts import Axis, Labels, Level, Mark, Spans
from wattsmith.results.goal import GoalKeys
from wattsmith.results.recommend import RecommendRow
from wattsmith.results.sweep import SweptSetting

Row = RecommendRow | SweptSetting
METRICS = {"energy": "energy", "edp": "energy \u00d7 time", "ed2p": "energy \u00d7 time²"}
MAX_LABELS = 60
MAX_LIMIT_IN_VIEW = 25


def objective(key: str | None) -> str | None:
    return f"least {METRICS[key]}" if key in METRICS else key


def goal(keys: GoalKeys, host_w: float = 0) -> str:
    saving, limit = keys["min_saving_pct"], keys["max_slowdown_pct"]
    metric = METRICS.get(keys["objective"], keys["objective"])
    aim = f"least time that saves {saving:g}% of the {metric}" if saving else f"least {metric}"
    within = "" if limit is None else f" within a {limit:g}% slowdown"
    return aim + within + (f" (counting {host_w:g} W of host)" if host_w else "")


def limit_pct(keys: GoalKeys) -> float:
    return math.inf if keys["max_slowdown_pct"] is None else keys["max_slowdown_pct"]


def allowed(keys: GoalKeys) -> str:
    return "" if keys["max_slowdown_pct"] is None else f"{keys['max_slowdown_pct']:g}% allowed"


def change(saved_pct: float, slowdown_pct: float, of: str = "time", energy: str = "energy", bound: str = "") -> str:
    """As in "12.0% less energy and 3.0% more time". A `bound` stands before the slowdown."""
    saved = f"{abs(saved_pct):.1f}% {'less' if saved_pct >= 0 else 'more'} {energy}"
    return f"{saved} and {bound}{abs(slowdown_pct):.1f}% {'more' if slowdown_pct >= 0 else 'less'} {of}"


def most_saved(savings_pct: Iterable[float]) -> str:
    """What follows "to". Where time counts too, the best settings may all take more energy."""
    most_pct = max(savings_pct)
    return f"save up to {most_pct:.1f}% of the energy" if most_pct > 0 else "save time but no energy"


def name(row: Row) -> str:
    return words.setting(row["setting"], row["params"])


def columns(rows: Sequence[Row]) -> dict[str, list[str]]:
    """One for each parameter, and one for the setting."""
    params = dict.fromkeys(param for row in rows for param in row["params"])
    cells = {shown(param): [shown(row["params"].get(param, "")) for row in rows] for param in params}
    return cells | {"GPU setting" if params else "Setting": [words.setting(row["setting"]) for row in rows]}


def labels(rows: Sequence[Row]) -> tuple[Labels, str]:
    """For the first rows, with a caption. Parameters go without their names, which would leave room for few."""
    rows = rows[:MAX_LABELS]
    cells = columns(rows)
    texts = [", ".join(filter(None, own)) for own in zip(*cells.values(), strict=True)]
    caption = f"Labels give: {', '.join(cells)}." if len(cells) > 1 else ""
    return Labels([row["slowdown_pct"] for row in rows], [row["saved_pct"] for row in rows], texts), caption


def axes(slowdowns: Iterable[float], savings: Iterable[float], keys: GoalKeys, reach: float) -> tuple[Axis, Axis]:
    """They show these figures, the default, the saving asked for, and `reach` times the limit."""

    def view(*values: float) -> tuple[float, float]:
        margin = 0.12 * (max(values) - min(values)) or 1
        return min(values) - margin, max(values) + margin

    limit = reach * min(keys["max_slowdown_pct"] or 0, MAX_LIMIT_IN_VIEW)
    slowdown = Axis("Slowdown", "%", view=view(0, limit, *slowdowns))
    return slowdown, Axis("Energy saved", "%", view=view(0, _energy_to_save(keys) or 0, *savings))


def bounds(slowdown: Axis, keys: GoalKeys) -> list[Mark]:
    edge, limit = slowdown.view[1] if slowdown.view else 0, limit_pct(keys)
    marks: list[Mark] = [Spans("too slow", [(limit, edge)])] if limit < edge else []
    if saving := _energy_to_save(keys):
        marks.append(Level(f"{saving:g}% asked for", saving))
    return marks


def _energy_to_save(keys: GoalKeys) -> float | None:
    """A saving of another metric is no level on an axis of energy."""
    return keys["min_saving_pct"] if keys["objective"] == "energy" else None
