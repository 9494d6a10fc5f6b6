"""Score `model train` on the recorded sweeps with counters, holding out one program at a time."""

import argparse
import random
from functools import partial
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
    blended = np.array([case.said for case in cases])
    alone = np.array([case.by_method for case in cases]).transpose(1, 0, 2)
    return [*(errors_pct(said, truths) for said in (blended, *alone)), covered_pct(cases)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds jobs/ and sweeps/")
    parser.add_argument("--others", action="store_true", help="use the sets without counters instead")
    options = parser.parse_args()
    scores, choices, flagged = {}, [], []
    for name, default in (OTHER_SETS if options.others else COUNTER_SETS).items():
        examples, _ = gather(read_sweep(str(options.data / f"{name}.csv")), default)
        tasks = hold_out(examples, probings=(quartiles, partial(at_random, random.Random(name))))
        scores[Path(name).name] = [errors(cases) for cases in tasks]
        choices += [choice(examples, case, Objective()) for case in tasks[0]]
        flagged += [(bool(case.prediction.unlike), errors([case])[0][0]) for case in tasks[0]]
    scores["mean"] = np.mean(list(scores.values()), axis=0)

    print("Recorded sweeps. Mean absolute percentage error of time / energy, and what the 90% intervals covered.")
    for at, task in enumerate(TASKS):
        print(f"\n{task:38}" + "".join(f"{column:>13}" for column in ("model", *METHODS, "covered")))
        for name, tasks in scores.items():
            print(f"{name:38}" + "".join(f"{f'{time:.2f}/{energy:.2f}':>13}" for time, energy in tasks[at]))
    broke = [one for one in choices if one.broke]
    kept = sum(one.gain for one in choices if not one.broke) / sum(one.best_gain for one in choices)
    worst = max(one.slowdown for one in choices)
    print(f"\nWithin 5%: {len(broke)} of {len(choices)} break the limit, the worst at {worst:.1%}.")
    print(f"Counting those as saving nothing, the choices keep {kept:.1%} of the best saving.")
    for label, wanted in (("Flagged as unlike", True), ("Not flagged", False)):
        if some := [error for unlike, error in flagged if unlike == wanted]:
            print(f"{label}: {len(some)}, whose time is off by {np.mean(some):.1f}%.")


if __name__ == "__main__":
    main()
