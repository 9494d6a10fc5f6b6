"""Score the policy in virtual time on every recorded curve, each under a job whose behaviour is drawn at random."""

import argparse
import json
import math
import os
import random
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from statistics import fmean, median

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import recorded
from fit_prior import limit_w

from wattsmith.control.governor_policy import GovernorPolicy
from wattsmith.control.options import ControlOptions
from wattsmith.control.simulation import controller_of, run_to_end
from wattsmith.core.notes import Notes
from wattsmith.core.objective import Objective
from wattsmith.core.setting import AS_FOUND
from wattsmith.governor.params import DEFAULTS, vary
from wattsmith.sim.gpu import SimGpu
from wattsmith.sim.workload import SimWorkload

TOLERANCE = 0.0025  # as on the replay rig


@dataclass
class Run:
    recording: recorded.Recording
    saved: float
    slowdown: float
    best: float
    covered: bool
    width: float


def draw(recording, rng, options):
    """Wider ranges than the replay rig's, so that the policy cannot lean on those."""
    step_s = math.exp(rng.uniform(math.log(0.02), math.log(2)))
    memory = recording.memory_sensitivity()
    workload = SimWorkload(
        curves=(recording,),
        seconds=options.seconds,
        step_s=step_s,
        scatter=rng.uniform(0.1, 0.35) if rng.random() < 0.15 else rng.uniform(0.005, 0.03),
        warm_up=rng.uniform(0, 0.12),
        warm_up_s=rng.uniform(4, 25),
        wander=rng.uniform(0.001, 0.005),
        host_share=0,  # a recorded time already holds the job's waits
        power_swing=rng.uniform(0, 0.3),
        pause_every_s=rng.uniform(30, 150),
        pause_s=rng.uniform(0.5, 4),
        mem_utilisation=rng.uniform(0.02, 0.9) if memory is None else min(1, (0.1 + memory) * rng.uniform(0.5, 1.5)),
        mem_follows=rng.uniform(0.6, 1.7),
        burst=0 if options.no_signal else math.ceil(1.5 / step_s) if rng.random() < 0.2 else 1,
    )
    card = replace(recording.card(), switch_s=math.exp(rng.uniform(math.log(0.02), math.log(0.4))))
    if recording.by_clock:  # the governor sees the limit, and turns the clock
        card = replace(card, supported=replace(card.supported, power_limit_w=(limit_w(recording), card.idle_w)))
    return card, workload


def best_fixed(recording, card, workload, budget):
    """The saving of the best single setting within the budget, chosen with hindsight."""
    paused = workload.pause_s / workload.pause_every_s

    def energy(response):
        return response.time * response.power_w + paused * card.idle_w

    responses = [recording(setting) for setting in recording.settings()]
    allowed = [response for response in responses if response.time - 1 <= budget * (1 + paused)]
    return 1 - min(map(energy, allowed)) / energy(recording(AS_FOUND))


def build(task, options, **job):
    """The same task always gives the same job, so that runs of it can be paired. `job` overrides what is drawn."""
    recording, seed = task
    rng = random.Random(f"{recording.source}/{recording.workload}/{seed}")
    recording = replace(recording, core_share=rng.uniform(0.3, 1))
    card, workload = draw(recording, rng, options)
    gpu = SimGpu(card, replace(workload, **job), rng.getrandbits(32))
    return gpu, best_fixed(recording, card, workload, options.budget / 100)


def run(task, options, prior="bundled", changes=(), **job):
    gpu, best = build(task, options, **job)
    params, note = DEFAULTS, Notes()
    for path, value in changes:
        params = vary(params, path, json.loads(value))
    control = ControlOptions(Objective(max_slowdown=options.budget / 100), prior=prior)
    policy = GovernorPolicy(control, note, params=params)
    run_to_end(gpu, controller_of(gpu, policy, note))
    saved = policy.governor.account().outcome(gpu.energy_j, gpu.now_s, params=params.budget).saved
    covered = saved.low - 1e-9 <= gpu.true_saving() <= saved.high + 1e-9
    return Run(task[0], gpu.true_saving(), gpu.true_slowdown, best, covered, saved.high - saved.low)


def row(name, runs, budget):
    kept = [run for run in runs if run.slowdown <= budget + TOLERANCE]
    score = sum(run.saved for run in kept) / (sum(run.best for run in runs) or math.nan)
    return (
        f"{name:24} {len(runs):5} {score:6.2f} {fmean(run.saved for run in runs):7.1%} "
        f"{fmean(run.best for run in runs):6.1%} "
        f"{sum(run.slowdown > budget for run in runs):5} {len(runs) - len(kept):6} "
        f"{max(run.slowdown for run in runs):6.1%} {fmean(run.covered for run in runs):8.0%} "
        f"{100 * median(run.width for run in runs):6.1f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds jobs/ and sweeps/")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--budget", type=float, default=5)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--no-signal", action="store_true")
    parser.add_argument("--no-prior", action="store_true")
    parser.add_argument("--vary", nargs=2, action="append", default=[], metavar=("PARAMETER", "JSON"))
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    groups = {
        "all jobs": sorted((options.data / "jobs").glob("*.csv")),
        "all sweeps": [options.data / "sweeps" / f"{name}.csv" for name in recorded.APPLICATION_SWEEPS],
    }
    budget = options.budget / 100
    govern = partial(run, options=options, prior=None if options.no_prior else "bundled", changes=options.vary)
    print("Simulated. `over` counts runs past the budget, and `>0.25` those past it by over a quarter of a point.")
    print(f"{'curves':24}  runs  score   saved   best  over  >0.25  worst  covered  width")
    with Pool(options.processes) as pool:
        for group, paths in groups.items():
            tasks = [(recording, seed) for path in paths for recording in recorded.read(path) for seed in options.seeds]
            runs, by_source = pool.map(govern, tasks, 1), defaultdict(list)
            for one in runs:
                by_source[one.recording.source].append(one)
            for name, some in (*by_source.items(), (group, runs)):
                print(row(name, some, budget))
            for one in runs:
                if one.slowdown > budget + TOLERANCE:
                    print(f"  over: {one.recording.source} {one.recording.workload} {one.slowdown:.2%}")


if __name__ == "__main__":
    main()
