"""The next trial of a sweep. It depends only on the trials so far, so a sweep resumes from its file alone."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wattsmith.core.objective import Objective
from wattsmith.core.setting import AS_FOUND, Setting, SupportedSettings
from wattsmith.core.trial import Trial
from wattsmith.sweeping.belief import Array, Draws, draw

FOR_THE_BEST = 5  # the last settings of a budget, which close in on the best while that still gains anything
WORTH_A_TRIAL = 0.0015  # of the objective
FADES = 0.15  # interest in the front falls by e with each such slowdown past the limit
FAR = 0.2  # a setting further than this from all others is no less known
SLOWEST = 1.4  # times the slowest that the limit allows, while any faster setting is left
GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Plan:
    objective: Objective = Objective()
    settings: int | None = 8  # with the one as found; None takes them all
    repeats: int = 2


def next_setting(
    plan: Plan,
    supported: SupportedSettings,
    allowed: Sequence[Setting],
    trials: Sequence[Trial],
    running: Sequence[Setting] = (),
) -> Setting | None:
    """Every setting once, and then in rounds that go back and forth, so that a steady drift favours none.

    Those that are `running` on other cards count as tried, with whatever figures the others' leave possible.
    """
    counts = Counter(trial.setting for trial in trials)
    if AS_FOUND not in counts:
        return None if AS_FOUND in running else AS_FOUND
    counts.update(running)
    if fresh := _fresh(plan, allowed, counts):
        return fresh[0] if plan.settings is None else _most_telling(plan, supported, fresh, trials, list(counts))
    kept = _kept(plan, allowed, counts)
    rounds = min(counts[setting] for setting in kept)
    due = [setting for setting in kept if counts[setting] == rounds]
    return None if rounds >= plan.repeats else due[-(rounds % 2)]


def trials_left(plan: Plan, allowed: Sequence[Setting], trials: Sequence[Trial]) -> int:
    counts = Counter({AS_FOUND: 0})
    counts.update(trial.setting for trial in trials)
    fresh = len(_fresh(plan, allowed, counts))
    new = fresh if plan.settings is None else min(fresh, plan.settings - len(counts))
    return max(new, 0) * plan.repeats + sum(
        max(plan.repeats - counts[kept], 0) for kept in _kept(plan, allowed, counts)
    )


def _fresh(plan: Plan, allowed: Sequence[Setting], counts: Counter[Setting]) -> list[Setting]:
    """In an order that scatters them, so that a grid cut short still covers its range."""
    if plan.settings is not None and len(counts) >= plan.settings:
        return []
    scattered = sorted(range(len(allowed)), key=lambda at: (at + 0.5) * GOLDEN % 1)
    return [allowed[at] for at in scattered if allowed[at] not in counts]


def _kept(plan: Plan, allowed: Sequence[Setting], counts: Counter[Setting]) -> list[Setting]:
    repeatable = set(allowed)
    return [AS_FOUND, *(setting for setting in counts if setting in repeatable)][: plan.settings]


def _most_telling(
    plan: Plan,
    supported: SupportedSettings,
    fresh: Sequence[Setting],
    trials: Sequence[Trial],
    tried: Sequence[Setting],
) -> Setting:
    known = list(dict.fromkeys([AS_FOUND, *tried]))
    found = next(trial for trial in trials if trial.setting == AS_FOUND)
    draws = draw([*known, *fresh], trials, found, supported)
    objective = plan.objective
    # A GPU's lowest clocks slow a job tenfold. Little is known of them, but they are worth nobody's wait.
    log_time = np.quantile(draws.log_time[:, len(known) :], 0.75, axis=0)
    bearable = log_time <= max(math.log(SLOWEST * (1 + objective.max_slowdown)), log_time.min())
    if (plan.settings or 0) - len(known) <= FOR_THE_BEST:
        gain = _gain(draws, len(known), objective, objective.host_w / found.power_w) * bearable
        if gain.max() > WORTH_A_TRIAL:
            return fresh[int(gain.argmax())]
    return fresh[int(np.where(bearable, _ignorance(draws, len(known), objective), -1).argmax())]


def _gain(draws: Draws, known: int, objective: Objective, host_share: float) -> Array:
    """By how much each fresh setting is expected to better the best known one within the limit."""
    power = np.log((np.exp(draws.log_power) + host_share) / (1 + host_share))
    cost = power + objective.metric.time_exponent * draws.log_time
    worth = np.where(draws.log_time <= math.log1p(objective.max_slowdown), -cost, 0)
    gain: Array = np.maximum(worth[:, known:] - worth[:, :known].max(axis=1, keepdims=True), 0).mean(axis=0)
    return gain


def _ignorance(draws: Draws, known: int, objective: Objective) -> Array:
    """How far each fresh setting is expected to lie from every known one, in time and energy, if it is on the front."""
    time, energy = draws.log_time, draws.log_time + draws.log_power
    order = time.argsort(axis=1)
    behind = np.empty_like(energy)
    ranked = np.take_along_axis(energy, order, axis=1)
    np.put_along_axis(behind, order, ranked - np.minimum.accumulate(ranked, axis=1), axis=1)
    apart = np.full_like(time, FAR)
    for at in range(known):
        apart = np.minimum(apart, np.hypot(time - time[:, at, None], energy - energy[:, at, None]))
    interest = np.exp(-behind / 0.02 - np.maximum(time - math.log1p(objective.max_slowdown), 0) / FADES)
    ignorance: Array = (apart * interest).mean(axis=0)[known:]
    return ignorance
