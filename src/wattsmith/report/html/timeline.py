"""A job over time: its power, settings, speed and slack."""

from itertools import pairwise
from typing import Literal

from wattsmith.report.html.parts import Axis, Block, Chart, Colour, Line, Values
from wattsmith.report.html.units import TimeScale
from wattsmith.results.run import MeasureResult, TimelineRecord

SPEED_BINS = 120
STEPS_A_BIN = 20  # with fewer, rounding to whole steps shows as a change of speed

KnobKey = Literal["core_mhz", "mem_mhz", "power_limit_w"]
_Column = Literal["power_w", "achieved_core_mhz", "achieved_mem_mhz", "steps", "slack_s"]


def blocks(result: MeasureResult) -> list[Block]:
    if (points := result.get("timeline")) is None:
        return []
    charts = _Timeline(points).charts()
    reason = "Neither power nor clocks were read." if points else "Nothing was recorded. A point takes about a second."
    return [Block("Over time", "" if charts else reason, charts=charts)]


def _known(values: Values) -> set[float]:
    return {value for value in values if value is not None}


class _Timeline:
    def __init__(self, points: list[TimelineRecord]) -> None:
        self._times_s, self._points = [point["time_s"] for point in points], points
        self._scale = TimeScale.of(self._times_s)
        self._time = self._scale.axis("Time since the start")

    def charts(self) -> list[Chart]:
        core = self._clock("Core clock", "achieved_core_mhz", "core_mhz", min_levels=1)
        memory = self._clock("Memory clock", "achieved_mem_mhz", "mem_mhz", min_levels=2)  # unless it is constant
        return [chart for chart in (self._power(), core, memory, self._speed(), self._slack()) if chart]

    def _column(self, key: _Column) -> Values:
        return [point[key] for point in self._points]

    def _asked(self, knob: KnobKey) -> Values:
        return [point["setting"][knob] for point in self._points]

    def _held(self, name: str, values: Values, colour: Colour, edges_s: list[float] | None = None) -> Line:
        """Each value covers the time since the point before, so one between two gaps can still be seen."""
        x = [edge_s for pair in pairwise(edges_s or [0.0, *self._times_s]) for edge_s in pair]
        return Line(name, self._scale(x), [value for value in values for _ in range(2)], colour)

    def _power(self) -> Chart | None:
        lines = {
            "all GPUs": (self._column("power_w"), Colour.POWER),
            "limit on each steered GPU": (self._asked("power_limit_w"), Colour.SETTING),
        }
        marks = [self._held(name, values, colour) for name, (values, colour) in lines.items() if _known(values)]
        return Chart("Power", self._time, Axis("Power", "W", from_zero=True), marks) if marks else None

    def _clock(self, title: str, column: _Column, knob: KnobKey, min_levels: int) -> Chart | None:
        achieved, asked = self._column(column), self._asked(knob)
        if len(_known(achieved)) < min_levels and not _known(asked):
            return None
        lines = {"achieved": (achieved, Colour.INK), "ceiling, where one was set": (asked, Colour.SETTING)}
        marks = [self._held(name, values, colour) for name, (values, colour) in lines.items() if _known(values)]
        return Chart(title, self._time, Axis("Clock", "MHz"), marks)

    def _speed(self) -> Chart | None:
        pairs = zip(self._times_s, self._column("steps"), strict=True)
        counts = [(time_s, steps) for time_s, steps in pairs if steps is not None]
        edges, min_s = counts[:1], max(self._scale.span_s / SPEED_BINS, 1e-9)
        for time_s, steps in counts[1:]:
            if time_s - edges[-1][0] > min_s and steps - edges[-1][1] >= STEPS_A_BIN:
                edges.append((time_s, steps))
        if len(edges) < 3:
            return None
        if counts[-1][0] > edges[-1][0]:
            edges[-1] = counts[-1]  # the remainder joins the last bin
        rates = [(steps - before) / (time_s - before_s) for (before_s, before), (time_s, steps) in pairwise(edges)]
        unit, unit_s = next(((u, s) for u, s in (("s", 1), ("min", 60)) if max(rates) * s >= 1), ("h", 3600))
        line = self._held("steps", [rate * unit_s for rate in rates], Colour.SLOWDOWN, [at_s for at_s, _ in edges])
        return Chart("Speed", self._time, Axis("Speed", f"steps/{unit}", from_zero=True), [line])

    def _slack(self) -> Chart | None:
        slack_s = self._column("slack_s")
        if not (known := _known(slack_s)):
            return None
        scale = TimeScale.of([3.0, *map(abs, known)])  # never in ms
        marks = [Line("budget in hand", self._scale(self._times_s), scale(slack_s), Colour.SAVING)]
        caption = "Slack is the delay that the budget still allows, on a pessimistic view of the delay so far."
        return Chart("Slack", self._time, Axis("Slack", scale.unit, from_zero=True), marks, caption)
