"""Score `model train` on the recorded sweeps with counters, holding out one program at a time."""

import argparse
import random
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from wattsmith.core.methods import METHODS
from wattsmith.core.objective import Objective
from wattsmith.core.setting import Setting
from wattsmith.models.curves.evaluation import choice, covered_pct, hold_out, quartiles
from wattsmith.models.curves.examples import gather
from wattsmith.models.curves.training import errors_pct
from wattsmith.store.sweep import read_sweep

COUNTER_SETS = {
    "sweeps/gtx980-kernels-high": Setting(1100, 3600),
    "sweeps/gtx980-kernels-low": Setting(1000, 1000),
    "sweeps/p100-kernels": Setting(1328),
    "sweeps/v100-kernels-nvprof": Setting(1380),
    "sweeps/v100-kernels-dcgm-ptx": Setting(1380),
    "sweeps/a100-apps-dcgm": Setting(1410),
}
# The methods were not designed on these. They have no counters, so the default row gives only its power.
OTHER_SETS = {
    "sweeps/gtxtitanx-apps-ptx": Setting(975, 3505),
    "sweeps/rtx2070super-kernels": Setting(1880, 6300),
    "jobs/v100-clock": None,
    "jobs/a40-limit": None,
    "jobs/v100-limit": None,
}
TASKS = ("from the default row", "with two more rows, at the quartiles", "with two more rows, at random")


def at_random(rng, settings):
    return rng.sample(settings.tolist(), min(2, len(settings) - 1))


def errors(cases):
    """Of the model, of each method alone, and then the intervals' coverage."""
    truths = np.array([case.truth for case in cases])
    blended = np.array([case.predicted for case in cases])
    alone = np.array([case.by_method for case in cases]).transpose(1, 0, 2)
    return [*(errors_pct(predicted, truths) for predicted in (blended, *alone)), covered_pct(cases)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds jobs/ and sweeps/")
    parser.add_argument("--others", action="store_true", help="use the sets without counters instead")
    options = parser.parse_args()
    scores, flagged = {}, []
    choices = {key: [] for key in product((0, 1), (2, 5, 10), (10, 25))}
    for name, default in (OTHER_SETS if options.others else COUNTER_SETS).items():
        examples, _ = gather(read_sweep(str(options.data / f"{name}.csv")), default)
        tasks = hold_out(examples, probings=(quartiles, partial(at_random, random.Random(name))))
        scores[Path(name).name] = [errors(cases) for cases in tasks]
        for (task, budget, risk), made in choices.items():
            made += [choice(examples, case, Objective(max_slowdown=budget / 100), risk / 100) for case in tasks[task]]
        flagged += [(bool(case.prediction.unlike), errors([case])[0][0]) for case in tasks[0]]
    scores["mean"] = np.mean(list(scores.values()), axis=0)

    print("Recorded sweeps. Mean absolute percentage error of time / energy, and what the 90% intervals covered.")
    for at, task in enumerate(TASKS):
        print(f"\n{task:38}" + "".join(f"{column:>13}" for column in ("model", *METHODS, "covered")))
        for name, tasks in scores.items():
            print(f"{name:38}" + "".join(f"{f'{time:.2f}/{energy:.2f}':>13}" for time, energy in tasks[at]))
    print("\nChoices. One that breaks the limit counts as saving nothing. `expected` sums the predicted risks.")
    print("rows  limit  max risk  workloads  broke  expected   worst   kept")
    for (task, budget, risk), made in choices.items():
        kept = sum(one.gain for one in made if not one.broke) / sum(one.best_gain for one in made)
        print(
            f"{1 + 2 * task:4} {budget:5}% {risk:8}% {len(made):10} {sum(one.broke for one in made):6} "
            f"{sum(one.risk for one in made):9.1f} {max(one.slowdown for one in made):7.1%} {kept:6.1%}"
        )
    for label, wanted in (("Flagged as unlike", True), ("Not flagged", False)):
        if some := [error for unlike, error in flagged if unlike == wanted]:
            print(f"{label}: {len(some)}, whose time is off by {np.mean(some):.1f}%.")


if __name__ == "__main__":
    main()
