"""The nodes' agreement in virtual time, where the truth is known."""

import random
from dataclasses import replace

import pytest

from tests.support.simulated import MIXED, govern
from tests.support.simulated_cluster import Cluster, Quirks
from tests.support.simulated_nodes import Network, Simulation
from wattsmith.control.options import ControlOptions
from wattsmith.core.objective import Metric, Objective
from wattsmith.core.setting import AS_FOUND, Knob, Setting, SupportedSettings
from wattsmith.devices.base import Status
from wattsmith.nodes import wire
from wattsmith.nodes.agreement import Agreement, Obstacle, agree
from wattsmith.nodes.messages import NodeProfile, Order, StepCount
from wattsmith.nodes.peers import LockstepCheck
from wattsmith.sim.workload import TRAINING_CARD, SimWorkload


def cluster_of(count, seconds, **job):
    rng = random.Random(0)
    return Cluster(TRAINING_CARD, SimWorkload((MIXED,), seconds, **job), [Quirks.draw(rng) for _ in range(count)])


def simulation_of(cluster, options=lambda _: ControlOptions(), **network):
    return Simulation(cluster, options, Network(**{"joining_s": (1, 2)} | network))


def as_found(cluster):
    return all(gpu.asked == AS_FOUND for gpu in cluster.gpus)


def until_steered(simulation, cluster):
    while any(gpu.asked == AS_FOUND for gpu in cluster.gpus):
        assert not cluster.finished
        simulation.run(cluster.now_s + 0.1)


def test_sixty_four_nodes_save_nearly_what_one_does_within_the_budget():
    one, _ = govern(MIXED, seconds=60, step_s=0.5)  # of other noise, so only the benchmark can compare them closely
    simulation = simulation_of(cluster := cluster_of(64, 60, step_s=0.5))
    simulation.run()
    assert cluster.true_saving() > 0.7 * one.true_saving() and cluster.true_slowdown <= 0.05
    assert len({gpu.writes for gpu in cluster.gpus}) == 1 and as_found(cluster)
    assert not any(controller.monitor.note.said for controller in simulation.controllers)
    energy_j = sum(gpu.energy_j for gpu in cluster.gpus)
    saved = simulation.controllers[0].policy.summary().account.outcome(energy_j, cluster.now_s).saved
    assert saved.value == pytest.approx(cluster.true_saving(), abs=0.02)


def test_the_steps_of_one_follower_are_enough_whatever_its_clock_reads():
    cluster = cluster_of(3, 60)
    for gpu in cluster.gpus[:2]:
        gpu.take_step_events = list
    simulation = simulation_of(cluster, latency_s=(0.02, 0.15))
    simulation.run()
    assert simulation.controllers[0].policy.summary().account.signal == "marks"
    assert cluster.true_saving() > 0.1 and cluster.true_slowdown <= 0.05


@pytest.mark.parametrize(
    ("rank", "said_on", "said"), [(2, 0, "node2 does not answer"), (0, 1, "leader does not answer")]
)
def test_a_stalled_node_puts_the_others_back_as_found_until_it_answers(rank, said_on, said):
    cluster, stalled = cluster_of(3, 120), set()
    simulation = simulation_of(cluster, stalled=lambda at, _: at in stalled)
    simulation.run(30)
    until_steered(simulation, cluster)
    stalled.add(rank)
    simulation.run(cluster.now_s + 14)
    assert [gpu.asked == AS_FOUND for gpu in cluster.gpus] == [at != rank for at in range(3)]
    assert said in simulation.controllers[said_on].monitor.note.said[0]
    stalled.clear()
    simulation.run(cluster.now_s + 0.5)
    assert as_found(cluster)
    until_steered(simulation, cluster)
    simulation.run()
    assert cluster.true_saving() > 0.08 and cluster.true_slowdown <= 0.05


def test_a_node_that_never_turns_up_leaves_every_gpu_untouched():
    simulation = simulation_of(cluster := cluster_of(3, 70, step_s=1), stalled=lambda rank, _: rank == 2)
    simulation.run()
    assert [gpu.writes for gpu in cluster.gpus] == [0] * 3
    assert "2 of the job's 3 nodes take part" in simulation.controllers[0].monitor.note.said[0]


