"""Fit the bundled models of kernel source to the recorded sweeps."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from wattsmith.core.setting import Setting
from wattsmith.models.source import examples, shipped, terms, training
from wattsmith.models.stored import model_text
from wattsmith.store.static import read_static
from wattsmith.store.sweep import sweep_of
from wattsmith.store.table import read_table

# By name: the sweep, its default, the GPU and the credit.
SETS = {
    "v100": (
        "v100-kernels-dcgm-ptx",
        Setting(1380),
        "Tesla V100",
        "measured by Qiang Wang et al. (blackjack2015/NV-DVFS-Benchmark)",
    ),
    "titanx": (
        "gtxtitanx-apps-ptx",
        Setting(975, 3505),
        "GeForce GTX Titan X",
        "measured by Guerreiro, Ilic, Roma and Tomas, IEEE Access 2019 (hpc-ulisboa/gpuPTXModel, BSD 3-clause)",
    ),
    "v100-ir": (
        "v100-sycl-apps",
        Setting(1312),
        "Tesla V100",
        "measured by Fan, D'Antonio, Carpentieri, Cosenza et al., SYnergy, SC23 (unisa-hpc/synergy-sc-ae)",
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds sweeps/")
    parser.add_argument("--output", type=Path, default=shipped.FOLDER, help="the folder to write them to")
    options = parser.parse_args()
    for name, (sweep, default, gpu, credit) in SETS.items():
        table = read_table(str(options.data / "sweeps" / f"{sweep}.csv"))
        kernels, _ = examples.gather(sweep_of(table), read_static(table, terms.KNOWN), default)
        model = replace(training.train(kernels), gpu=gpu, credit=credit)
        rounded = json.loads(model_text(None, model), parse_float=lambda text: round(float(text), 5))
        (options.output / f"{name}.json").write_text(json.dumps(rounded, separators=(",", ":")) + "\n")
        print(f"{name}: held out, {model.errors_pct[0]:.1f}% in time and {model.errors_pct[1]:.1f}% in energy")


if __name__ == "__main__":
    main()
