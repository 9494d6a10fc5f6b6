"""`analyze` against the energies of real logs, and against pandas on a long one.

python benchmarks/logs.py accuracy [FOLDER]     FOLDER holds the logs and their expected.csv
python benchmarks/logs.py speed [ROWS...]       needs pandas, and 60 bytes of temporary disk a row
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ANALYZE = [sys.executable, "-m", "wattsmith", "analyze"]
LOGS = Path(__file__).parents[2] / "shared" / "data" / "logs"
TOLERANCE_PCT = 0.5
OPTIONS = {"dmon_csv_noheader_8gpu_h100.csv": ["--columns", "date,time,gpu,pwr"]}
PANDAS = """
import sys, pandas
log = pandas.read_csv(sys.argv[1], skipinitialspace=True, parse_dates=["timestamp"])
power = log["power.draw [W]"]
if not pandas.api.types.is_numeric_dtype(power):
    log["power.draw [W]"] = power.str.removesuffix(" W").astype(float)
print(log.groupby("index")["power.draw [W]"].agg(["mean", "max"]))
"""


def accuracy(folder: Path) -> bool:
    with (folder / "expected.csv").open() as file:
        expected = list(csv.DictReader(file))
    passed = True
    for name in dict.fromkeys(row["file"] for row in expected):
        rows, options = [row for row in expected if row["file"] == name], OPTIONS.get(name, [])
        done = subprocess.run([*ANALYZE, folder / name, *options, "--json", "-"], capture_output=True, text=True)
        if done.returncode or not rows[0]["energy_j"]:
            passed &= done.returncode == 2 and not rows[0]["energy_j"]
            print(f"{name:42} {done.stderr.strip().replace(str(folder / name), 'it')}")
            continue
        found = {device["id"]: device["energy_j"] for device in json.loads(done.stdout)["devices"]}
        worst = max(abs(found.get(row["gpu"], 0) / float(row["energy_j"]) - 1) * 100 for row in rows)
        passed &= worst <= TOLERANCE_PCT and len(found) == len(rows)
        print(f"{name:42} {len(found)} of {len(rows)} GPUs, worst error {worst:.4f}% {' '.join(options)}")
    return passed


def write_log(path: Path, rows: int, gpus: int, units: bool) -> None:
    """A training job at 10 Hz, as nvidia-smi logs it."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    form = "{}, {}, {}.{} W, {} %, {} MHz" if units else "{}, {}, {}.{}, {}, {}"
    with path.open("wb") as file:
        file.write(b"timestamp, index, power.draw [W], utilization.gpu [%], clocks.current.sm [MHz]\n")
        for start in range(0, rows, 500_000):
            row = np.arange(start, min(start + 500_000, rows))
            ms = row // gpus * 100 + row % gpus
            busy = ms % 3300 < 2400
            hundredths = pl.Series(np.where(busy, 31_000, 12_000) + random.integers(-900, 900, len(row)))
            stamp = pl.Series(ms + 1_768_000_000_000).cast(pl.Datetime("ms")).dt.strftime("%Y/%m/%d %H:%M:%S%.3f")
            watts = (hundredths // 100, (hundredths % 100).cast(pl.String).str.zfill(2))
            cells = (stamp, pl.Series(row % gpus), *watts, pl.Series(np.where(busy, 98, 20)), 1410)
            lines = pl.select(pl.format(form, *map(pl.lit, cells)))
            lines.write_csv(file, include_header=False, quote_style="never")


def cost(command: list[str]) -> tuple[float, float]:
    """The whole command's seconds and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command[:4]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def speed(options: argparse.Namespace) -> None:
    print(f"{'rows':>11} {'GPUs':>4} {'cells':8} {'analyze':>18} {'pandas':>18}")
    for rows in options.rows:
        for cells in options.cells:
            with tempfile.TemporaryDirectory() as folder:
                path = f"{folder}/log.csv"
                # In a process of its own, because a child's peak memory starts from its parent's.
                write = f"import logs; logs.write_log(logs.Path({path!r}), {rows}, {options.gpus}, {cells == 'units'})"
                subprocess.run([sys.executable, "-c", write], cwd=Path(__file__).parent, check=True)
                commands = [[*ANALYZE, path]]
                if rows <= options.pandas_up_to:
                    commands.append([sys.executable, "-c", PANDAS, path])
                runs = [[cost(command) for command in commands] for _ in range(options.repeats)]
            columns = [
                f"{statistics.median(s for s, _ in side):7.2f} s {max(mb for _, mb in side):5.0f} MB"
                for side in zip(*runs, strict=True)
            ]
            print(f"{rows:11,} {options.gpus:4} {cells:8} {' '.join(columns)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("accuracy").add_argument("folder", nargs="?", type=Path, default=LOGS)
    add = parts.add_parser("speed").add_argument
    add("rows", nargs="*", type=int, default=[5_000_000, 50_000_000])
    add("--gpus", type=int, default=8)
    add("--cells", nargs="+", choices=["units", "nounits"], default=["units", "nounits"])
    add("--repeats", type=int, default=3)
    add("--pandas-up-to", type=int, default=5_000_000, metavar="ROWS")
    options = parser.parse_args()
    if options.part == "speed":
        speed(options)
    elif not accuracy(options.folder):
        sys.exit("Some energies were missed.")


if __name__ == "__main__":
    main()
