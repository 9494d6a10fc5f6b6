"""Scaling between GPUs, and the time that is left."""

import pytest

from wattsmith.core.outcome import KernelOutcome
from wattsmith.core.setting import AS_FOUND
from wattsmith.core.trial import SweepTrial
from wattsmith.trials.normalise import GpuScale
from wattsmith.trials.progress import Eta


def test_a_scale_brings_a_gpus_reference_trial_to_the_mean_of_those_stored():
    own = SweepTrial(AS_FOUND, 4.0, 100.0)
    scale = GpuScale.between([SweepTrial(AS_FOUND, 1.0, 140.0), SweepTrial(AS_FOUND, 3.0, 160.0)], own)
    assert scale.trial(own) == SweepTrial(AS_FOUND, 2.0, 150.0)
    assert scale.outcome(KernelOutcome(4.0, 400.0, 100.0, [4.0], 2.0)) == KernelOutcome(2.0, 300.0, 150.0, [2.0], 3.0)


def test_an_unknown_power_is_not_scaled():
    assert GpuScale.between([KernelOutcome(1.0)], KernelOutcome(2.0, power_w=5.0)) == GpuScale(0.5, 1.0)


def test_workers_share_the_trials_that_are_left():
    eta = Eta()
    eta.add(1.0)
    eta.add(3.0)
    assert (eta.left_s(5), eta.left_s(5, workers=2)) == pytest.approx((10, 6))
