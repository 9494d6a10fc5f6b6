"""The controller takes any policy and any source of progress, and keeps to itself."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.simulated import MIXED
from wattsmith.control import summary
from wattsmith.control.controller import Controller
from wattsmith.control.loop import ControlLoop
from wattsmith.control.measurer import Measurer
from wattsmith.control.monitor import Monitor
from wattsmith.control.options import ControlOptions
from wattsmith.control.policy import Policy
from wattsmith.control.simulation import keeper_of, run_to_end, simulate
from wattsmith.control.sources import NoProgress
from wattsmith.core.errors import Unsupported
from wattsmith.core.notes import Notes
from wattsmith.core.objective import Objective
from wattsmith.core.observation import Progress
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.leases.gpu_leases import GpuLeases
from wattsmith.sim.gpu import SimGpu
from wattsmith.sim.workload import TRAINING_CARD, SimWorkload


class Metronome:
    """A source of progress that counts a step a second."""

    def poll(self, now_s):
        return Progress([(now_s, int(now_s))], "step")


class LowerEveryTenSteps(Policy):
    def start(self, now_s, supported, gpus):
        self.clocks = supported.core_mhz

    def observe(self, now):
        return Setting(self.clocks[1 + now.step_events[-1][1] // 10])


def controller_with(policy, seconds=25):
    gpu, note = SimGpu(TRAINING_CARD, SimWorkload([MIXED], seconds)), Notes()
    monitor = Monitor([gpu], [], gpu.now_s, note)
    leases = GpuLeases(monitor.gpus, keeper_of(gpu), None, note)
    return gpu, Controller(monitor, leases, policy, Metronome(), lambda: gpu.now_s)


def test_a_toy_policy_and_a_toy_source_steer_a_job():
    gpu, controller = controller_with(LowerEveryTenSteps())
    run_to_end(gpu, controller)
    result = summary.governed(controller.monitor, controller, Objective())
    assert {used["setting"]["core_mhz"] for used in result["settings"]} == {None, 1395, 1380, 1365}
    assert result["restored"] and gpu.asked == AS_FOUND
    assert result["saved_pct"] is None  # it keeps no account


def test_leaving_the_block_by_an_error_restores_the_gpu():
    gpu, controller = controller_with(LowerEveryTenSteps())
    with pytest.raises(ZeroDivisionError), controller:
        while gpu.asked == AS_FOUND:
            gpu.advance(controller.tick(gpu.now_s))
        _ = 1 / 0
    assert gpu.asked == AS_FOUND and gpu.writes


def test_a_policy_stops_the_steering_by_raising():
    class GivesUp(LowerEveryTenSteps):
        def observe(self, now):
            if now.time_s > 5:
                raise Unsupported("it has had enough.")
            return super().observe(now)

    gpu, controller = controller_with(GivesUp())
    run_to_end(gpu, controller)
    assert controller.monitor.note.said == ["Steering has stopped: it has had enough."]
    assert controller.seconds_at[AS_FOUND] > 15


def test_many_run_in_one_process_and_leave_it_as_it_was():
    def saved(seed):
        gpu = SimGpu(TRAINING_CARD, SimWorkload([MIXED], 30), seed)
        simulate(gpu, ControlOptions())
        return gpu.true_saving()

    def process():
        return dict(os.environ), [signal.getsignal(number) for number in signal.Signals], threading.active_count()

    before = process()
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(saved, range(4)))
    assert together == [saved(seed) for seed in range(4)] and min(together) > 0
    assert process() == before


def test_the_loop_restores_the_gpu_when_a_policy_has_a_fault():
    class Faulty(LowerEveryTenSteps):
        def observe(self, now):
            return Setting(900) if gpu.asked == AS_FOUND else 1 / 0

    gpu, controller = controller_with(Faulty())
    monitor = controller.monitor
    with ControlLoop(Measurer(monitor, NoProgress()), lambda _: controller, monitor.note, lambda: gpu.advance(0.5)):
        while not controller.stopped:
            time.sleep(0.01)
    assert gpu.writes and gpu.asked == AS_FOUND and any("fault of its own" in note for note in monitor.note.said)
