"""Govern simulated inference servers in virtual time, with cards, models, engines and loads drawn at random."""

import argparse
import ast
import math
import os
import random
import resource
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import Pool
from statistics import fmean

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from wattsmith.control import summary
from wattsmith.control.options import ControlOptions
from wattsmith.control.simulation import simulate_server
from wattsmith.core.objective import Objective
from wattsmith.core.serving import Reporting, ServerOptions, Targets
from wattsmith.core.setting import SupportedSettings
from wattsmith.governor.params import vary
from wattsmith.serving.miss_budget import ALLOWED
from wattsmith.serving.params import DEFAULTS
from wattsmith.sim.server import SimEngine, SimServer
from wattsmith.sim.traffic import SimTraffic, requests
from wattsmith.sim.workload import SimCard, training_curve

TOLERANCE = 0.0025  # as on the replay rig
DAY_S = 86_400
REPORTINGS = {  # as vLLM and SGLang, TensorRT-LLM, and llama.cpp count
    "live": Reporting(),
    "at the end": Reporting(live_prefill=False, live_decode=False),
    "decode at the end": Reporting(live_decode=False, prefill_includes_wait=False),
}


@dataclass(frozen=True)
class Case:
    card: SimCard
    engine: SimEngine
    traffic: SimTraffic
    targets: Targets
    budget: float
    seconds: float


def draw(rng, seconds):
    """Wider ranges than the replay rig's, and engines that it lacks."""

    def between(low, high):
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    top_mhz, limit_w = rng.choice((1410, 1740, 1980, 2520)), between(250, 700)
    clocks = tuple(range(top_mhz, 209, -15))
    curve_card = SimCard("Simulated GPU", SupportedSettings(clocks), limit_w * rng.uniform(0.08, 0.2))
    by_limit = rng.random() < 0.15
    supported = SupportedSettings(power_limit_w=(limit_w, 0.35 * limit_w)) if by_limit else curve_card.supported
    pass_s, token_s = between(0.006, 0.08), between(0.002, 0.012)
    engine = SimEngine(
        prefill=training_curve(rng.uniform(0.8, 1.05), limit_w * rng.uniform(0.85, 1), curve_card),
        decode=training_curve(rng.uniform(0.15, 0.8), limit_w * rng.uniform(0.5, 0.85), curve_card),
        pass_s=pass_s,
        token_s=token_s * pass_s,
        sequence_s=between(0.002, 0.02) * pass_s,
        context_s=rng.choice((0, between(1e-6, 1e-5))) * pass_s,
        scatter=rng.uniform(0, 0.05),
        chunk=rng.choice((512, 2048, 8192)),
        slots=rng.choice((1, 4, 16, 256, 256, 256)),
        parked=rng.uniform(0.1, 0.6),
        reporting=REPORTINGS[rng.choice(("live", "live", "live", *REPORTINGS))],
    )
    prompt, output = between(100, 4000), between(20, 600)
    own_s = prompt * engine.token_s + output * (engine.sequence_s + (prompt + output) * engine.context_s)
    capacity = 1 / (own_s + output * pass_s / engine.slots)
    bursty = rng.random() < 0.3
    traffic = SimTraffic(
        rate=min(max(capacity * between(0.02, 0.8) * (0.5 if bursty else 1), 0.05), 20),
        prompt_tokens=prompt,
        output_tokens=output,
        spread=rng.uniform(0.3, 1.1),
        swing=rng.uniform(0, 0.9),
        period_s=seconds if seconds == DAY_S else between(200, 2000),
        active_share=rng.uniform(0.15, 0.6) if bursty else 1,
        burst_s=between(5, 60),
    )
    targets = Targets(between(4, 25) * (prompt * engine.token_s + pass_s), max(between(1.8, 8) * pass_s, 0.01))
    card = replace(curve_card, supported=supported, switch_s=rng.choice((0.02, 0.06, 0.3)))
    return Case(card, engine, traffic, targets, rng.choice((0.02, 0.05, 0.05, 0.1)), seconds)


def play(options, seed):
    rng = random.Random(seed)
    case = draw(rng, DAY_S if options.day else math.exp(rng.uniform(math.log(300), math.log(1200))))

    def server():
        traffic = requests(case.traffic, case.seconds, seed)
        return SimServer(case.card, case.engine, traffic, case.seconds, case.targets, seed)

    found, steered = server(), server()
    found.advance(math.inf)
    if not found.served:
        return None
    params = DEFAULTS
    for path, value in options.vary:
        params = vary(params, path, ast.literal_eval(value))
    asked = ServerOptions(case.targets, keeps_latency=False) if options.targets else ServerOptions()
    control = ControlOptions(Objective(max_slowdown=case.budget))
    controller = simulate_server(steered, control, asked, options.metrics_for, params)
    told = summary.governed(controller.monitor, controller, control.objective)
    saved, rise = 1 - steered.energy_j / found.energy_j, steered.latency_s / found.latency_s - 1
    added = (steered.missed - found.missed) / found.served
    broken = added > ALLOWED + 1e-9 if options.targets else rise > case.budget + TOLERANCE
    if options.verbose or broken:
        engine, traffic, knob = case.engine, case.traffic, "clock" if case.card.supported.core_mhz else "limit"
        print(
            f"seed {seed:4} {'BROKEN' if broken else '':6} {found.served:6} requests,"
            f" {traffic.active_share:.0%} active,"
            f" {engine.slots} slots, {knob}, {tuple(engine.reporting)}:"
            f" saved {saved:.1%} (told {told['saved_pct']:.1f}),"
            f" rise {rise:.1%} (told {told['slowdown_pct']:.1f})"
            f" of {case.budget:.0%}, misses {found.missed / found.served:.1%} + {added:.1%}",
            flush=True,
        )
    covered = [
        told[f"{name}_interval_pct"][0] - 1e-6 <= 100 * truth <= told[f"{name}_interval_pct"][1] + 1e-6
        for name, truth in (("saved", saved), ("slowdown", rise))
    ]
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return saved, broken, added if options.targets else rise - case.budget, *covered, peak_mb


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--targets", action="store_true", help="keep latency targets, and not a budget")
    parser.add_argument("--metrics-for", type=float, default=math.inf, metavar="SECONDS")
    parser.add_argument("--day", action="store_true", help="serve for a day, and not for five to twenty minutes")
    parser.add_argument("--vary", nargs=2, action="append", default=[], metavar=("PATH", "VALUE"))
    parser.add_argument("--verbose", action="store_true", help="print every run, and not only the broken")
    options = parser.parse_args()
    with Pool() as pool:
        runs = pool.map(partial(play, options), range(options.first, options.first + options.runs), 1)
    saved, broken, excess, saving_covered, rise_covered, peaks_mb = zip(*filter(None, runs), strict=True)
    worst = "most misses added" if options.targets else "furthest past the budget"
    print(
        f"runs {len(saved)}  saved {fmean(saved):.1%}  broken {sum(broken)}  {worst} {100 * max(excess):.2f} points"
        f"  covered: saving {fmean(saving_covered):.0%}, rise {fmean(rise_covered):.0%}  peak {max(peaks_mb):.0f} MB"
    )


if __name__ == "__main__":
    main()
