"""Kill or fault seeded runs at random moments, on stand-in GPUs, and see what is left."""

import argparse
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module

from standins import machines


def attempt(make, seed):
    with make() as machine:
        try:
            return import_module("tests.support.faulting").play(machine, seed)
        except Exception:
            print(f"seed {seed} FAILED: {machine.scenario}\n{traceback.format_exc()}{machine.said()}", flush=True)
            return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--at-once", type=int, default=8)
    options = parser.parse_args()
    with machines() as make, ThreadPoolExecutor(options.at_once) as pool:
        found = list(pool.map(partial(attempt, make), range(options.first, options.first + options.runs)))
    print(f"{'fault':18}runs  on a changed GPU  needed `wattsmith restore`")
    for fault in sorted({one.fault for one in found if one}):
        own = [one for one in found if one and one.fault == fault]
        changed, needed = sum(one.was_changed for one in own), sum(one.needed_restore for one in own)
        print(f"{fault:18}{len(own):4}{changed:18}{needed:28}")
    print(f"{sum(one.had_summary for one in found if one)} summaries were checked.")
    print(f"{found.count(None)} of {len(found)} broke a promise.")
    sys.exit(None in found)


if __name__ == "__main__":
    main()
