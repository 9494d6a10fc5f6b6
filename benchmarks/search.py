"""The tuner's search and its spaces, beside Kernel Tuner 1.5.0.

python benchmarks/search.py quality DATA [--seeds 30] [--first-seed 0] [--rivals NAME ...] [--at-once N]
python benchmarks/search.py step DATA
python benchmarks/search.py build DATA

DATA holds the files named below. `quality` and `build` need Kernel Tuner: pip install kernel_tuner==1.5.0
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence, Sized
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import geometric_mean

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

from wattsmith.core.outcome import Value
from wattsmith.tuning.expression import Expression
from wattsmith.tuning.recorded import read_recorded
from wattsmith.tuning.search.base import Costs
from wattsmith.tuning.search.strategies import STRATEGIES
from wattsmith.tuning.space import Space, build

RECORDED = {
    "wmma_gemm": ("energy/wmma_gemm_RTX4000Ada_clocks.json.gz", "energy_j"),
    "convolution_A100": ("time/convolution_A100.json.gz", "time_s"),
    "gemm_RTX3090": ("time/gemm_RTX3090.json.gz", "time_s"),
    "dedispersion_A100": ("time/dedispersion_A100.json.gz", "time_s"),
    "convolution_A4000": ("time/convolution_A4000_T4.json.gz", "time_s"),
}
SIZES = {"gemm_milo": 116_928, "hotspot_milo": 82_984}
OURS = ("surrogate", "local", "random")
RIVALS = ("adaptive_tabu_greywolf", "bayes_opt", "genetic_algorithm", "hybrid_vndx", "random_sample")
BUDGETS = (50, 100)
FAILED = 1e20  # what bayes_opt knows as a failure; given an error's name, it fits its model to the largest float
TARGET_RATIO = 0.6
TARGET_STEP_MS = 50


def table(*rows: Sequence[str]) -> None:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("| " + " | ".join(row) + " |")
    print()


def proposals(strategy: str, space: Space, costs: Costs, seed: int) -> Iterator[int]:
    rows: list[int] = []
    for row in STRATEGIES[strategy](space, np.random.default_rng(seed), lambda: (np.array(rows, int), costs[rows])):
        rows.append(row)
        yield row


def ours(strategy: str, space: Space, costs: Costs, seeds: range) -> list[list[int]]:
    return [list(islice(proposals(strategy, space, costs, seed), max(BUDGETS))) for seed in seeds]


def theirs(strategy: str, space: Space, costs: Costs, seeds: range) -> list[list[int]]:
    """Kernel Tuner replays a scratch cache of the same rows. These strategies do not plan by their budget."""
    from constraint import FunctionConstraint  # type: ignore[import-not-found]
    from kernel_tuner import tune_kernel  # type: ignore[import-not-found]

    names = list(space.parameters)
    row_of = {tuple(space.config(row).values()): row for row in range(len(space))}
    cache = {
        ",".join(map(str, values)): dict(zip(names, values, strict=True))
        | {"time": FAILED if np.isnan(costs[row]) else costs[row]}
        for values, row in row_of.items()
    }
    runs = []
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "cache.json")
        path.write_text(json.dumps({"device_name": "", "kernel_name": "k", "tune_params_keys": names, "cache": cache}))
        for seed in seeds:
            random.seed(seed)
            np.random.seed(seed)
            results, _ = tune_kernel(
                "k",
                "__global__ void k() {}",
                1,
                [],
                {name: list(values) for name, values in space.parameters.items()},
                restrictions=[FunctionConstraint(lambda *values: values in row_of)],
                strategy=strategy,
                strategy_options={"max_fevals": max(BUDGETS)},
                cache=str(path),
                simulation_mode=True,
                quiet=True,
            )
            tried = dict.fromkeys(tuple(result[name] for name in names) for result in results if result)
            runs.append([row_of[values] for values in tried if values in row_of])
    return runs


def distances_pct(strategy: str, label: str, space: Space, costs: Costs, seeds: range) -> Costs:
    """By budget and seed."""
    runs = (ours if strategy in OURS else theirs)(strategy, space, costs, seeds)
    found = np.array([[np.nanmin(costs[rows[:budget]]) for rows in runs] for budget in BUDGETS])
    distances = 100 * (found / np.nanmin(costs) - 1)
    print(f"{label}, {strategy}: {_pair(distances.mean(1))}; shortest run {min(map(len, runs))}", file=sys.stderr)
    return np.asarray(distances)


def quality(data: Path, seeds: range, rivals: Sequence[str], at_once: int) -> bool:
    cases = []
    for label, (file, figure) in RECORDED.items():
        recorded = read_recorded(str(data / file))
        costs = np.array([getattr(outcome, figure) for outcome in recorded.outcomes], float)
        cases.append((label, recorded.space, costs / np.nanmin(costs), seeds))
    with ProcessPoolExecutor(at_once) as pool:
        asked = {name: [pool.submit(distances_pct, name, *case) for case in cases] for name in (*OURS, *rivals)}
    by_seed = {name: np.array([one.result() for one in futures]) for name, futures in asked.items()}
    means = {name: cells.mean(2) for name, cells in by_seed.items()}
    overall = {name: _overall(cells) for name, cells in means.items()}
    print(f"Mean distance from the optimum, in %, after {' / '.join(map(str, BUDGETS))} evaluations\n")
    table(
        ["strategy", *RECORDED, "geometric mean"],
        *([name, *map(_pair, cells), f"{overall[name]:.2f}"] for name, cells in means.items()),
    )
    if not rivals:
        return True
    best = min(rivals, key=overall.__getitem__)
    rows = []
    for label, among in ((f"{best}, the best overall", [best]), ("the best in each cell", rivals)):
        ratios = means["surrogate"] / np.min([means[name] for name in among], 0)
        low, high = _interval(by_seed["surrogate"], np.array([by_seed[name] for name in among]))
        rows.append([label, *map(_pair, ratios), f"{_overall(ratios):.2f} ({low:.2f} to {high:.2f})"])
    table(["surrogate over", *RECORDED, "geometric mean (90% interval)"], *rows)
    print(f"target: {TARGET_RATIO} of the best overall")
    return overall["surrogate"] <= TARGET_RATIO * overall[best]


def _overall(cells: Costs) -> float:
    """A cell in which every seed found the optimum would make the mean zero, so it counts as 0.01."""
    return geometric_mean(np.maximum(cells, 0.01).ravel())


def _interval(own: Costs, rivals: Costs) -> Costs:
    """Of the ratio, by resampling the seeds."""
    draws = np.random.default_rng(0).integers(own.shape[-1], size=(2000, own.shape[-1]))
    ratios = [_overall(own[..., draw].mean(-1)) / _overall(rivals[..., draw].mean(-1).min(0)) for draw in draws]
    return np.quantile(ratios, [0.05, 0.95])


def _pair(cell: Costs) -> str:
    return " / ".join(f"{one:.2f}" for one in cell)


def problem(data: Path, name: str) -> tuple[dict[str, list[Value]], list[str]]:
    given = json.loads((data / "t1" / f"{name}.json").read_text())["ConfigurationSpace"]
    parameters = {one["Name"]: Expression(one["Values"], [], name).items({}) for one in given["TuningParameters"]}
    return parameters, [one["Expression"] for one in given["Conditions"]]


def built(parameters: dict[str, list[Value]], conditions: list[str]) -> Space:
    return build(parameters, [Expression(text, parameters, "a condition") for text in conditions], {}, "the problem")


def step(data: Path) -> bool:
    """Costs are a bowl with ripples and 2% noise, and a corner of the space fails."""
    space, rng = built(*problem(data, "gemm_milo")), np.random.default_rng(0)
    places = space.codes / space.sizes
    bowl = ((places - rng.random(len(space.sizes))) ** 2).sum(1)
    costs = np.exp(bowl + 0.3 * np.sin(places @ rng.normal(0, 2, len(space.sizes))) + rng.normal(0, 0.02, len(space)))
    costs[places[:, 1:3].sum(1) > 1.3] = np.nan
    rows, worst_ms = [], 0.0
    for name in ("surrogate", "local"):
        stamps_s = [time.process_time()]
        stamps_s += (time.process_time() for _ in islice(proposals(name, space, costs, 0), 1100))
        steps_ms = 1000 * np.diff(stamps_s)
        spans = steps_ms[:100], steps_ms[100:200], steps_ms[1000:], steps_ms
        rows.append([name, *(f"{np.median(span):.1f} / {span.max():.1f}" for span in spans)])
        worst_ms = max(worst_ms, steps_ms.max())
    print(f"One step on {len(space):,} configurations, in ms of processor time: median / worst\n")
    table(["strategy", "steps 1 to 100", "101 to 200", "1,001 to 1,100", "all 1,100"], *rows)
    print(f"target: {TARGET_STEP_MS} ms")
    return worst_ms < TARGET_STEP_MS


def building(data: Path) -> bool:
    from kernel_tuner.searchspace import Searchspace  # type: ignore[import-not-found]

    def timed(make: Callable[[], Sized]) -> tuple[int, float]:
        times_s = []
        for _ in range(5):
            start_s = time.process_time()
            size = len(make())
            times_s.append(time.process_time() - start_s)
        return size, 1000 * float(np.median(times_s))

    def listed(parameters: dict[str, list[Value]], conditions: list[str]) -> Sized:
        return list(Searchspace(parameters, conditions, max_threads=1024).list)

    rows, met = [], True
    for name, known in SIZES.items():
        (size, own_ms), (rival_size, rival_ms) = (timed(partial(one, *problem(data, name))) for one in (built, listed))
        rows.append([name, f"{size:,}", f"{own_ms:.0f}", f"{rival_size:,}", f"{rival_ms:.0f}"])
        met &= size == rival_size == known and own_ms < rival_ms
    table(["space", "Wattsmith: size", "processor time (ms)", "Kernel Tuner: size", "processor time (ms)"], *rows)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["quality", "step", "build"])
    parser.add_argument("data", type=Path, help="the folder with energy/, time/ and t1/")
    parser.add_argument("--seeds", type=int, default=30, metavar="N")
    parser.add_argument("--first-seed", type=int, default=0, metavar="N")
    parser.add_argument("--rivals", nargs="*", default=RIVALS, metavar="NAME", help="Kernel Tuner's strategies")
    parser.add_argument("--at-once", type=int, default=1, metavar="N", help="processes")
    args = parser.parse_args()
    if args.part == "quality":
        seeds = range(args.first_seed, args.first_seed + args.seeds)
        return not quality(args.data, seeds, args.rivals, args.at_once)
    return not (step if args.part == "step" else building)(args.data)


if __name__ == "__main__":
    sys.exit(main())
