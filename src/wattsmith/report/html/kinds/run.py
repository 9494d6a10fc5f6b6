"""`run` and `demo`: what was measured, and what steering did."""

from wattsmith.core import words
from wattsmith.meter.saving import saving
from wattsmith.report.html import curves, tradeoff, units
from wattsmith.report.html.kinds import measure
from wattsmith.report.html.parts import Block, Cell, Headline, Section, Table, Tone
from wattsmith.report.html.timeline import AsFound
from wattsmith.results.run import RunResult, Steering

MAX_SETTINGS = 8
SLOWDOWN_FROM = {
    "steps": "the job's steps",
    "telemetry": "the GPU's telemetry, without counting the job's steps",
    "latency": "the server's metrics, as the rise in its requests' mean latency",
    "clock_ratio": "the clock ratio, as if the job slowed as much as its clock",
}
PRIORS = {"bundled": "the bundled one", "model": "a trained model", "none": "no prediction"}
FIXED = "a fixed setting is never compared with the one found"
WRAPPED = "another wattsmith steered it"
NOT_RESTORED = "The settings were not restored. Run `sudo wattsmith restore` on that machine."


class RunOrDemo(measure.MeasureOrWindow, Steering):
    true_saved_pct: float | None
    true_slowdown_pct: float | None


def section(result: RunOrDemo) -> Section:
    measured = measure.section(result, _as_found(result))
    alerts: list[tuple[Tone, str]] = [("bad", NOT_RESTORED)] if result["restored"] is False else []
    over_time, devices = measured.blocks[:1], measured.blocks[1:]
    fixed = _fixed_setting(result) and result.get("steered")
    changes = [_saved(result), _slowdown(result)]
    if fixed or (result.get("wrapped") and not result.get("steered")):
        changes = [Headline(one.label, None, detail=FIXED if fixed else WRAPPED) for one in changes]
    return Section(
        measured.title,
        [*measured.facts, *_facts(result)],
        [*alerts, *measured.alerts],
        [*changes, *measured.headlines],
        [*over_time, *([] if fixed else curves.blocks(result)), *_settings(result), *devices],
        _answer(result) or measured.answer,
    )


def _answer(result: RunResult) -> str | None:
    saved_pct, slowdown_pct = result["saved_pct"], result["slowdown_pct"]
    if not result.get("steered") or saved_pct is None or slowdown_pct is None:
        return None
    of = "latency" if result["slowdown_basis"] == "latency" else "time"
    bound = "at most " if result["slowdown_basis"] == "clock_ratio" else ""
    host = f", counting {host_w:g} W of host" if (host_w := result.get("host_w")) else ""
    return f"Steering gave an estimated {tradeoff.change(saved_pct, slowdown_pct, of, bound=bound)}{host}."


def _as_found(result: RunResult) -> AsFound | None:
    """Only a timed batch job is known to have lasted longer. For any other, the power as found errs on the low side."""
    saved, gpu_j, slowdown_pct = saving(result), result["energy_j"], result["slowdown_pct"]
    if not (result.get("steered") and saved and gpu_j):
        return None
    timed = result["slowdown_basis"] in ("steps", "telemetry")
    time_ratio = 1 / (1 + max(slowdown_pct or 0, 0) / 100) if timed else 1.0
    host_j = (saved.used_j - gpu_j) * time_ratio
    energy_ratio = (saved.used_j + saved.avoided_j - host_j) / gpu_j
    return AsFound(energy_ratio, time_ratio) if 0 < energy_ratio < 1000 else None


def _fixed_setting(result: RunResult) -> str | None:
    fixed = result["fixed_setting"]
    return words.setting(fixed) if fixed and any(fixed.values()) else None


def _saved(result: RunOrDemo) -> Headline:
    if result.get("steered") is False:
        return Headline("Energy saved", units.percent(result["saved_pct"]), detail="no setting was changed")
    host_w = result.get("host_w")
    detail = units.listed(f"counting {host_w:g} W of host" if host_w else "", _truth(result["true_saved_pct"]))
    return _estimate(result, "Energy saved", "saved", detail)


def _slowdown(result: RunOrDemo) -> Headline:
    slowdown, budget = units.percent(result["slowdown_pct"]), result["max_slowdown_pct"]
    allowed = "" if budget is None else f"{budget:g}% allowed"
    if result.get("steered") is False:
        return Headline("Slowdown", slowdown, detail=allowed)
    if result["slowdown_basis"] == "clock_ratio":
        return Headline("Slowdown", slowdown and f"≤ {slowdown}", measure.basis(result, "upper bound"), allowed)
    of_latency = "of the requests' mean latency" if result["slowdown_basis"] == "latency" else None
    detail = units.listed(of_latency, allowed, _truth(result["true_slowdown_pct"]))
    return _estimate(result, "Slowdown", "slowdown", detail)


def _truth(pct: float | None) -> str | None:
    return None if pct is None else f"the true figure is {units.percent(pct)}"


def _estimate(result: RunResult, label: str, figure: str, detail: str) -> Headline:
    basis = measure.basis(result, "estimated")
    return Headline(label, units.pct_of(result, figure), basis, detail, units.interval_of(result, figure))


def _facts(result: RunResult) -> list[tuple[str, str | None]]:
    objective, fixed = result["objective"], _fixed_setting(result)
    facts = [("Objective", tradeoff.objective(objective)), ("Fixed setting", fixed)]
    if result.get("steered"):
        facts += [
            ("Slowdown from", SLOWDOWN_FROM.get(result["slowdown_basis"] or "")),
            ("Search", "began from what an earlier run learnt" if result.get("remembered") else None),
            ("Prior", PRIORS.get(result["prior"] or "")),
            ("Phases", None if fixed else units.count(result.get("phases"))),
            ("Setting changes", units.count(result.get("switches"))),
            ("Settings", "restored" if result["restored"] else None),
        ]
    return facts


def _settings(result: RunResult) -> list[Block]:
    used = [(words.setting(one["setting"]), one["time_pct"]) for one in result["settings"]]
    if not used:
        return []
    shown = used[:MAX_SETTINGS]
    if len(used) > MAX_SETTINGS:
        shown.append(("all others", max(0, 100 - sum(pct for _, pct in shown))))
    longest = max((abs(pct) for _, pct in shown if pct), default=100)
    rows = [(name, Cell(units.percent(pct), bar_pct=pct and 100 * pct / longest)) for name, pct in shown]
    return [Block("Settings used", table=Table(("Ceiling", "Share of the time"), rows))]
