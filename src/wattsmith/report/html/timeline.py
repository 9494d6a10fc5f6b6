"""A job over time: its power, settings, speed and slack."""

from itertools import pairwise
from typing import Literal, NamedTuple

from wattsmith.core.setting import KnobKey
from wattsmith.report.html.parts import Axis, Block, Chart, Colour, Line, Values
from wattsmith.report.html.units import TimeScale, watts
from wattsmith.results.run import MeasureResult, TimelineRecord

SPEED_BINS = 120
STEPS_A_BIN = 20  # with fewer, rounding to whole steps shows as a change of speed
SINCE_START, POWER = "Time since the start", Axis("Power", "W", from_zero=True)
MEANS = "The mean as found follows from the estimated saving and slowdown. The area under each line is its energy."

_Column = Literal["power_w", "achieved_core_mhz", "achieved_mem_mhz", "steps", "slack_s"]


class AsFound(NamedTuple):
    """A steered job at the settings as found, over what it took."""

    energy_ratio: float
    time_ratio: float


def blocks(result: MeasureResult, as_found: AsFound | None = None) -> list[Block]:
    if (points := result.get("timeline")) is None:
        return []
    charts = _Timeline(points).charts(as_found)
    reason = "Neither power nor clocks were read." if points else "Nothing was recorded. A point takes about a second."
    return [Block("Over time", "" if charts else reason, charts=charts)]


def compared(as_found: list[TimelineRecord], steered: list[TimelineRecord]) -> list[Block]:
    """The power of two runs of the same work."""
    scale = TimeScale.of([point["time_s"] for point in (*as_found, *steered)])
    runs = (("as found", as_found, Colour.OTHER), ("steered", steered, Colour.POWER))
    lines = [_Timeline(points, scale).power_line(name, colour) for name, points, colour in runs]
    if not all(_known(line.y) for line in lines):
        return []
    caption = "Both are measured, and the area under each is its energy. Of repeats, the median run is drawn."
    chart = Chart("Power", scale.axis(SINCE_START), POWER, lines, caption)
    return [Block("Power as found and power used", charts=[chart])]


def _known(values: Values) -> set[float]:
    return {value for value in values if value is not None}


class _Timeline:
    def __init__(self, points: list[TimelineRecord], scale: TimeScale | None = None) -> None:
        self._times_s, self._points = [point["time_s"] for point in points], points
        self._scale = scale or TimeScale.of(self._times_s)
        self._time = self._scale.axis(SINCE_START)

    def power_line(self, name: str, colour: Colour) -> Line:
        return self._held(name, self._column("power_w"), colour)

    def charts(self, as_found: AsFound | None) -> list[Chart]:
        core = self._clock("Core clock", "achieved_core_mhz", "core_mhz", min_levels=1)
        memory = self._clock("Memory clock", "achieved_mem_mhz", "mem_mhz", min_levels=2)  # unless it is constant
        return [chart for chart in (self._power(as_found), core, memory, self._speed(), self._slack()) if chart]

    def _column(self, key: _Column) -> Values:
        return [point[key] for point in self._points]

    def _asked(self, knob: KnobKey) -> Values:
        return [point["setting"][knob] for point in self._points]

    def _held(self, name: str, values: Values, colour: Colour, edges_s: list[float] | None = None) -> Line:
        """Each value covers the time since the point before, so one between two gaps can still be seen."""
        x = [edge_s for pair in pairwise(edges_s or [0.0, *self._times_s]) for edge_s in pair]
        return Line(name, self._scale(x), [value for value in values for _ in range(2)], colour)

    def _power(self, as_found: AsFound | None) -> Chart | None:
        limit = self._held("limit on each steered GPU", self._asked("power_limit_w"), Colour.SETTING)
        marks = [line for line in (self.power_line("all GPUs", Colour.POWER), limit) if _known(line.y)]
        means = self._means(as_found) if as_found else []
        return Chart("Power", self._time, POWER, marks + means, MEANS if means else "") if marks else None

    def _means(self, as_found: AsFound) -> list[Line]:
        """From the timeline's own mean, since that of a job on several nodes may cover only one."""
        spans = zip(pairwise([0.0, *self._times_s]), self._column("power_w"), strict=True)
        known = [(end_s - begin_s, power_w) for (begin_s, end_s), power_w in spans if power_w is not None]
        if (known_s := sum(seconds for seconds, _ in known)) < 1e-3:
            return []
        mean_w, end_s = sum(seconds * power_w for seconds, power_w in known) / known_s, self._times_s[-1]
        found_w, found_s = mean_w * as_found.energy_ratio / as_found.time_ratio, end_s * as_found.time_ratio
        lines = ((end_s, mean_w, "mean used", Colour.INK), (found_s, found_w, "mean as found, estimated", Colour.OTHER))
        return [
            Line(f"{name}: {watts(power_w)}", self._scale([0.0, until_s]), [power_w] * 2, colour, "dashed")
            for until_s, power_w, name, colour in lines
        ]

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
