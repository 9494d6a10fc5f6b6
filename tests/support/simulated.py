"""Govern a simulated job, whose truth is known."""

from wattsmith.control.simulation import simulate
from wattsmith.core.objective import Objective
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.leases.gpu_state import Rules
from wattsmith.sim.gpu import SimGpu
from wattsmith.sim.workload import TRAINING_CARD, Workload, training_curve

MIXED, COMPUTE, FREE = training_curve(0.6), training_curve(1), training_curve(0.05)
UNSEEN = {"burst": 0, "host_share": 0, "power_swing": 0, "mem_utilisation": 0.02}  # a job with no sign of its speed


class Watched(SimGpu):
    """Also records the slowdown that the job would have had, had it ended at each moment."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.trail = []

    def advance(self, seconds):
        super().advance(seconds)
        self.trail.append((self.now_s, self.true_slowdown, self.asked))


def govern(*curves, objective=None, knobs=None, card=TRAINING_CARD, seed=0, kind=Watched, memory=None, **job):
    gpu = kind(card, Workload(curves, **job), seed)
    session = simulate(gpu, Rules(objective or Objective(), knobs), memory)
    assert gpu.asked == AS_FOUND
    return gpu, session.steering


def usual(steering):
    return max(steering.seconds_at, key=steering.seconds_at.get)


def best_fixed(curve, budget):
    responses = [curve(Setting(mhz)) for mhz in TRAINING_CARD.offer.core_mhz]
    return 1 - min(r.time * r.power_w for r in responses if r.time <= 1 + budget) / responses[0].power_w
