"""Results as a few lines of text."""

from collections import Counter

from wattsmith.core import words
from wattsmith.store.result import Result


def summary(result: Result) -> list[str]:
    """For `run`, `measure` and `demo`."""
    if result.get("merged_on"):
        return [f"this node: {words.energy_line(result)}. The job's result is on {result['merged_on']}."]
    rows = [("energy", words.energy_line(result))]
    if result.get("nodes") or result.get("partial"):
        rows.append(("nodes", _nodes(result)))
    if result.get("steered"):
        rows += _steering(result)
    elif "steered" in result and result["energy_j"] is not None:
        rows.append(("saved", "nothing: no setting was changed"))
    if result.get("predicted_saved_pct") is not None:
        low, high = result["predicted_saved_interval_pct"]
        saving = f"about {result['predicted_saved_pct']:.0f}% (90% interval {low:.0f} to {high:.0f})"
        rows.append(("predicted", f"`wattsmith run`, with root, could save {saving} within a 5% slowdown"))
    if result["steps"] or (result.get("steered") and not result.get("fixed_setting")):
        rows.append(("signal", _signal(result)))
    gpus = Counter(_gpu(device) for device in result["devices"] if device["kind"] == "gpu")
    if gpus:
        rows.append(("GPUs", "; ".join(f"{count} x {gpu}" for gpu, count in gpus.items())))
    if result["cpu_energy_j"] is not None:
        zones = ", ".join(device["name"] for device in result["devices"] if device["kind"] == "cpu")
        rows.append(("CPU", f"{words.joules(result['cpu_energy_j'])}, for the whole machine ({zones})"))
    if total := words.total_line(result):
        rows.append(("total", total))
    return table(rows)


def _nodes(result: Result) -> str:
    if result["scope"] == "node":
        return "this one only: the job has others, which are not counted"
    counted = sum(node["duration_s"] is not None for node in result["nodes"])
    return f"only {counted} of {result['nodes_expected']}" if result["partial"] else f"all {counted}"


def _gpu(device: Result) -> str:
    uncounted = "somebody else's, not counted" if device.get("shared") else "an unused APU, not counted"
    remark = words.SOURCES[device["source"]] if device["counted"] else uncounted
    return f"{device['name']} ({remark})"


def _signal(result: Result) -> str:
    line = words.SIGNALS.get(result["signal"], "none")
    if result["steps"] and result.get("slowdown_basis") != "telemetry":
        line += f", {result['steps']:,} steps"
    if result.get("remembered"):
        line += ", and what earlier runs learnt"
    if result["signal"] in ("none", "utilisation") and not result.get("pid"):
        line += ". To save more, call wattsmith.step() or pass --progress-regex"
    return line


def _steering(result: Result) -> list[tuple[str, str]]:
    settings = ", ".join(f"{words.setting(used['setting'])} {used['time_pct']:.0f}%" for used in result["settings"][:3])
    restored = {True: "restored", False: "NOT RESTORED", None: "restored on the nodes that gave their part"}
    used = ("settings", (settings and f"{settings} of the time; ") + restored[result["restored"]])
    if result["fixed_setting"]:
        return [("saved", "unknown, as is the slowdown: the setting was fixed. Compare with `wattsmith measure`"), used]
    if result["slowdown_pct"] is None:
        return [("saved", "unknown, as is the slowdown: they are known only of the whole job"), used]
    saved = "unknown"
    if result["saved_pct"] is not None:
        low, high = result["saved_interval_pct"]
        host = f", counting {result['host_w']:g} W of host" if result["host_w"] else ""
        saved = f"{result['saved_pct']:.1f}% (estimated; 90% interval {low:.1f} to {high:.1f}){host}"
    slowdown = f"{result['slowdown_pct']:.1f}% (estimated)"
    if result["slowdown_basis"] == "clock_ratio":
        slowdown = f"at most {result['slowdown_pct']:.1f}% (by the clock ratio)"
    return [("saved", saved), ("slowdown", f"{slowdown}, of {result['max_slowdown_pct']:g}% allowed"), used]


def table(rows: list[tuple[str, str]]) -> list[str]:
    return [f"{label:9} {text}" for label, text in rows]
