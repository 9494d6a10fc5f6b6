"""`analyze`: each device's trace, and its folded iteration."""

import math
import statistics
from bisect import bisect_right
from itertools import accumulate

from wattsmith.core.text import listed
from wattsmith.core.words import counted
from wattsmith.report.html import units
from wattsmith.report.html.parts import (
    Axis,
    Band,
    Block,
    Chart,
    Colour,
    Headline,
    Line,
    Mark,
    Section,
    Spans,
    Table,
    Tone,
    Values,
)
from wattsmith.results.analyze import AnalyzeResult, LoggedDevice, LogRun, PowerSeries

ALIKE = 0.02  # periods this close are one job's
MAX_GAPS = 200
LATE = 10  # times a trace's own length


def section(result: AnalyzeResult) -> Section:
    devices = result["devices"]
    # One scale for all traces, so that a device that differs stands out.
    peak_w = max((watts for one in devices for watts in (*one["trace"]["power_w"], *one["trace"]["high_w"])), default=0)
    power = Axis("Power", "W", view=(0, 1.05 * peak_w) if peak_w > 0 else None)
    runs = result.get("runs", [])
    blocks = [Block("Devices", table=_table(devices))] if devices else []
    blocks += [Block("Runs", table=_runs(runs))] if len(runs) > 1 else []
    blocks += [_device(device, runs, power, len(devices) == 1) for device in devices]
    alerts: list[tuple[Tone, str]] = [
        ("bad", f"The sensor of {_label(device)} looks stuck, so its figures are in doubt.")
        for device in devices
        if device["stuck"]
    ]
    facts = [("Format", result["log_format"]), ("Read from", listed(result.get("columns", [])))]
    title = units.file_name(result["log"]) or "A power log"
    return Section(title, facts, alerts, _headlines(result, devices), blocks, _answer(result))


def _answer(result: AnalyzeResult) -> str:
    devices, runs = result["devices"], result.get("runs", [])
    hosts = _hosts(devices)
    who = counted(len(devices), "GPU") + (f" on {len(hosts):,} machines" if len(hosts) > 1 else "")
    used = f"{units.joules(result['energy_j'])} in {units.seconds(result['duration_s'])}"
    more = " or more" if any(_outlasts(device, runs) for device in devices) else ""
    return f"The log's {who} used {used}" + (f", over {len(runs):,} runs{more}." if len(runs) > 1 else ".")


def _outlasts(device: LoggedDevice, runs: list[LogRun]) -> bool:
    """A result lists only the first runs."""
    return len(runs) > 1 and max(device["trace"]["time_s"], default=0) > runs[-1]["to_s"] + 1e-3


def _hosts(devices: list[LoggedDevice]) -> set[str]:
    """An id is host/gpu/tile, as far as the log has them."""
    firsts = (device["id"].partition("/") for device in devices)
    return {first for first, slash, _ in firsts if slash and not first.isdecimal()}


def _runs(runs: list[LogRun]) -> Table:
    columns = ("Run", "From", "Duration", "Energy", "Mean power")
    rows = []
    for number, run in enumerate(runs, 1):
        duration_s = run["to_s"] - run["from_s"]
        figures = units.seconds(duration_s), units.joules(run["energy_j"]), _mean_power(run["energy_j"], duration_s)
        rows.append((str(number), units.seconds(run["from_s"]), *figures))
    return Table(columns, rows, columns[1:])


def _mean_power(energy_j: float, duration_s: float) -> str | None:
    return units.watts(energy_j / duration_s if duration_s > 1e-9 else None)


def _label(device: LoggedDevice) -> str:
    identity, name = device["id"] or "unknown", device["name"]
    return (f"GPU {identity}" if identity.isdecimal() else identity) + (f" ({name})" if name else "")


def _headlines(result: AnalyzeResult, devices: list[LoggedDevice]) -> list[Headline]:
    together = f"{len(devices)} devices together" if len(devices) > 1 else ""
    energy_j, duration_s = result["energy_j"], result["duration_s"]
    columns = listed(result.get("columns", []), 2)
    how = f"the rise of {columns}" if result.get("source") == "counter" else f"{columns or 'its power'}, integrated"
    gaps = "the log has gaps" if any(device["gap_count"] for device in devices) else ""
    return [
        Headline("GPU energy", units.joules(energy_j), "measured", units.listed(how, gaps)),
        Headline("Duration", units.seconds(duration_s), "measured"),
        Headline("Mean power", _mean_power(energy_j, duration_s), "measured", together),
        *_iteration(devices),
    ]


def _iteration(devices: list[LoggedDevice]) -> list[Headline]:
    periods = [period_s for device in devices if (period_s := device["period_s"])]
    if not periods:
        return [Headline("Iteration", "none found")]
    where = f"on {len(periods)} of {len(devices)} devices" if len(devices) > 1 else _confidence(devices[0])
    if max(periods) > (1 + ALIKE) * min(periods):
        span = f"{units.seconds(min(periods))} to {units.seconds(max(periods))}"
        return [Headline("Iteration", span, "estimated", f"{where}, which differ")]
    energies_j = [device["energy_per_iteration_j"] for device in devices if device["period_s"]]
    together = f"{len(periods)} of {len(devices)} devices together" if len(devices) > 1 else ""
    energy = None if None in energies_j else units.joules(sum(filter(None, energies_j)))
    return [
        Headline("Iteration", units.seconds(statistics.median(periods)), "estimated", where),
        Headline("Energy an iteration", energy, "estimated", together, compared=False),
    ]


