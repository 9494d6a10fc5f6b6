"""Predict kernels that played no part in training, by the default method and by those that it should beat."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from wattsmith.core.arrays import Array
from wattsmith.models.curves.mixture import with_energy
from wattsmith.models.curves.training import folds
from wattsmith.models.source import svr
from wattsmith.models.source.examples import KernelExamples
from wattsmith.models.source.training import MAX_FOLDS, mean_curve, train

PREDICTORS = ("model", "with_one_run", "svr", "mean")


@dataclass(frozen=True)
class HeldOutKernel:
    """Curves are log time then log energy, on the grid of the training set."""

    at: int
    truth: Array  # NaN where it was not measured
    predicted: dict[str, Array]  # by each of PREDICTORS
    interval: Array  # of the model


def hold_out(kernels: KernelExamples) -> list[HeldOutKernel]:
    """Each program in turn, by models of the others."""
    helds = list(folds(kernels.swept.programs, MAX_FOLDS))
    by_fold = Parallel(n_jobs=-1, prefer="threads")(
        delayed(evaluate)(kernels.take(~held), kernels.take(held)) for held in helds
    )
    cases = [
        replace(case, at=int(at))
        for held, fold in zip(helds, by_fold, strict=True)
        for at, case in zip(np.flatnonzero(held), fold, strict=True)
    ]
    return sorted(cases, key=lambda case: case.at)


def evaluate(training: KernelExamples, unseen: KernelExamples) -> list[HeldOutKernel]:
    """`unseen` is judged at the settings that both have."""
    model, reference, mean, grid = train(training), svr.fit(training), mean_curve(training), training.swept.grid
    places = [unseen.swept.grid.find(setting) for setting in grid.settings]
    cases = []
    for at, (features, measured) in enumerate(zip(unseen.features, unseen.swept.measured, strict=True)):
        truth = np.array(
            [np.nan if place is None else half[place] for half in np.split(measured, 2) for place in places]
        )
        alone, run = model.predict(features), model.predict(features, unseen.powers_w[at])
        curves = (np.append(one.log_time, one.log_energy) for one in (alone, run))
        predicted = (*curves, with_energy(reference.curves(grid, features, model.names)), mean)
        assert alone.interval is not None
        cases.append(
            HeldOutKernel(at, with_energy(truth), dict(zip(PREDICTORS, predicted, strict=True)), alone.interval)
        )
    return cases
