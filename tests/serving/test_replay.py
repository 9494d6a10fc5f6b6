"""The queueing model against the simulated engine, which shares no code with it."""

import math
from dataclasses import replace

import numpy as np
import pytest

from wattsmith.serving.replay import Requests, Schedule, replay, time_lost
from wattsmith.sim.server import SimEngine, SimServer
from wattsmith.sim.traffic import SimTraffic, requests
from wattsmith.sim.workload import TRAINING_CARD, training_curve

ENGINE = SimEngine(training_curve(1), training_curve(0.4), pass_s=0.02, token_s=1e-4, sequence_s=0)
OUTPUT_TOKENS = 100


def schedule(prefill_ratio=1.0, pass_ratio=1.0):
    return Schedule(np.array([-1.0, 400]), np.array([prefill_ratio]), np.array([pass_ratio * ENGINE.pass_s]))


def as_requests(arrivals):
    times_s, tokens = np.array([one[:2] for one in arrivals]).T
    return Requests(times_s, tokens * ENGINE.token_s, tokens / ENGINE.chunk, np.array([OUTPUT_TOKENS - 1]), np.ones(1))


@pytest.mark.parametrize("traffic", [SimTraffic(0.2), SimTraffic(5), SimTraffic(2, active_share=0.2)])
def test_it_gives_the_engines_latency_and_its_rise(traffic):
    arrivals = [one._replace(output_tokens=OUTPUT_TOKENS) for one in requests(traffic, 300, 0)]
    simulated_s, replayed_s, kept = [], [], as_requests(arrivals)
    for ratio in (1, 1.1):
        server = SimServer(TRAINING_CARD, replace(ENGINE, token_s=ratio * ENGINE.token_s), arrivals, 300)
        server.advance(math.inf)
        simulated_s.append(server.latency_s)
        replayed_s.append((replay(kept, schedule(ratio)).ended_s[:, 0] - kept.arrivals_s).sum())
    assert replayed_s == pytest.approx(simulated_s, rel=0.05)
    assert np.diff(replayed_s) == pytest.approx(np.diff(simulated_s), rel=0.15)


def test_a_request_that_is_alone_is_delayed_by_just_what_it_loses():
    kept, slow = as_requests([(10, 4000), (100, 500)]), schedule(1.5, 1.1)
    replayed = replay(kept, slow)
    delays_s = (replayed.ended_s - replay(kept, schedule()).ended_s)[:, 0]
    assert time_lost(kept, slow, schedule().pass_s, replayed) == pytest.approx(delays_s, rel=0.05)
