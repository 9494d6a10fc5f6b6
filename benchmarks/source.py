"""Score prediction from source on the recorded sweeps with static features, and time it on the suite."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from fit_source import SETS

from wattsmith.report.text.model_source import PREDICTORS
from wattsmith.suite import catalog

MICRO = {"v100": "v100-micro-dcgm-ptx", "titanx": "gtxtitanx-micro-ptx", "v100-ir": "v100-sycl-micro"}


def wattsmith(*arguments):
    command = [sys.executable, "-m", "wattsmith", *map(str, arguments), "--json", "-"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def score(data):
    print("Recorded sweeps: error of time / energy, coverage difference, energy above the least, beats the default.")
    for name, (sweep, default, *_) in SETS.items():
        clocks = "/".join(str(mhz) for mhz in (default.core_mhz, default.mem_mhz) if mhz)
        for title, how in (("held out", ["--source"]), ("micro", ["--train", data / f"{MICRO[name]}.csv"])):
            found = wattsmith("model", "evaluate", data / f"{sweep}.csv", "--default", clocks, *how)["from_source"]
            model, single = found["errors"]["model"], found["best_single"]["energy_excess_pct"]
            covered = f"{model['time_covered_pct']:.0f}% / {model['energy_covered_pct']:.0f}%"
            print(f"\n{sweep}, {title}: intervals cover {covered}, the best single setting is {single:.1f}% above")
            for predictor, label in PREDICTORS.items():
                one = found["errors"][predictor]
                print(
                    f"  {label:16}{one['time_error_pct']:6.2f} /{one['energy_error_pct']:6.2f}"
                    f"{one['coverage_difference']:9.4f}{one['energy_excess_pct']:7.1f}%{one['beats_default_pct']:6.0f}%"
                )


def time_suite():
    print("\nThe whole command on this machine, in seconds: OpenCL, CUDA.")
    with TemporaryDirectory() as folder:
        wattsmith("bench", "--sources", folder)
        for name in catalog.names():
            seconds = []
            for suffix in ("cl", "cu"):
                began = time.perf_counter()
                assert wattsmith("predict", Path(folder, f"{name}.{suffix}"))["predictions"]
                seconds.append(time.perf_counter() - began)
            print(f"  {name:16}{seconds[0]:6.2f}{seconds[1]:6.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder that holds sweeps/; without it, only the timing")
    if data := parser.parse_args().data:
        score(data / "sweeps")
    time_suite()


if __name__ == "__main__":
    main()
