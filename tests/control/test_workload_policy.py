"""Which policy is in charge, as a job shows what it is."""

from wattsmith.control.governor_policy import GovernorPolicy
from wattsmith.control.options import ControlOptions
from wattsmith.control.workload_policy import WorkloadPolicy
from wattsmith.core.notes import Notes
from wattsmith.core.observation import Activity, Demand, Observation
from wattsmith.core.serving import ServerOptions
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.devices.base import Status
from wattsmith.sim.workload import TRAINING_CARD, training_curve

CURVE = training_curve(0.8)


class Facts:
    name, found, limit_w, reached = "GPU", Status(), 400.0, Setting(1410)


class Job:
    def __init__(self):
        options, note = ControlOptions(), Notes()
        self.policy = WorkloadPolicy(GovernorPolicy(options, note), options.objective, ServerOptions(), note)
        self.policy.start(0, TRAINING_CARD.supported, [Facts()])
        self.now_s = self.waited_s = self.steps = 0.0
        self.setting = AS_FOUND

    def tick(self, busy, **demand):
        self.now_s += 0.5
        response = CURVE(self.setting)
        events = [(self.now_s, self.steps)] if busy and self.steps else []
        seen = Observation(
            self.now_s, response.power_w if busy else 60, [Activity(busy, 0.3, response.core_mhz)], events
        )
        seen = Observation(
            **vars(seen) | {"demand": Demand(has_steps=self.steps > 0, waited_s=self.waited_s, **demand)}
        )
        self.setting = self.policy.observe(seen)

    def wait(self, seconds):
        for tick in range(2 * seconds):
            self.waited_s += 0 if tick < 6 else 3 if tick == 6 else 0.5
            self.tick(0)

    def work(self, seconds, steps=False, **demand):
        """Returns its slowdown."""
        done_s = 0
        for _ in range(2 * seconds):
            done_s += (more_s := 0.5 / CURVE(self.setting).time)
            self.steps = self.steps + 10 * more_s if steps else 0
            self.tick(1, **demand)
        return seconds / done_s - 1


def test_each_burst_has_only_its_own_budget_however_long_the_wait_or_the_work_before():
    job = Job()
    job.work(120)
    for seconds in (3, 20, 3, 45, 3):
        job.wait(100)
        assert 0 < job.work(seconds) <= 0.05


def test_training_in_a_notebook_is_governed_as_a_batch_job():
    job = Job()
    job.wait(600)
    assert 0.035 < job.work(200, steps=True, is_server=True) <= 0.05
    assert job.policy.summary().account.signal == "marks" and 195 < job.policy.summary().worked_s < 205


def test_a_job_that_answers_http_and_never_rests_is_left_alone():
    job = Job()
    assert job.work(200, is_server=True) < 0.001
