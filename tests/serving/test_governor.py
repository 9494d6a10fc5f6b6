"""The server's governor, through the real controller, on a simulated server in virtual time."""

import math
from dataclasses import replace
from statistics import fmean

import pytest

from wattsmith.control import summary
from wattsmith.control.options import ControlOptions
from wattsmith.control.simulation import simulate_server
from wattsmith.core.objective import Metric, Objective
from wattsmith.core.serving import NO_TARGETS, Reporting, ServerCounts, ServerOptions, Targets
from wattsmith.core.setting import AS_FOUND, Knob
from wattsmith.serving.model import ServerModel
from wattsmith.sim.server import SimEngine, SimServer
from wattsmith.sim.traffic import SimRequest, SimTraffic, requests
from wattsmith.sim.workload import TRAINING_CARD, training_curve

ENGINE = SimEngine(training_curve(0.95, 390), training_curve(0.4, 280), 0.025, 1.5e-4, 2e-4, scatter=0.02)
STEADY = SimTraffic(rate=1.5)


class Run:
    def __init__(self, traffic=STEADY, engine=ENGINE, seconds=400, targets=NO_TARGETS, metrics_s=math.inf, **options):
        arrivals = list(requests(traffic, seconds, 1)) if isinstance(traffic, SimTraffic) else traffic
        found, self.server = (SimServer(TRAINING_CARD, engine, arrivals, seconds, targets) for _ in range(2))
        found.advance(math.inf)
        control, asked = ControlOptions(**options), ServerOptions(targets, keeps_latency=not any(targets))
        self.controller = simulate_server(self.server, control, asked, metrics_s)
        self.told = summary.governed(self.controller.monitor, self.controller, control.objective)
        self.saved_pct = 100 * (1 - self.server.energy_j / found.energy_j)
        self.rise_pct = 100 * (self.server.latency_s / found.latency_s - 1)
        self.added_misses_pct = 100 * (self.server.missed - found.missed) / found.served

    def settings(self, from_s, to_s):
        return {point.setting for point in self.controller.monitor.timeline.points if from_s < point.time_s < to_s}


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"traffic": SimTraffic(rate=0.1)},
        {"traffic": SimTraffic(rate=1.5, swing=0.9, period_s=200)},
        {"traffic": SimTraffic(rate=0.4, output_tokens=100, active_share=0.3, burst_s=10)},
        {"traffic": SimTraffic(rate=0.1), "engine": replace(ENGINE, slots=1)},
        {"engine": replace(ENGINE, reporting=Reporting(live_prefill=False, live_decode=False))},
        {"engine": replace(ENGINE, reporting=Reporting(live_decode=False, prefill_includes_wait=False))},
        {"engine": replace(ENGINE, decode=training_curve(1.0, 280))},
        {"knobs": frozenset({Knob.POWER})},
    ],
    ids=["steady", "light", "swinging", "bursty", "one slot", "counted late", "decode late", "compute-bound", "limit"],
)
def test_it_saves_within_the_budget_and_knows_how_much(case):
    run = Run(**case)
    assert run.saved_pct > 1 and 0 < run.rise_pct < 5 and run.server.asked == AS_FOUND
    assert run.told["saved_pct"] == pytest.approx(run.saved_pct, abs=3)
    assert run.told["slowdown_pct"] == pytest.approx(run.rise_pct, abs=2)


def test_a_wider_budget_saves_more_and_a_price_on_delay_spends_less():
    usual, wide = Run(), Run(objective=Objective(max_slowdown=0.5))
    hurried = Run(objective=Objective(Metric.ED2P, max_slowdown=0.5))
    assert wide.saved_pct > usual.saved_pct + 5 and hurried.rise_pct < wide.rise_pct / 2


def test_loose_targets_are_spent_and_tight_ones_kept():
    loose, tight = Run(targets=Targets(10, 0.5)), Run(targets=Targets(0.5, 0.05))
    assert loose.rise_pct > 20 and loose.saved_pct > Run().saved_pct + 5
    assert loose.added_misses_pct <= 1 and tight.added_misses_pct <= 1


def test_a_target_below_every_bucket_is_not_steered_by():
    run = Run(targets=Targets(tpot_s=0.001), seconds=60)
    assert not run.told["steered"] and "no bucket at or below 0.001 s" in run.controller.monitor.note.said[0]


def test_under_overload_it_goes_back_at_once():
    flood = [SimRequest(200 + at / 20, 2000, 50) for at in range(200)]
    run = Run(sorted([*requests(STEADY, 400, 1), *flood]))
    assert run.settings(150, 200) != {AS_FOUND} == run.settings(205, 255) and run.rise_pct < 5


def test_when_the_metrics_stop_it_goes_back_at_once_and_the_rise_is_of_all_requests():
    run = Run(metrics_s=150)
    low, high = run.told["slowdown_interval_pct"]
    assert run.settings(100, 150) != {AS_FOUND} == run.settings(152, 400) and low < run.rise_pct < high < 5


def test_counters_that_stall_while_the_gpu_works_count_as_no_metrics(monkeypatch):
    def stalling(server, scrape=SimServer.scrape):
        interval = scrape(server)
        return interval if server.now_s < 150 else replace(interval, counts=ServerCounts(), running=0, waiting=0)

    monkeypatch.setattr(SimServer, "scrape", stalling)
    run = Run()
    assert run.settings(156, 400) == {AS_FOUND} and run.rise_pct < run.told["slowdown_interval_pct"][1] < 5


def test_a_server_with_nothing_to_decode_is_governed_too():
    run = Run(SimTraffic(rate=0.5, prompt_tokens=2000, output_tokens=0.01), objective=Objective(max_slowdown=0.2))
    assert run.saved_pct > 2 and run.rise_pct < 20


def test_a_long_idle_spell_is_spent_at_a_low_clock_and_earns_nothing():
    before, after = requests(STEADY, 100, 1), requests(STEADY, 100, 2)
    run = Run([*before, *(one._replace(arrival_s=one.arrival_s + 700) for one in after)], seconds=800)
    points = [point for point in run.controller.monitor.timeline.points if 150 < point.time_s < 690]
    assert fmean(point.achieved_core_mhz for point in points) < 700 and run.rise_pct < 5
    assert run.told["saved_pct"] == pytest.approx(run.saved_pct, abs=2)


def test_without_metrics_every_request_keeps_the_budget():
    sparse = Run([SimRequest(20.0 * at + 15, 500, 120) for at in range(20)], metrics_s=0)
    assert sparse.saved_pct > 1 and sparse.rise_pct < sparse.told["slowdown_pct"] < 5
    assert not Run(metrics_s=0).settings(20, 400) - {AS_FOUND}


def test_what_it_keeps_is_bounded(monkeypatch):
    sizes, learn = [], ServerModel.learn

    def watched(model, *arguments):
        history = model.recorder.history
        sizes.append(len(model.traffic.arrivals_s) + len(history.rows) + len(history.woke_s))
        return learn(model, *arguments)

    monkeypatch.setattr(ServerModel, "learn", watched)
    Run(seconds=1500)
    assert max(sizes[len(sizes) // 2 :]) < 1.2 * max(sizes[: len(sizes) // 2])
