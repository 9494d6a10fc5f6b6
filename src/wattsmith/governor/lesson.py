"""What one phase has taught, in a form that outlives it, and how that becomes another phase's prior."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wattsmith.core.lesson import Knot, Lesson
from wattsmith.governor import grid
from wattsmith.governor.grid import KNOTS, Array
from wattsmith.governor.learner import Learner
from wattsmith.governor.phase import Phase
from wattsmith.governor.priors import POWER, Prior
from wattsmith.progress.reading import Sign

MIN_STAY_S = 0.4  # at a knot, for it to be worth keeping
MIN_TIMED_S = 4.0
HINTED_DOUBT = 0.4
# How far the same work may differ from one time to the next: a little anywhere, and a share of the curve's height.
FLOOR, SHARE = 0.0007, 0.025
NOISIEST = 12.0  # times the usual guess. A stale figure above that would drown the evidence against the lesson.
# That a phase which looks the same has the same curves, by its steps' scatter: noisy ones are slow to show otherwise.
TRUST = (0.05, 0.2), (0.995, 0.96)
MIN_WEIGHT, NOISIER = 0.05, 3.5
TOLERANCES = {POWER: 0.03, Sign.PACE: 0.04, Sign.TRAFFIC: 0.1}  # of how a phase looks as found
UNLIKE = 3.0  # standard deviations


def looks(phase: Phase) -> dict[str, tuple[float, float]]:
    """The logarithm of each sign at the settings as found, and its variance."""
    found = grid.as_found(len(phase.ladder.mem_depths))
    learners = {POWER: phase.power, Sign.PACE: phase.time, Sign.TRAFFIC: phase.time}
    return {sign: learner.expected(sign, found) for sign, learner in learners.items() if learner.knows(sign)}


def distance(lesson: Lesson, phase: Phase) -> float:
    """How unlike they look, in the sign that differs most. Below 1 they may be the same work."""
    if lesson.by_limit != phase.ladder.by_limit or not phase.power.informed:
        return math.inf
    return max(
        abs(value - lesson.looks.get(sign, value)) / math.sqrt(variance + TOLERANCES[sign] ** 2) / UNLIKE
        for sign, (value, variance) in looks(phase).items()
    )


def draw(phase: Phase) -> Lesson | None:
    earlier = phase.lesson  # its knots are still worth keeping
    if phase.lead is None or not phase.power.informed or (earlier is None and phase.timed_knot_s.sum() < MIN_TIMED_S):
        return None
    depths, lead = phase.ladder.mem_depths, phase.lead.sign
    # A hint leaves the curve's scale unknown. Recalled again and again, it must not come to pass for a measurement.
    unscaled = HINTED_DOUBT * phase.hinted
    time = _knots(phase.time, depths, phase.timed_knot_s, earlier.time if earlier else (), unscaled)
    power = _knots(phase.power, depths, phase.metered_knot_s, earlier.power if earlier else (), 0.0)
    if not time or not power:
        return None
    found = {str(sign): value for sign, (value, _) in looks(phase).items()}
    noises = {str(lead): math.sqrt(phase.time.noise(lead)), POWER: math.sqrt(phase.power.noise(POWER))}
    return Lesson(phase.ladder.by_limit, found, noises, time, power, phase.ladder.responses())


def _knots(
    learner: Learner, mem_depths: Sequence[float], stays_s: Array, earlier: Sequence[Knot], unscaled: float
) -> tuple[Knot, ...]:
    known = stays_s + MIN_STAY_S * _rows(earlier, mem_depths)[0].sum(axis=0) >= 0.99 * MIN_STAY_S
    known[0] = False
    means, sds = learner.belief.along(np.eye(len(stays_s))[known])
    places = [(float(depth), mem_depth) for mem_depth in mem_depths for depth in KNOTS]
    kept = (place for place, keep in zip(places, known, strict=True) if keep)
    sds = np.maximum(sds, unscaled * np.abs(means))
    return tuple(Knot(*at, float(mean), float(sd)) for at, mean, sd in zip(kept, means, sds, strict=True))


def _rows(knots: Sequence[Knot], mem_depths: Sequence[float]) -> tuple[Array, list[Knot]]:
    """A row for each knot whose memory clock is on offer, and those knots."""
    apart = np.abs(np.subtract.outer([knot.mem_depth for knot in knots], mem_depths)).reshape(-1, len(mem_depths))
    offered = apart.min(axis=1) < 0.02
    knots = [knot for knot, keep in zip(knots, offered, strict=True) if keep]
    return grid.rows(np.array([knot.depth for knot in knots]), apart.argmin(axis=1)[offered], len(mem_depths)), knots


def informed_prior(prior: Prior, knots: Sequence[Knot], lesson: Lesson, mem_depths: Sequence[float]) -> Prior:
    """The first half of its shapes bear the lesson out. The rest know nothing of it, in case it is stale."""
    rows, knots = _rows(knots, mem_depths)
    values, sds = np.array([(knot.value, knot.sd) for knot in knots]).reshape(-1, 2).T
    # Errors at different knots are mostly one error: that of the level as found.
    doubt = np.diag(FLOOR**2 + 0.3 * sds**2) + np.outer(sds, sds) + SHARE**2 * np.outer(values, values)
    inverse = np.linalg.inv(rows @ prior.spread @ rows.T + doubt)
    gain = inverse @ rows @ prior.spread
    errors = values - prior.shapes @ rows.T
    misfit = ((errors @ inverse) * errors).sum(axis=1)
    fit = np.cumsum(np.exp((misfit.min() - misfit) / 2))
    half = max(len(prior.shapes) // 2, 100)
    faithful = np.searchsorted(fit, (np.arange(half) + 0.5) / half * fit[-1])
    others = np.arange(half) % len(prior.shapes)

    # All shapes share the narrow covariance that is left, so the others carry the rest of theirs as scatter.
    explained = prior.spread @ rows.T @ gain
    scatter = np.random.default_rng(0).multivariate_normal(
        np.zeros(len(explained)), (explained + explained.T) / 2, half, check_valid="ignore", method="eigh"
    )
    shapes = np.vstack([(prior.shapes + errors @ gain)[faithful], prior.shapes[others] + scatter])
    sensors = {
        sign: replace(
            sensor,
            bias=None if sensor.bias is None else sensor.bias[np.append(faithful, others)],
            noise=min(lesson.noises.get(sign, sensor.noise), NOISIEST * sensor.noise),
        )
        for sign, sensor in prior.sensors.items()
    }
    trust = float(np.interp(lesson.noises.get(Sign.PACE, 0), *TRUST))
    odds = np.repeat([trust, 1 - trust], half)
    return replace(prior, shapes=shapes, sensors=sensors, at_start=prior.spread - explained, odds=odds, hopes=None)


def refuted(lesson: Lesson, phase: Phase) -> bool:
    """Whether the laps of a phase that rests on it have contradicted it."""
    for learner in (phase.time, phase.power):
        weights = learner.belief.weights
        if weights[: len(weights) // 2].sum() < MIN_WEIGHT:
            return True
    # Under so narrow a prior, a wrong curve would sooner be taken for noise.
    lead = phase.lead
    if lead is None:
        return False
    usual = lesson.noises.get(lead.sign, phase.time_prior.sensors[lead.sign].noise)
    return phase.time.variance(lead) > NOISIER**2 * (usual**2 / lead.amount + lead.doubt)