def _confidence(device: LoggedDevice) -> str:
    confidence = device["period_confidence"]
    return "" if confidence is None else f"confidence {confidence:.2f} of 1"


def _table(devices: list[LoggedDevice]) -> Table:
    columns = ("Device", "Energy", "Mean", "Peak", "Idle", "Iteration", "Its energy", "Samples", "Gaps")
    rows = [
        (
            _label(device),
            units.joules(device["energy_j"]),
            units.watts(device["mean_power_w"]),
            units.watts(device["peak_power_w"]),
            _idle(device),
            units.seconds(device["period_s"]) or "none found",
            units.joules(device["energy_per_iteration_j"]) if device["period_s"] else "\u2013",
            units.count(device["samples"]),
            _gaps(device),
        )
        for device in devices
    ]
    return Table(columns, rows, figures=columns[1:])


def _idle(device: LoggedDevice) -> str | None:
    idle = units.percent(device["idle_pct"])
    return f"about {idle}" if idle and device["idle_basis"] == "power" else idle


def _gaps(device: LoggedDevice) -> str | None:
    count, length = device["gap_count"], units.seconds(device["gap_s"])
    return f"{units.count(count)} ({length})" if count and length else units.count(count)


def _marks(series: PowerSeries, x: Values, line: str, band: str, colour: Colour) -> list[Mark]:
    low_w, high_w = series["low_w"], series["high_w"]
    spread = [Band(band, x, low_w, high_w, colour)] if low_w != high_w and len(low_w) == len(high_w) == len(x) else []
    return [*spread, Line(line, x, series["power_w"], colour)]


def _can_draw(series: PowerSeries) -> bool:
    return len(series["time_s"]) == len(series["power_w"]) > 0


def _trace(device: LoggedDevice, runs: list[LogRun], power: Axis) -> Chart:
    """Runs are drawn end to end, since the time between them may be far longer than they are."""
    trace, gaps = device["trace"], [(gap["from_s"], gap["to_s"]) for gap in device["gaps"][:MAX_GAPS]]
    times_s, shaded = trace["time_s"], {"gap in the log": gaps}
    end_s = math.inf
    if len(runs) > 1:
        starts_s = [run["from_s"] for run in runs]
        edges_s = [0.0, *accumulate(run["to_s"] - run["from_s"] for run in runs)]

        def joined(time_s: float) -> float:
            at = max(bisect_right(starts_s, time_s) - 1, 0)
            return edges_s[at] + time_s - starts_s[at]

        times_s, end_s = [joined(time_s) for time_s in times_s], edges_s[-1]
        shaded["gap in the log"] = [(joined(start), joined(end)) for start, end in gaps]
        shaded["every second run"] = list(zip(edges_s[1::2], edges_s[2::2], strict=False))
    first_s, last_s = min(times_s), min(max(times_s), end_s)
    # A minute from late in a long log would be a sliver of an axis in hours.
    origin_s = math.floor(first_s) if first_s > LATE * (last_s - first_s) else 0
    scale = units.TimeScale.of([last_s], origin_s)
    marks = _marks(trace, scale(times_s), "power", "lowest to highest", Colour.POWER)
    for (name, spans), colour in zip(shaded.items(), (Colour.OTHER, Colour.INK), strict=False):
        if spans:
            marks.append(Spans(name, [(scale.at(start), scale.at(end)) for start, end in spans], colour))
    where = "the runs, end to end" if len(runs) > 1 else "the log"
    title = f"Time from {origin_s:,} s into {where}" if origin_s else f"Time in {where}"
    caption = f"The first {len(runs):,} runs." if _outlasts(device, runs) else ""
    return Chart("Trace", scale.axis(title, first_s - origin_s), power, marks, caption)


def _device(device: LoggedDevice, runs: list[LogRun], power: Axis, alone: bool) -> Block:
    trace, iteration = device["trace"], device["iteration"]
    charts = [_trace(device, runs, power)] if _can_draw(trace) else []
    if iteration and _can_draw(iteration):
        scale = units.TimeScale.of(iteration["time_s"])
        marks = _marks(iteration, scale(iteration["time_s"]), "median", "10th to 90th percentile", Colour.SAVING)
        # On its own scale: a busy GPU's iteration may be a ripple of 1%.
        charts.append(Chart("Folded iteration", scale.axis("Time in the iteration"), Axis("Power", "W"), marks))
    found = "No iteration was found"
    if period := units.seconds(device["period_s"]):
        found = ", ".join(filter(None, [f"It repeats every {period}", _confidence(device)]))
    note = device["period_note"]
    text = f"{found}: {note.rstrip('.')}." if note else f"{found}."
    text = text if _can_draw(trace) else "The result has no power for it, or its lists differ in length."
    return Block(_label(device), text, charts=charts, layout="column" if alone else "row")
