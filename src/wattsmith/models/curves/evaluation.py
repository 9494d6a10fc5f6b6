"""How well training does on programs that it has never seen. Every choice is made without them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from wattsmith.core.arrays import Array, Indices, Mask
from wattsmith.core.objective import Objective
from wattsmith.core.prediction import Prediction
from wattsmith.models.curves import training
from wattsmith.models.curves.choice import best, gains, risks
from wattsmith.models.curves.examples import Examples
from wattsmith.models.curves.mixture import with_energy
from wattsmith.models.curves.model import CurveModel, evidence, summaries
from wattsmith.models.curves.training import folds, measured_at, mixtures_of, reveal, train

MAX_FOLDS = 40

Probes = Callable[[Indices], Sequence[int]]
"""Picks the further rows, from the settings at which a workload was measured."""


@dataclass(frozen=True)
class HeldOutWorkload:
    """One held-out workload. Curves are log time then log energy, and NaN where they are not scored."""

    at: int
    truth: Array
    prediction: Prediction
    by_method: Array

    @property
    def predicted(self) -> Array:
        return np.append(self.prediction.log_time, self.prediction.log_energy)


@dataclass(frozen=True)
class ChoiceOutcome:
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
) -> list[list[HeldOutWorkload]]:
    """The cases from the default row alone, and then those with further rows, for each way of picking them."""
    work = (delayed(_fold)(examples, held, method, probings) for held in folds(examples.programs, MAX_FOLDS))
    by_fold = Parallel(n_jobs=-1)(work)
    return [
        sorted((case for cases in task for case in cases), key=lambda case: case.at)
        for task in zip(*by_fold, strict=True)
    ]


def _fold(
    examples: Examples, held: Mask, method: str | None, probings: Sequence[Probes]
) -> list[list[HeldOutWorkload]]:
    model = train(examples.take(~held), method)
    rows = [(at, measured_at(examples.measured[at])) for at in np.flatnonzero(held).tolist()]
    return [
        [_case(model, examples, at, ()) for at, _ in rows],
        *([_case(model, examples, at, pick(has)) for at, has in rows if len(has) > 1] for pick in probings),
    ]


def _case(model: CurveModel, examples: Examples, at: int, probes: Sequence[int]) -> HeldOutWorkload:
    more, truth = reveal(examples.grid, examples.measured[at], list(probes))
    mixtures = mixtures_of(model.methods, examples, at)
    if more:
        mixtures = [mixture.given(evidence(examples.grid, more)) for mixture in mixtures]
    return HeldOutWorkload(at, truth, model.predict(examples.defaults[at], more), summaries(mixtures)[:, 0])


def covered_pct(cases: Sequence[HeldOutWorkload]) -> tuple[float, float]:
    """How often the 90% intervals of time, and of energy, held the truth."""
    intervals = np.array([case.prediction.interval for case in cases])
    return training.covered_pct(intervals, np.array([case.truth for case in cases]))


def choice(examples: Examples, case: HeldOutWorkload, objective: Objective, max_risk: float) -> ChoiceOutcome:
    """The choice is among the settings at which the workload was measured, so that it can be judged."""
    time, energy = with_energy(examples.measured[case.at]).reshape(2, -1)
    gain, within = gains(time, energy, objective), time <= math.log1p(objective.max_slowdown)
    best_gain = float(gain[within].max(initial=0))
    chosen = best(case.prediction, objective, max_risk, among=~np.isnan(time))
    if chosen is None:
        return ChoiceOutcome(None, 0.0, 0.0, 0.0, best_gain, False)
    risk = float(risks(case.prediction, objective)[chosen])
    return ChoiceOutcome(chosen, risk, math.expm1(time[chosen]), float(gain[chosen]), best_gain, not within[chosen])
