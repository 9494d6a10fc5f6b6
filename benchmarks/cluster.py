"""Time whole commands on a local Dask cluster of one worker and of four, each with a stand-in GPU to wait on."""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import standins

# isort: split
import numpy as np

from tests.commands.test_tune_gpu import SOURCE, SPEC
from tests.standin import cluster
from tests.support.machine import WATTSMITH

STAGGER_S = 5


def commands(options):
    job = [sys.executable, cluster.__file__.replace("cluster.py", "card_job.py"), str(options.seconds), "0.01"]
    return {
        "tune": ["tune", "spec.toml", "--budget", str(options.trials)],
        "sweep": ["sweep", "-o", "sweep.csv", "--settings", str(options.trials // 2), "--", *job],
    }


def timed(make, options, case):
    at, (name, workers) = case
    time.sleep(STAGGER_S * at)
    with make() as machine:
        machine.fit(workers, ridge_mhz=900)
        (machine.folder / "work.cu").write_text(SOURCE)
        (machine.folder / "spec.toml").write_text(SPEC.replace("[4]", '"range(4, 44)"'))
        np.save(machine.folder / "answer.npy", [8, 64, 77])
        with closing(cluster.Cluster(machine.folder, machine.env)) as dask:
            for card in range(workers):
                dask.add(CUDA_VISIBLE_DEVICES=str(card))
            command, *rest = commands(options)[name]
            began = time.monotonic()
            done = machine.run(*WATTSMITH, command, "--scheduler", dask.address, *rest, timeout=None)
            seconds = time.monotonic() - began
        assert done.returncode == 0 and machine.as_found, done.stderr
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", nargs="+", choices=("tune", "sweep"), default=["tune", "sweep"])
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each of a sweep's runs")
    options = parser.parse_args()
    cases = [(name, workers) for workers in (1, 4) for name in options.commands]
    with standins.machines() as make, ThreadPoolExecutor(len(cases)) as pool:
        seconds = dict(zip(cases, pool.map(partial(timed, make, options), enumerate(cases)), strict=True))
    for name in options.commands:
        one, four = seconds[name, 1], seconds[name, 4]
        print(f"{name:6}{options.trials} trials: one worker {one:.0f} s, four {four:.0f} s, {one / four:.2f} times")


if __name__ == "__main__":
    main()
