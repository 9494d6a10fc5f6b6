"""`measure`, and a window from Python. `run` adds to this."""

import shlex
from collections.abc import Mapping

from wattsmith.core import words
from wattsmith.report.html import timeline, units
from wattsmith.report.html.parts import Basis, Block, Headline, Section, Table, Tone
from wattsmith.store.fields import Fields

SENSOR = "sensors are typically within 5%"
MISSING = "Some of the job's nodes gave no part, so its totals are unknown."
ONE_NODE = "This is one node's part of a larger job. The figures leave out the others."
TITLES = {"demo": "A simulated training job", "window": "A part of a program"}


def section(result: Fields) -> Section:
    command, pid = shlex.join(result.texts("command")), result.number("pid")
    process = None if pid is None else f"Process {pid:.0f}"
    title = command or result.text("name") or process or TITLES.get(result.text("kind") or "", "A job")
    status = result.number("exit_status")
    alerts: list[tuple[Tone, str]] = [("bad", f"The job ended with exit status {status:.0f}.")] if status else []
    if result.flag("partial"):
        alerts.append(("bad", MISSING) if result.text("scope") == "job" else ("warn", ONE_NODE))
    facts = [
        ("Command", command),
        ("Attached to", process and f"process {pid:.0f}, so the figures cover only the time since then"),
        ("Host", result.text("host")),
        ("Nodes", _nodes(result)),
        ("The job's result", (leader := result.text("merged_on")) and f"is on {leader}, with this part in it"),
        ("Started", result.text("started")),
        ("Exit status", units.count(status)),
        ("Progress from", _signal(result)),
        ("No CPU energy", result.text("cpu_note")),
    ]
    return Section(title, facts, alerts, _headlines(result), [*timeline.blocks(result), *_devices(result)])


def basis(result: Fields | Mapping[str, object], real: Basis) -> Basis:
    simulated = result.flag("simulated") if isinstance(result, Fields) else result.get("simulated")
    return "simulated" if simulated else real


def _nodes(result: Fields) -> str | None:
    given = sum(node.number("duration_s") is not None for node in result.records("nodes"))
    return f"{given} of {units.count(result.number('nodes_expected')) or given}" if given else None


def _signal(result: Fields) -> str | None:
    signal = result.text("signal")
    return signal and ("nothing: the job gave no signal" if signal == "none" else words.SIGNALS.get(signal, signal))


def _headlines(result: Fields) -> list[Headline]:
    measured = basis(result, "measured")
    energy_j, error = result.number("energy_j"), units.joules(result.number("energy_error_j"))
    doubt = units.listed(error and f"± {error} from sampling (1 s.d.)", SENSOR if measured == "measured" else None)
    gpus = sum(device.text("kind") == "gpu" and _counted(device) for device in result.records("devices"))
    headlines = [
        Headline("GPU energy", units.joules(energy_j), measured, "not measured" if energy_j is None else doubt),
        Headline("Duration", units.seconds(result.number("duration_s")), measured),
        Headline("Mean power", units.watts(result.number("mean_power_w")), measured, _together(gpus)),
    ]
    if steps := result.number("steps"):
        per_step = units.joules(result.number("energy_per_step_j"))
        headlines.append(Headline("Energy a step", per_step, measured, f"over {units.count(steps)} steps"))
    if (cpu_j := result.number("cpu_energy_j")) is not None:
        headlines.append(Headline("CPU energy", units.joules(cpu_j), measured, "the whole machine's", compared=False))
    return headlines + _bill(result) + _outlook(result)


def _outlook(result: Fields) -> list[Headline]:
    saved_pct, ends = result.number("predicted_saved_pct"), result.interval("predicted_saved_interval_pct")
    if saved_pct is None:
        return []
    detail = "within a 5% slowdown, going by other jobs on other GPUs"
    interval = ends and f"{ends[0]:z.0f} to {ends[1]:z.0f}%"
    return [Headline("Steering could save", f"{saved_pct:z.0f}%", "predicted", detail, interval, compared=False)]


def _together(gpus: int) -> str:
    return f"{gpus} GPUs together" if gpus > 1 else ""


def _bill(result: Fields) -> list[Headline]:
    kwh, cost, co2_g = (result.number(key) for key in ("total_kwh", "cost", "co2_g"))
    if kwh is None:
        return []
    covers = [part.upper() for part in result.texts("total_covers")]
    details = [" and ".join(covers) + (" only" if len(covers) == 1 else "")]
    if cost is not None:
        details.append(f"costing {words.figure(cost)}")
    if co2_g is not None:
        details.append(f"{words.figure(co2_g / 1000)} kg CO₂" if co2_g >= 1000 else f"{words.figure(co2_g)} g CO₂")
    detail = ", ".join(filter(None, details))
    amount = f"{words.figure(kwh)} kWh" if kwh >= 0.01 else f"{words.figure(1000 * kwh)} Wh"
    return [Headline("Electricity", amount, basis(result, "measured"), detail, compared=False)]


def _devices(result: Fields) -> list[Block]:
    rows = [
        [
            device.text("name"),
            units.joules(device.number("energy_j")),
            units.watts(device.number("mean_power_w")),
            words.SOURCES.get(device.text("source"), device.text("source")),
            _remarks(device),
            device.text("id"),
        ]
        for device in result.records("devices")
    ]
    columns = ("Device", "Energy", "Mean power", "Source", "Remarks", "Id")
    return [Block("Devices", table=Table(columns, rows, figures=columns[1:3]))] if rows else []


def _counted(device: Fields) -> bool:
    return device.flag("counted") is not False


def _remarks(device: Fields) -> str:
    limit_w, throttles = device.number("power_limit_w"), device.texts("throttled_by")
    return units.listed(
        f"on {host}" if (host := device.text("host")) else None,
        f"covers {covers}" if (covers := device.text("covers")) else None,
        None if _counted(device) else "not used by the job, so not in the GPU energy",
        "steered" if device.flag("steered") else None,
        "shared, so others' work is counted too" if device.flag("shared") and _counted(device) else None,
        f"limit {limit_w:g} W as found" if limit_w else None,
        f"throttled by {', '.join(throttles)}" if throttles else None,
        device.text("note"),
    )
