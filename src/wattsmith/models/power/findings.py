"""A study in plain words: what drives power, and how far to trust that."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from wattsmith.core import words
from wattsmith.core.text import listed, shown
from wattsmith.core.words import quantity
from wattsmith.models.power.study import NO_BETTER
from wattsmith.results.explain import CounterImportance, DependenceCurve, PowerFindings, PowerStudy, Trust

FEW_PROGRAMS, ENOUGH_PROGRAMS = 10, 30
SHAKY_PCT, STEADY_PCT = 50, 80  # of the halves, with the leading counter among their first three
MAX_DRIVERS = 5


def in_words(study: PowerStudy) -> PowerFindings:
    counters = {counter["counter"]: counter for counter in study["counters"]}
    errors = {model["model"]: model["error_pct"] for model in study["models"]}
    trust, verdict = _verdict(study, errors)
    findings = [*_drivers(study, counters), *_blend_findings(study, errors)]
    return {"trust": trust, "findings": findings, "cautions": [verdict, *_cautions(study, counters, trust)]}


def _named(counter: CounterImportance) -> str:
    name, meaning = counter["counter"], counter["meaning"]
    return shown(name, 60) if name == meaning else f"{meaning} ({name})"


def _drivers(study: PowerStudy, counters: Mapping[str, CounterImportance]) -> Iterator[str]:
    curves = [curve for curve in study["dependence"] if counters[curve["counter"]]["driver"]][:MAX_DRIVERS]
    drivers = [name for name, counter in counters.items() if counter["driver"]]
    if not drivers:
        yield "The forest shows no counter to drive power."
    for curve in curves:
        yield _shape(curve, counters[curve["counter"]])
    if lesser := [name for name in drivers if name not in {curve["counter"] for curve in curves}]:
        yield f"Lesser drivers: {listed(lesser)}."
    for surface in study["surfaces"]:
        if surface["interacts"]:
            first, second = (_named(counters[name]) for name in surface["counters"])
            yield f"The effect of {first} depends on {second}."


def _shape(curve: DependenceCurve, counter: CounterImportance) -> str:
    x, power_w = np.array(curve["x"]), np.array(curve["power_w"])
    span_w, net_w = float(np.ptp(power_w)), power_w[-1] - power_w[0]
    if abs(net_w) <= span_w / 2:
        peaks = power_w.max() + power_w.min() > power_w[0] + power_w[-1]
        turn = quantity(x[power_w.argmax() if peaks else power_w.argmin()], counter["unit"])
        course = "rises and then falls" if peaks else "falls and then rises"
        return f"Power {course} with {_named(counter)}, by {words.figure(span_w)} W, turning near {turn}."
    done = (power_w - power_w[0]) / net_w
    end = int(np.argmax(done >= 0.9))
    start = int(np.flatnonzero(done[:end] <= 0.1)[-1])
    where = ""
    if x[end] - x[start] < np.ptp(x) / 2:
        where = (
            ", mostly below" if x[start] - x[0] < np.ptp(x) / 20 else f", mostly between {quantity(x[start], None)} and"
        )
        where += f" {quantity(x[end], counter['unit'])}"
    return f"Power {'rises' if net_w > 0 else 'falls'} with {_named(counter)}, by {words.figure(abs(net_w))} W{where}."


def _blend_findings(study: PowerStudy, errors: Mapping[str, float]) -> Iterator[str]:
    """A forest of a few dozen rows sees the largest effects only, and flattens those."""
    if errors["blend"] < NO_BETTER * min(errors["forest"], errors["mean"]):
        leading = sorted(study["counters"], key=lambda counter: -abs(counter["blend_swing_w"]))[:3]
        swings = [f"{_named(one)}, {one['blend_swing_w']:+,.0f} W" for one in leading if abs(one["blend_swing_w"]) >= 1]
        if swings:
            yield f"The blend of models errs less than the forest. Its largest effects: {'; '.join(swings)}."


def _verdict(study: PowerStudy, errors: Mapping[str, float]) -> tuple[Trust, str]:
    both = f"On programs that it has not seen, the forest errs by {errors['forest']:.1f}%, "
    both += f"and guessing the mean by {errors['mean']:.1f}%."
    if errors["forest"] >= NO_BETTER * errors["mean"]:
        return "none", f"{both} It is no better than the mean, so its ranking and curves mean nothing."
    if study["forest_gain_interval_pct"][0] <= 0:
        return "weak", f"{both} That gain could be chance."
    programs, steady_pct = study["program_count"], study["counters"][0]["top_three_pct"]
    if programs < FEW_PROGRAMS or steady_pct < SHAKY_PCT:
        return "weak", both
    good = steady_pct >= STEADY_PCT and programs >= ENOUGH_PROGRAMS and errors["forest"] < errors["mean"] / 2
    return "good" if good else "fair", both


def _cautions(study: PowerStudy, counters: Mapping[str, CounterImportance], trust: str) -> Iterator[str]:
    if study["program_count"] < ENOUGH_PROGRAMS:
        yield f"{study['program_count']} programs are few: a real driver can be missed, and the errors are rough."
    if trust == "none":
        return
    if len(counters) > 1:
        yield _stability(study["counters"])
    for group in study["groups"][:3]:
        if group["shuffle_rise_pct"] > study["counters"][0]["shuffle_rise_pct"] / 4:
            yield (
                f"{listed(group['counters'])} move together and share their importance, so any may be the cause. "
                f"Shuffled as one they raise the error by {group['shuffle_rise_pct']:,.0f}%."
            )
    workloads = sorted(study["workloads"], key=lambda workload: workload["proximity"])
    if isolated := [workload["workload"] for workload in workloads if workload["isolated"]]:
        yield f"Unlike any other program, so the findings may not hold for them: {listed(isolated)}."
    worst = max(workloads, key=lambda workload: abs(workload["forest_w"] / workload["power_w"] - 1))
    yield (
        f"The forest is furthest off for {shown(worst['workload'], 60)}: it predicts "
        f"{words.figure(worst['forest_w'])} W, against {words.figure(worst['power_w'])} W."
    )


def _stability(counters: Sequence[CounterImportance]) -> str:
    leader = counters[0]
    places = f"first in {leader['first_pct']:.0f}%"
    if len(counters) > 3:
        places += f" and among the first three in {leader['top_three_pct']:.0f}%"
    if leader["first_pct"] >= STEADY_PCT:
        state = "The lead is stable"
    elif len(counters) > 3 and leader["top_three_pct"] >= STEADY_PCT:
        state = "The order of the leaders is not settled"
    else:
        state = "The ranking is unstable"
    return f"{state}: of forests grown on half of the programs, {shown(leader['counter'], 60)} comes {places}."