def test_a_stranger_on_one_node_ends_the_steering_of_all():
    simulation = simulation_of(cluster := cluster_of(3, 40))
    until_steered(simulation, cluster)
    simulation.controllers[1].monitor.owner = lambda _: False
    cluster.gpus[1].status = lambda: Status(pids=frozenset({1}))
    simulation.run(cluster.now_s + 12)
    assert as_found(cluster) and all(controller.stopped for controller in simulation.controllers)
    assert simulation.controllers[2].monitor.note.said == [
        "Steering has stopped: on node1, GPU 0 is not the job's alone."
    ]


def test_only_a_knob_that_every_node_allows_is_turned():
    options = [ControlOptions(), ControlOptions(knobs=frozenset({Knob.POWER}))]
    simulation = simulation_of(cluster := cluster_of(2, 30), options.__getitem__)
    until_steered(simulation, cluster)
    assert all(gpu.asked.power_limit_w and not gpu.asked.core_mhz for gpu in cluster.gpus)


@pytest.mark.parametrize(
    "order", [Setting(1001), Setting(1410), Setting(None, 877), Setting(None, None, 401.0)], ids=str
)
def test_an_order_that_is_not_on_offer_or_could_raise_a_clock_is_ignored(order):
    def held_low(setting):
        return MIXED(replace(setting, core_mhz=setting.core_mhz or 1200))

    cluster = Cluster(TRAINING_CARD, SimWorkload((held_low,), 30), [Quirks(), Quirks()])
    simulation = simulation_of(cluster, stalled=lambda rank, _: rank == 0)
    for sent, held in ((order, AS_FOUND), (Setting(900), Setting(900))):
        simulation.run(cluster.now_s + 5)
        simulation.channels[1].inbox += [(0, b"nonsense"), (0, wire.encode(Order(1, sent)))]
        simulation.run(cluster.now_s + 2)
        assert cluster.gpus[1].asked == held


def profile(host, **changes):
    return replace(
        NodeProfile(host, host, ("g",), Objective(), None, ("g",), ("A100",), SupportedSettings((900, 600))), **changes
    )


@pytest.mark.parametrize(
    ("other", "reason", "lasting"),
    [
        ({"refusal": "it needs root."}, "on b, it needs root.", True),
        ({"models": ("H100",)}, "different GPUs, such as A100 and H100", True),
        ({"supported": SupportedSettings(power_limit_w=(300, 100))}, "in common", True),
        ({"leased": (), "barred": True, "refused": (("g", "it is leased"),)}, "no GPU can be steered (g: it is", False),
        ({"job_nodes": 4}, "2 of the job's 4 nodes", False),
    ],
)
def test_it_is_all_the_nodes_or_none(other, reason, lasting):
    found = agree([profile("a"), profile("b", **other)], 2, False, print)
    assert isinstance(found, Obstacle) and reason in found.reason and found.lasting == lasting


def test_the_terms_keep_every_nodes_promise():
    notes, careful = [], Objective(Metric.EDP, 0.02, 100)
    sibling = profile("b", leased=(), objective=careful)
    terms = agree([profile("a"), profile("b", objective=careful), sibling], 3, False, notes.append)
    assert (terms.objective, len(notes)) == (careful, 2)


def test_an_elastic_job_is_steered_at_the_size_that_its_ranks_tell_of():
    assert isinstance(agree([profile("a"), profile("b")], 4, True, print), Obstacle)
    assert isinstance(agree([profile("a", job_nodes=2), profile("b")], 4, True, print), Agreement)


@pytest.mark.parametrize(("speed", "lag", "independent"), [(1, 400, False), (0.95, 0, True)])
def test_ranks_are_told_from_tasks_that_go_at_their_own_speeds(speed, lag, independent):
    stride, rng = LockstepCheck(), random.Random(0)
    for tick in range(1, 200):
        steps = [500.0 * tick, 500.0 * tick * speed - rng.uniform(0, lag)]
        stride.compare({rank: StepCount("torch", steps=count) for rank, count in enumerate(steps)}, 0, tick / 2, 0.05)
    assert stride.independent == independent
