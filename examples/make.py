"""Write the simulated sweep.csv and rows.csv beside this script, or into the folder that it is given."""

import csv
import random
import sys
from pathlib import Path
from typing import NamedTuple

SEED = 1
CORES_MHZ, MEMORIES_MHZ = (1410, 1305, 1200, 1095, 990, 870, 750), (1215, 810)
DEFAULT = CORES_MHZ[0], MEMORIES_MHZ[0]
RIDGE_MHZ = 1050  # the voltage is at its floor below this clock, and rises above it
NOISE = 0.005
SHARPNESS = 4  # of the roofline's corner: compute and memory traffic overlap, but not perfectly


class Workload(NamedTuple):
    name: str
    app: str
    time_s: float  # at the default setting, as are the shares below
    host: float  # the share of the time in which the GPU waits for the host
    intensity: float  # the time that its arithmetic needs over the time that its memory traffic needs
    occupancy: float
    tensor: float = 0  # how busy each pipe is while the arithmetic runs
    fp64: float = 0
    fp32: float = 0
    fp16: float = 0


SWEPT = (
    Workload("gemm-fp16", "gemm", 12, 0.01, 4.0, 0.22, tensor=0.88, fp32=0.03, fp16=0.04),
    Workload("gemm-fp64", "gemm", 31, 0.01, 5.0, 0.25, fp64=0.92, fp32=0.01),
    Workload("resnet-b32", "resnet", 84, 0.22, 1.1, 0.41, tensor=0.31, fp32=0.17, fp16=0.09),
    Workload("resnet-b256", "resnet", 61, 0.05, 1.25, 0.52, tensor=0.42, fp32=0.19, fp16=0.11),
    Workload("llm-prefill", "llm", 18, 0.03, 2.2, 0.27, tensor=0.71, fp32=0.06, fp16=0.07),
    Workload("llm-decode", "llm", 47, 0.12, 0.45, 0.31, tensor=0.22, fp32=0.07, fp16=0.10),
    Workload("bert-train", "bert", 96, 0.04, 1.5, 0.38, tensor=0.54, fp32=0.12, fp16=0.08),
    Workload("recommender", "recommender", 73, 0.41, 0.6, 0.58, tensor=0.08, fp32=0.21),
    Workload("stream-triad", "stream", 9, 0.01, 0.25, 0.91, fp64=0.24),
    Workload("stencil", "stencil", 26, 0.02, 0.65, 0.74, fp64=0.48, fp32=0.02),
    Workload("spmv", "spmv", 14, 0.06, 0.4, 0.82, fp64=0.17),
    Workload("fft", "fft", 22, 0.03, 0.85, 0.47, fp32=0.55),
    Workload("nbody", "nbody", 38, 0.01, 12.0, 0.63, fp32=0.87),
    Workload("molecular-dynamics", "md", 118, 0.18, 2.8, 0.44, fp64=0.06, fp32=0.52),
    Workload("graph-search", "graph", 17, 0.33, 0.95, 0.36, fp32=0.02),
    Workload("radix-sort", "sort", 11, 0.08, 0.7, 0.68, fp32=0.03),
)
NEW = {
    Workload("vit-train", "vit", 77, 0.06, 1.4, 0.40, tensor=0.49, fp32=0.14, fp16=0.08): [DEFAULT],
    Workload("multigrid", "multigrid", 33, 0.07, 0.5, 0.77, fp64=0.33): [DEFAULT],
    Workload("monte-carlo", "monte-carlo", 52, 0.14, 3.2, 0.55, fp32=0.64): [DEFAULT, (1095, 1215), (870, 810)],
}


def simulate(workload: Workload, core_mhz: int, mem_mhz: int, rng: random.Random) -> dict[str, object]:
    core, memory = core_mhz / DEFAULT[0], mem_mhz / DEFAULT[1]
    work = (1 - workload.host) / _roofline(workload.intensity, 1)
    compute, traffic = work * workload.intensity / core, work / memory
    busy = _roofline(compute, traffic)
    time = workload.host + busy

    shares = {"sm_active": 0.97 * busy / time, "sm_occupancy": workload.occupancy * busy / time}
    shares["dram_active"] = 0.9 * traffic / time
    for pipe in ("tensor", "fp64", "fp32", "fp16"):
        shares[f"{pipe}_active"] = getattr(workload, pipe) * compute / time

    volts = 0.76 + 0.24 * max(0, core_mhz - RIDGE_MHZ) / (DEFAULT[0] - RIDGE_MHZ)
    weights_w = {"sm_active": 62, "tensor_active": 235, "fp64_active": 175, "fp32_active": 150, "fp16_active": 110}
    core_w = core * volts**2 * (18 + sum(weight * shares[name] for name, weight in weights_w.items()))
    power_w = 28 + 22 * volts + core_w + memory * (14 + 92 * shares["dram_active"])

    def noisy(value: float) -> float:
        return value * rng.gauss(1, NOISE)

    time_s, power_w = noisy(workload.time_s * time), noisy(power_w)
    percents = {"gpu_utilization": 100 * busy / time, "mem_copy_utilization": 100 * traffic / time}
    return {
        "workload": workload.name,
        "core_mhz": core_mhz,
        "mem_mhz": mem_mhz,
        "power_limit_w": "",
        "time_s": f"{time_s:.4f}",
        "power_w": f"{power_w:.2f}",
        "energy_j": f"{time_s * power_w:.1f}",
        "app": workload.app,
        "source": "simulated",
        **{f"counter_{name}": f"{min(1, noisy(share)):.4f}" for name, share in shares.items()},
        **{f"counter_{name}": f"{min(100, noisy(percent)):.1f}" for name, percent in percents.items()},
    }


def _roofline(compute: float, traffic: float) -> float:
    return (compute**SHARPNESS + traffic**SHARPNESS) ** (1 / SHARPNESS)


def main(folder: Path) -> None:
    rng = random.Random(SEED)
    grid = [(core, memory) for memory in MEMORIES_MHZ for core in CORES_MHZ]
    for name, plan in (("sweep.csv", dict.fromkeys(SWEPT, grid)), ("rows.csv", NEW)):
        rows = [simulate(workload, *setting, rng) for workload, settings in plan.items() for setting in settings]
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
