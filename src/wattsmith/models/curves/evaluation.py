"""How well training does on programs that it has never seen. Every choice is made without them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from wattsmith.core.objective import Objective
from wattsmith.core.prediction import Prediction
from wattsmith.models.curves.choice import best, gains, risks
from wattsmith.models.curves.examples import Examples
from wattsmith.models.curves.grid import Array, Indices, Mask
from wattsmith.models.curves.model import Model, evidence, summaries
from wattsmith.models.curves.scenarios import with_energy
from wattsmith.models.curves.training import beliefs_of, folds, measured_at, reveal, train

MAX_FOLDS = 40

Probes = Callable[[Indices], Sequence[int]]
"""Picks the further rows, from the settings at which a workload was measured."""


@dataclass(frozen=True)
class Case:
    """One held-out workload. Curves are log time then log energy, and NaN where they are not scored."""

    at: int
    truth: Array
    prediction: Prediction
    by_method: Array

    @property
    def said(self) -> Array:
        return np.append(self.prediction.log_time, self.prediction.log_energy)


@dataclass(frozen=True)
class Choice:
    """What a setting chosen from a prediction did in truth. Shares of the default row."""

    chosen: int | None
    risk: float  # of breaking the limit, as predicted
    slowdown: float
    gain: float
    best_gain: float
    broke: bool


def quartiles(settings: Indices) -> Sequence[int]:
    """A quarter and three quarters of the way up. At least one setting is left to score."""
    rising = settings[::-1]
    return [int(rising[len(rising) * quarter // 4]) for quarter in (1, 3)][: len(settings) - 1]


def hold_out(
    examples: Examples, method: str | None = None, probings: Sequence[Probes] = (quartiles,)
) -> list[list[Case]]:
    """The cases from the default row alone, and then those with further rows, for each way of picking them."""
    work = (delayed(_fold)(examples, held, method, probings) for held in folds(examples.programs, MAX_FOLDS))
    by_fold = Parallel(n_jobs=-1)(work)
    return [
        sorted((case for cases in task for case in cases), key=lambda case: case.at)
        for task in zip(*by_fold, strict=True)
    ]


def _fold(examples: Examples, held: Mask, method: str | None, probings: Sequence[Probes]) -> list[list[Case]]:
    model = train(examples.take(~held), method)
    rows = [(at, measured_at(examples.measured[at])) for at in np.flatnonzero(held).tolist()]
    return [
        [_case(model, examples, at, ()) for at, _ in rows],
        *([_case(model, examples, at, pick(has)) for at, has in rows if len(has) > 1] for pick in probings),
    ]


def _case(model: Model, examples: Examples, at: int, probes: Sequence[int]) -> Case:
    more, truth = reveal(examples.grid, examples.measured[at], list(probes))
    beliefs = beliefs_of(model.methods, examples, at)
    if more:
        beliefs = [belief.given(evidence(examples.grid, more)) for belief in beliefs]
    return Case(at, truth, model.predict(examples.defaults[at], more), summaries(beliefs)[:, 0])


def covered_pct(cases: Sequence[Case]) -> tuple[float, float]:
    """How often the 90% intervals of time, and of energy, held the truth."""
    truths = np.array([case.truth for case in cases])
    low, high = np.array([case.prediction.interval for case in cases]).transpose(1, 0, 2)
    inside = np.where(np.isnan(truths), np.nan, (low <= truths) & (truths <= high))
    time, energy = (100 * float(np.nanmean(half)) for half in np.hsplit(inside, 2))
    return time, energy


def choice(examples: Examples, case: Case, objective: Objective, max_risk: float) -> Choice:
    """The choice is among the settings at which the workload was measured, so that it can be judged."""
    time, energy = with_energy(examples.measured[case.at]).reshape(2, -1)
    gain, within = gains(time, energy, objective), time <= math.log1p(objective.max_slowdown)
    best_gain = float(gain[within].max(initial=0))
    chosen = best(case.prediction, objective, max_risk, among=~np.isnan(time))
    if chosen is None:
        return Choice(None, 0.0, 0.0, 0.0, best_gain, False)
    risk = float(risks(case.prediction, objective)[chosen])
    return Choice(chosen, risk, math.expm1(time[chosen]), float(gain[chosen]), best_gain, not within[chosen])
