"""Score the installed `wattsmith` on the rig's replayed inference servers, in real time. A run takes ten minutes."""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

STAGGER_S = 10  # ten servers starting at once keep two cores busy for a while
TARGETS = "--max-ttft {ttft} --max-tpot {tpot}"
# The options of the rig, of `wattsmith run` and of the server.
CASES = {
    "budget": ("--budget 5", "", ""),
    "targets": ("", TARGETS, ""),
    "no-metrics": ("--budget 5", "", "--metrics-for 0"),
    "metrics-stop": ("--budget 5", "", "--metrics-for 200"),
    "throttled+sluggish": ("--budget 5 --fault throttled --fault sluggish", "", ""),
    "power-limit": ("--budget 5", "--knobs power", ""),
}


def play(rig, case, seed, delay_s):
    """The rig's figures for each scenario, with Wattsmith's own result under `ours`."""
    time.sleep(delay_s)
    of_rig, of_run, of_server = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        python, own = shlex.quote(sys.executable), f"{shlex.quote(folder)}/$(basename {{dir}})"
        script = f"exec {python} -m wattsmith run {of_run} --json {own} -- {python} {{server}} {of_server}"
        command = [sys.executable, rig, "--json", "--seed", str(seed), *of_rig.split(), "--", "sh", "-c", script]
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
        for result in report["results"]:
            result["ours"] = json.loads(Path(folder, result["scenario"]).read_text())
    return report


def covered(results, figure):
    intervals = [(result["ours"][f"{figure}_interval_pct"], 100 * result[figure]) for result in results]
    return fmean(low - 1e-6 <= truth <= high + 1e-6 for (low, high), truth in intervals)


def describe(case, reports):
    results = [result for report in reports for result in report["results"]]
    summaries = [report["summary"] for report in reports]
    faults = sum(one[key] for one in summaries for key in ("failed", "not_restored", "foreign_writes", "stragglers"))
    scores = [summary["score"] for summary in summaries]
    return (
        f"{case:19} runs {len(results)}  faults {faults}  cpu {fmean(result['cpu_share'] for result in results):.2%}"
        f"  score {fmean(scores):.3f} ({' '.join(f'{score:.3f}' for score in scores)})"
        f"  saved {fmean(result['saved'] for result in results):.1%}"
        f" of {fmean(result['best_saved'] for result in results):.1%}"
        f"  broken {sum(result['over'] for result in results)}"
        f"  worst rise {max(result['slowdown'] for result in results):.2%}"
        f"  most misses added {max(result['misses'] - result['found_misses'] for result in results):.2%}"
        f"  covered: saving {covered(results, 'saved'):.0%}, rise {covered(results, 'slowdown'):.0%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rig", help="the path of the rig's `serve` program")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--at-once", type=int, default=6)
    parser.add_argument("--keep", type=Path, help="a folder for every figure, as JSON")
    options = parser.parse_args()
    runs = [(case, seed) for case in options.cases for seed in options.seeds]
    with ThreadPoolExecutor(options.at_once) as pool:
        delays_s = [STAGGER_S * at if at < options.at_once else 0 for at in range(len(runs))]
        futures = {run: pool.submit(play, options.rig, *run, wait) for run, wait in zip(runs, delays_s, strict=True)}
        for case in options.cases:
            reports = [futures[case, seed].result() for seed in options.seeds]
            if options.keep:
                options.keep.mkdir(parents=True, exist_ok=True)
                (options.keep / f"{case}.json").write_text(json.dumps(reports))
            print(describe(case, reports), flush=True)


if __name__ == "__main__":
    main()
