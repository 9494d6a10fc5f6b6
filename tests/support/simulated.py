"""Govern a simulated job, whose truth is known."""

from wattsmith.control.governor_policy import GovernorPolicy
from wattsmith.control.options import ControlOptions
from wattsmith.control.simulation import controller_of, run_to_end, simulate
from wattsmith.core.notes import Notes
from wattsmith.core.objective import Objective
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.sim.gpu import SimGpu
from wattsmith.sim.workload import TRAINING_CARD, SimWorkload, training_curve

MIXED, COMPUTE, FREE = training_curve(0.6), training_curve(1), training_curve(0.05)
UNSEEN = {"burst": 0, "host_share": 0, "power_swing": 0, "mem_utilisation": 0.02}  # a job with no signal of its speed


class Watched(SimGpu):
    """Also records the slowdown that the job would have had, had it ended at each moment."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.trail = []

    def advance(self, seconds):
        super().advance(seconds)
        self.trail.append((self.now_s, self.true_slowdown, self.asked))


def govern(*curves, objective=None, knobs=None, card=TRAINING_CARD, seed=0, kind=Watched, memory=None, **job):
    gpu = kind(card, SimWorkload(curves, **job), seed)
    controller = simulate(gpu, ControlOptions(objective or Objective(), knobs), memory)
    assert gpu.asked == AS_FOUND
    return gpu, controller


def govern_with(params, *curves, **job):
    """By other parameters than the defaults."""
    gpu, note = Watched(TRAINING_CARD, SimWorkload(curves, **job), 0), Notes()
    run_to_end(gpu, controller_of(gpu, GovernorPolicy(ControlOptions(), note, params=params), note))
    return gpu


def usual(controller):
    return max(controller.seconds_at, key=controller.seconds_at.get)


def best_fixed(curve, budget):
    responses = [curve(Setting(mhz)) for mhz in TRAINING_CARD.supported.core_mhz]
    return 1 - min(r.time * r.power_w for r in responses if r.time <= 1 + budget) / responses[0].power_w
