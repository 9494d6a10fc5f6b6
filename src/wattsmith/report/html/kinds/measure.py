"""`measure`, and a window from Python. `run` adds to this."""

import shlex
from collections.abc import Mapping

from wattsmith.core import words
from wattsmith.report.html import serving, timeline, units
from wattsmith.report.html.parts import Basis, Block, Headline, Section, Table, Tone
from wattsmith.results.run import DeviceEnergy, MeasureResult

SENSOR = "sensors are typically within 5%"
MISSING = "Some of the job's nodes gave no part, so its totals are unknown."
ONE_NODE = "This is one node's part of a larger job. The figures leave out the others."
NOT_ENDED = "This was saved while the job still ran. The figures cover it up to then."
TITLES = {"demo": "A simulated training job", "window": "A part of a program"}


class MeasureOrWindow(MeasureResult):
    """A window is read as a job that has a name and no command."""

    name: str | None


def section(result: MeasureOrWindow, as_found: timeline.AsFound | None = None) -> Section:
    command, pid = shlex.join(result["command"]), result["pid"]
    process = None if pid is None else f"Process {pid}"
    simulated_server = result["kind"] == "demo" and result["serving"]
    unnamed = "A simulated inference server" if simulated_server else TITLES.get(result["kind"], "A job")
    title = command or result["name"] or process or unnamed
    status = result["exit_status"]
    alerts: list[tuple[Tone, str]] = [("bad", f"The job ended with exit status {status}.")] if status else []
    if result.get("ended") is False:
        alerts.append(("warn", NOT_ENDED))
    if result.get("partial"):
        alerts.append(("bad", MISSING) if result.get("scope") == "job" else ("warn", ONE_NODE))
    facts = [
        ("Command", command),
        ("Attached to", process and f"process {pid}, so the figures cover only the time since then"),
        ("Host", result.get("host")),
        ("Nodes", _nodes(result)),
        ("The job's result", (leader := result["merged_on"]) and f"is on {leader}, with this part in it"),
        ("Started", result.get("started")),
        ("Exit status", units.count(status)),
        ("Progress from", _signal(result)),
        ("No CPU energy", result["cpu_note"]),
    ]
    blocks = [*timeline.blocks(result, as_found), *serving.blocks(result["serving"]), *_devices(result)]
    return Section(title, facts, alerts, _headlines(result), blocks, _answer(result))


def _answer(result: MeasureResult) -> str:
    energy, duration = units.joules(result["energy_j"]), units.seconds(result.get("duration_s"))
    if energy is None:
        return "The GPUs' energy is not known."
    return f"The GPUs used {energy} in {duration}." if duration else f"The GPUs used {energy}."


def basis(result: Mapping[str, object], real: Basis) -> Basis:
    return "simulated" if result.get("simulated") else real


def _nodes(result: MeasureResult) -> str | None:
    given = sum(node["duration_s"] is not None for node in result["nodes"] or [])
    return f"{given} of {units.count(result['nodes_expected']) or given}" if given else None


def _signal(result: MeasureResult) -> str | None:
    signal = result.get("signal")
    return signal and ("nothing: the job gave no signal" if signal == "none" else words.SIGNALS.get(signal, signal))


def _headlines(result: MeasureResult) -> list[Headline]:
    measured = basis(result, "measured")
    energy_j, error = result["energy_j"], units.joules(result["energy_error_j"])
    accuracy = units.listed(error and f"± {error} from sampling (1 s.d.)", SENSOR if measured == "measured" else None)
    gpus = sum(device["kind"] == "gpu" and _counted(device) for device in result["devices"])
    headlines = [
        Headline("GPU energy", units.joules(energy_j), measured, "not measured" if energy_j is None else accuracy),
        Headline("Duration", units.seconds(result.get("duration_s")), measured),
        Headline(
            "Mean power", units.watts(result["mean_power_w"]), measured, f"{gpus} GPUs together" if gpus > 1 else ""
        ),
    ]
    if steps := result["steps"]:
        per_step = units.joules(result["energy_per_step_j"])
        headlines.append(Headline("Energy a step", per_step, measured, f"over {units.count(steps)} steps"))
    headlines += serving.headlines(result["serving"], measured)
    if (cpu_j := result["cpu_energy_j"]) is not None:
        headlines.append(Headline("CPU energy", units.joules(cpu_j), measured, "the whole machine's", compared=False))
    return headlines + _bill(result) + _prediction(result)


def _prediction(result: MeasureResult) -> list[Headline]:
    saved_pct, ends = result["predicted_saved_pct"], result["predicted_saved_interval_pct"]
    if saved_pct is None:
        return []
    detail = "within a 5% slowdown, going by other jobs on other GPUs"
    interval = ends and f"{ends[0]:z.0f} to {ends[1]:z.0f}%"
    return [Headline("Steering could save", f"{saved_pct:z.0f}%", "predicted", detail, interval, compared=False)]


def _bill(result: MeasureResult) -> list[Headline]:
    kwh, cost, co2_g = result["total_kwh"], result["cost"], result["co2_g"]
    if kwh is None:
        return []
    covers = [part.upper() for part in result["total_covers"]]
    details = [" and ".join(covers) + (" only" if len(covers) == 1 else "")]
    if cost is not None:
        details.append(f"costing {words.money(cost, result['currency'])}")
    if co2_g is not None:
        details.append(f"{words.figure(co2_g / 1000)} kg CO₂" if co2_g >= 1000 else f"{words.figure(co2_g)} g CO₂")
    detail = ", ".join(filter(None, details))
    amount = f"{words.figure(kwh)} kWh" if kwh >= 0.01 else f"{words.figure(1000 * kwh)} Wh"
    return [Headline("Electricity", amount, basis(result, "measured"), detail, compared=False)]


def _devices(result: MeasureResult) -> list[Block]:
    rows = [
        [
            device["name"],
            units.joules(device["energy_j"]),
            units.watts(device["mean_power_w"]),
            words.SOURCES.get(device["source"], device["source"]),
            _remarks(device),
            device["id"],
        ]
        for device in result["devices"]
    ]
    columns = ("Device", "Energy", "Mean power", "Source", "Remarks", "Id")
    return [Block("Devices", table=Table(columns, rows, figures=columns[1:3]))] if rows else []


def _counted(device: DeviceEnergy) -> bool:
    return device.get("counted") is not False


def _remarks(device: DeviceEnergy) -> str:
    limit_w, throttles = device.get("power_limit_w"), device.get("throttled_by", [])
    return units.listed(
        f"on {host}" if (host := device.get("host")) else None,
        f"covers {covers}" if (covers := device["covers"]) else None,
        None if _counted(device) else "not used by the job, so not in the GPU energy",
        "steered" if device.get("steered") else None,
        "shared, so others' work is counted too" if device.get("shared") and _counted(device) else None,
        f"limit {limit_w:g} W as found" if limit_w else None,
        f"throttled by {', '.join(throttles)}" if throttles else None,
        device["note"],
    )
