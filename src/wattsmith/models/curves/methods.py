"""The ways of predicting a workload's curves. Evaluation decides how much each counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wattsmith.core.arrays import Array, Indices
from wattsmith.models.curves import power_law
from wattsmith.models.curves.grid import CurveGrid
from wattsmith.models.curves.inputs import Inputs
from wattsmith.models.curves.mixture import Mixture, shrunk
from wattsmith.models.curves.roofline import Loads, RooflineModel, around, loads
from wattsmith.models.curves.trees import Trees

DRAWS = 256
NEAR, ANYWHERE = 0.25, 0.03  # how close a neighbour's shape is, and the weight of one that is not
LIKE_CURVE = 0.5  # of the spread between curves


@dataclass(frozen=True)
class Methods:
    """All of them, fitted to the same workloads."""

    inputs: Inputs
    programs: Indices
    curves: Array  # by workload: log time at each setting, then log power
    roofline: RooflineModel
    shape_scales: Array  # how far true shapes lie from those that the counters give, in balance and in host share
    ideal: Array  # the roofline's closest log time to each
    power_law: Array
    forest: Trees
    boosted: Sequence[Trees]  # of time, and of energy

    @property
    def grid(self) -> CurveGrid:
        return self.roofline.grid

    def mixtures(self, rows: Array) -> list[Mixture]:
        """In the order of `core.methods`. `rows` are one workload's inputs, or several guesses at them."""
        each = [loads(self.inputs, row[None]) for row in rows]
        like = self._likeness(self.roofline.log_time(self.roofline.shape(each[0]), each[0]))[0]
        scatter = like @ np.abs(self._time_errors) / like.sum()
        several = (self._by_roofline(each), self._by_neighbours(each), self._by_forest(rows))
        mean = _even(self.curves.mean(axis=0)[None], self._total_covariance)
        return [*(replace(mixture, time_scatter=scatter) for mixture in several), self._by_boosting(rows), mean]

    def _by_roofline(self, each: Sequence[Loads]) -> Mixture:
        """Shapes about the one that the counters give, each bent as like curves were in training."""
        curves = []
        for of in each:
            ideal = self.roofline.log_time(around(self.roofline.shape(of), self.shape_scales, DRAWS // len(each)), of)
            curves.append(self._with_power(of, ideal + self.bend(ideal)))
        return _even(np.vstack(curves), self._roofline_covariance)

    def _by_neighbours(self, each: Sequence[Loads]) -> Mixture:
        """The measured times of the workloads whose counters give a like shape."""
        curves, weights = [], []
        for of in each:
            apart = ((self._positions - self.roofline.shape(of).position()) ** 2).sum(axis=1)
            near = np.exp(-apart / (2 * NEAR**2)) + ANYWHERE
            curves.append(self._with_power(of, self._log_time, self._power_errors))
            weights.append(near / near.sum() / len(each))
        stacked = np.vstack(curves)
        covariance = shrunk(self.grid, stacked - stacked.mean(axis=0), 0.008, 0.002)
        return Mixture(stacked, np.concatenate(weights), covariance, adds=0.01)

    def _by_forest(self, rows: Array) -> Mixture:
        """A quantile forest: the measured curves of the workloads that share its leaves."""
        together = self.forest.leaves(physics(self.roofline, self.inputs, rows))[:, None] == self._leaves
        weights = (together / np.maximum(together.sum(axis=1, keepdims=True), 1)).mean(axis=(0, 2))
        weights += ANYWHERE / len(weights)
        return Mixture(self.curves, weights / weights.sum(), 0.3 * self._total_covariance, adds=0.03)

    def _by_boosting(self, rows: Array) -> Mixture:
        """Gradient boosting, as in GPOEO."""
        cells = by_setting(self.roofline, self.inputs, rows)
        time, energy = (trees.total(cells).reshape(len(rows), -1) * self.grid.distances for trees in self.boosted)
        return _even(np.hstack([time, energy - time]), 0.3 * self._total_covariance)

    def _with_power(self, of: Loads, log_time: Array, errors: Array | float = 0.0) -> Array:
        return np.hstack([log_time, power_law.log_power(self.power_law, self.grid, of, log_time) + errors])

    def _likeness(self, ideal: Array) -> Array:
        known = self.ideal
        apart = (ideal**2).sum(axis=1)[:, None] + (known**2).sum(axis=1) - 2 * ideal @ known.T
        return np.asarray(np.exp(-apart / (2 * LIKE_CURVE**2 * (known.var(axis=0).sum() + 1e-9))) + 0.01)

    def bend(self, ideal: Array) -> Array:
        """How measured times depart from the roofline, near each of these curves."""
        return self._bend(self._likeness(ideal))

    def _bend(self, likeness: Array) -> Array:
        return np.asarray(likeness @ (self._log_time - self.ideal) / (likeness.sum(axis=1, keepdims=True) + 0.3))

    @property
    def _log_time(self) -> Array:
        return self.curves[:, : len(self.grid)]

    @cached_property
    def _loads(self) -> Loads:
        return loads(self.inputs, self.inputs.values)

    @cached_property
    def _positions(self) -> Array:
        return self.roofline.shape(self._loads).position()

    @cached_property
    def _leaves(self) -> Indices:
        return self.forest.leaves(physics(self.roofline, self.inputs, self.inputs.values))

    @cached_property
    def _power_errors(self) -> Array:
        return (self.curves - self._with_power(self._loads, self._log_time))[:, len(self.grid) :]

    @cached_property
    def _roofline_covariance(self) -> Array:
        return shrunk(self.grid, np.hstack([self._time_errors, self._power_errors]), 0.6, 0.1)

    @cached_property
    def _time_errors(self) -> Array:
        others = np.where(self.programs[:, None] != self.programs, self._likeness(self.ideal), 0)
        return self._log_time - self.ideal - self._bend(others)

    @cached_property
    def _total_covariance(self) -> Array:
        return shrunk(self.grid, self.curves - self.curves.mean(axis=0), 0.045, 0.005)


def physics(roofline: RooflineModel, inputs: Inputs, rows: Array) -> Array:
    """The few counters that tell most, and the shape that they give."""
    return np.hstack([(rows / inputs.tops)[:, inputs.informative], roofline.shape(loads(inputs, rows)).position()])


def by_setting(roofline: RooflineModel, inputs: Inputs, rows: Array) -> Array:
    """A row for each workload at each setting: every counter, the shape, and the setting's depths."""
    known = np.hstack([rows / inputs.tops, roofline.shape(loads(inputs, rows)).position()])
    depths, distances = roofline.grid.depths, roofline.grid.distances[:, None]
    where = np.hstack([depths, depths / distances])
    return np.hstack([np.repeat(known, len(where), axis=0), np.tile(where, (len(rows), 1))])


def _even(curves: Array, covariance: Array) -> Mixture:
    return Mixture(curves, np.full(len(curves), 1 / len(curves)), covariance)
