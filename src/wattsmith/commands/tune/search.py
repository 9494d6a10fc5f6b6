"""Search a space, measured or recorded, and say what was found."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from wattsmith.core.outcome import Config, Outcome
from wattsmith.core.tuning import APPROACHES, COMPARISONS
from wattsmith.store.calibrations import read_best_mhz
from wattsmith.store.result import Result
from wattsmith.tuning.campaign import Answer, Campaign, Measurer, OneByOne, check_knobs
from wattsmith.tuning.goal import TIME, Goal, Trial, front
from wattsmith.tuning.search.strategies import STRATEGIES
from wattsmith.tuning.space import Space

BUDGET = 100
MAX_REASON = 300  # but for the first of each kind


@dataclass(frozen=True)
class Plan:
    objective: str | None = None
    maximise: bool | None = None
    max_slowdown_pct: float | None = None
    strategy: str = "surrogate"
    budget: int | None = None
    seed: int = 0
    approach: str = "joint"
    compare: str | None = None
    base_mhz: int | None = None
    calibration: str | None = None  # a file, or "none"

    @property
    def approaches(self) -> Sequence[str]:
        return COMPARISONS[self.compare] if self.compare else [self.approach]

    @property
    def most_trials(self) -> int | None:
        """Of each approach."""
        return self.budget or (None if self.strategy == "exhaustive" else BUDGET)

    def calibrated_mhz(self) -> float | None:
        return read_best_mhz(self.calibration) if self.calibration and self.calibration.lower() != "none" else None

    def limited(self, goal: Goal, otherwise_pct: float | None = None) -> Goal:
        limit_pct = otherwise_pct if self.max_slowdown_pct is None else self.max_slowdown_pct
        return replace(goal, max_slowdown=None if limit_pct is None else limit_pct / 100)


@dataclass(frozen=True)
class Found:
    result: Result
    trials: Sequence[Trial]
    goal: Goal


def search(space: Space, measure: Measurer | Callable[[Config], Outcome], goal: Goal, plan: Plan) -> Found:
    """Ctrl-C ends it with what there is."""
    check_knobs(space, plan.approaches)
    measurer = OneByOne(measure) if callable(measure) else measure
    campaign = Campaign(space, measurer, STRATEGIES[plan.strategy], plan.seed, plan.most_trials)
    answers: list[Answer] = []
    try:
        for approach in plan.approaches:
            answers.append(campaign.follow(approach, goal, plan.base_mhz))
    except KeyboardInterrupt:
        pass
    trials, finished = campaign.trials, len(answers) == len(plan.approaches)
    best = answers[0].best if finished and not plan.compare else goal.best(trials)
    fastest = TIME.best(trials)

    def judged(trial: Trial | None) -> Result | None:
        return entry(trial, goal) | _against(trial.outcome, fastest.outcome) if trial and fastest else None

    result = {
        "objective": goal.name,
        "unit": goal.unit,
        "maximize": goal.maximise,
        "max_slowdown_pct": goal.max_slowdown and round(100 * goal.max_slowdown, 9),
        "strategy": plan.strategy,
        "budget": plan.most_trials,
        "seed": plan.seed,
        "approach": None if plan.compare else plan.approach,
        **sizes(space),
        "finished": finished,
        "best": judged(best),
        "fastest": judged(fastest),
        "front": [judged(trial) for trial in front(trials)],
        "comparison": [
            {
                "approach": answer.approach,
                "meaning": APPROACHES[answer.approach],
                "trial_count": answer.trial_count,
                "best": judged(answer.best),
                "ratio": ratio(goal, answer.best, best),
            }
            for answer in answers
            if plan.compare
        ],
        "evaluated": _evaluated(trials, goal),
    }
    return Found(result, trials, goal)


def sizes(space: Space) -> Result:
    return {
        "parameters": [{"name": name, "values": list(values)} for name, values in space.parameters.items()],
        "configuration_count": len(space),
        "combination_count": math.prod(space.sizes.tolist()),
    }


def ratio(goal: Goal, trial: Trial | None, best: Trial | None) -> float | None:
    """How many times worse it is."""
    value, least = (one and goal.value(one.outcome) for one in (trial, best))
    if not (isinstance(value, int | float) and isinstance(least, int | float) and value > 0 and least > 0):
        return None
    return least / value if goal.maximise else value / least


def entry(trial: Trial, goal: Goal) -> Result:
    outcome, samples = trial.outcome, trial.outcome.times_s
    return {
        "config": dict(trial.config),
        "value": goal.value(outcome),
        "failure": outcome.failure and outcome.failure.value,
        "reason": outcome.reason,
        "time_s": outcome.time_s,
        "time_error_s": _error(samples) if len(samples) > 1 else None,
        "energy_j": outcome.energy_j,
        "power_w": outcome.power_w,
        "power_error_w": outcome.power_error_w,
        "achieved": asdict(outcome.achieved),
        "temperature_c": outcome.temperature_c,
        "metrics": dict(outcome.figures),
    }


def _error(samples: Sequence[float]) -> float:
    return float(np.std(samples, ddof=1)) / math.sqrt(len(samples))


def _evaluated(trials: Sequence[Trial], goal: Goal) -> list[Result]:
    entries, kinds = [entry(trial, goal) for trial in trials], set()
    for one in entries:
        if one["reason"] and one["failure"] in kinds:
            one["reason"] = one["reason"][:MAX_REASON]
        kinds.add(one["failure"])
    return entries


def _against(outcome: Outcome, fastest: Outcome) -> Result:
    assert outcome.time_s and fastest.time_s
    saved = outcome.energy_j and fastest.energy_j and 1 - outcome.energy_j / fastest.energy_j
    return {"slowdown_pct": 100 * (outcome.time_s / fastest.time_s - 1), "saved_pct": saved and 100 * saved}
