"""Check Wattsmith's readings on a real GPU. It only reads, and needs just nvidia-ml-py, cuda-bindings and PyTorch."""

import os

os.environ["WATTSMITH_READ_ONLY"] = "1"

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import wattsmith
from wattsmith.core.errors import WattsmithError
from wattsmith.devices.discover import discover
from wattsmith.meter.gauge import Gauge
from wattsmith.progress.period import Series, detect

WATTSMITH = [sys.executable, "-m", "wattsmith"]
SCALE = """
__global__ void scale(float *y, int n, const float *x) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (FLAW == 2) __trap();
    if (at < n - (FLAW == 1)) y[at] = 3 * x[at];
}
"""
CUBLAS = """
import time, torch
torch.set_float32_matmul_precision("highest")  # no TF32
a = torch.randn(8192, 8192, device="cuda")
for repeats in (3, 20):
    began = time.perf_counter()
    for _ in range(repeats):
        a @ a
    torch.cuda.synchronize()
print(repeats * 2 * 8192**3 / (time.perf_counter() - began))
"""
TRAIN = """
import sys, time, torch
device, seconds = sys.argv[1], float(sys.argv[2])
width = 4096 if device == "cuda" else 64
model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(4))).to(device)
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(width, width, device=device)
began, steps = time.monotonic(), 0
while time.monotonic() - began < seconds:
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    steps += 1
    if steps % 10 == 0:
        loss.item()
    if steps == 1:
        print("started", flush=True)
print(steps)
"""
ITERATE = """
import sys, time, torch
device, seconds = sys.argv[1], float(sys.argv[2])
x = torch.randn(*[4096 if device == "cuda" else 64] * 2, device=device)
(x @ x).sum().item()
print("started", flush=True)
began, steps = time.monotonic(), 0
while time.monotonic() - began < seconds:
    for _ in range(150):  # arithmetic, then memory
        y = x @ x
    for _ in range(3000):
        y += 1
    y.sum().item()
    steps += 1
print((time.monotonic() - began) / steps)
"""


def verdict(good, text):
    print(f"{'ok  ' if good else 'FAIL'} {text}", flush=True)
    return good


def compare_sources(gpu, seconds, state):
    gauge = Gauge(gpu)
    gauge.sample(time.monotonic())
    start, until_s = gauge.totals(), time.monotonic() + seconds
    while time.monotonic() < until_s:
        time.sleep(0.13)
        gauge.sample(time.monotonic())
    measured, ratio = gauge.since(start), (gauge.totals() - start).ratio
    if measured.energy_j is None:
        return verdict(False, f"{state}: no energy ({measured.note})")
    against = "one source only" if ratio is None else f"counter / integrated power = {ratio:.3f}"
    return verdict(
        not measured.note, f"{state}: {measured.mean_power_w:.1f} W by {measured.source}; {against}; {gpu.activity()}"
    )


def sampling_cost(gpu):
    walls_s, cpu_s = [], time.process_time()
    for _ in range(30):
        time.sleep(0.06)
        began = time.perf_counter()
        gpu.counter_j(), gpu.power_w(), gpu.activity()
        walls_s.append(time.perf_counter() - began)
    share = (time.process_time() - cpu_s) / len(walls_s) / 0.4
    return verdict(
        share < 0.005, f"one sample takes {median(walls_s) * 1e3:.2f} ms; sampling costs {share:.2%} of a core a GPU"
    )


def training(gpu, device, seconds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "result.json")
        job = [sys.executable, "-c", TRAIN, device, str(seconds + 3)]
        with subprocess.Popen(
            [*WATTSMITH, "run", "--json", path, "--", *job], stdout=subprocess.PIPE, text=True
        ) as run:
            started = run.stdout.readline()
            checks = [compare_sources(gpu, seconds, "training")] if started else []
            steps = int(run.stdout.read() or 0)
        result = json.loads(path.read_text())
    heard = f"heard {result['steps']} of {steps} PyTorch steps on {device}"
    return [
        *checks,
        verdict(steps and result["steps"] == steps, heard),
        verdict(not result["steered"], "nothing was changed"),
    ]


def telemetry(gpu, device, seconds):
    """What the governor would see of a loop whose true step time is known."""
    channels, counted = ([], [], []), []
    with subprocess.Popen(
        [sys.executable, "-c", ITERATE, device, str(seconds)], stdout=subprocess.PIPE, text=True
    ) as job:
        job.stdout.readline()
        gpu.history()
        while job.poll() is None:
            time.sleep(0.5)
            for kept, new in zip(channels, vars(gpu.history()).values(), strict=True):
                kept += new
            counted += filter(None, [gpu.profile()])
        true_s = float(job.stdout.read() or "nan")
    found = detect(*(Series(*np.array(kept, dtype=float).reshape(-1, 2).T) for kept in channels))
    rates = ", ".join(f"{len(kept) / seconds:.0f}" for kept in channels)
    print(f"     buffered samples a second (power, utilisation, memory): {rates}")
    shares = counted[len(counted) // 2].shares if counted else {}
    print(f"     activity counters: {', '.join(f'{name} {share:.3f}' for name, share in shares.items()) or 'none'}")
    if any(share > 1.01 for share in shares.values()):
        return verdict(False, "an activity counter is above 1")
    if found.period_s is None:  # a miss is allowed, and a false period is not
        return verdict(true_s > 0, f"no period ({found.reason}); the loop's is {true_s:.3f} s")
    return verdict(abs(found.period_s / true_s - 1) < 0.03, f"period {found.period_s:.3f} s, the loop's {true_s:.3f} s")


def kernels(count):
    """Tune a CUDA kernel for energy, at the settings as found. One variant is wrong, and one faults."""
    x = np.random.default_rng(0).random(count, np.float32)
    try:
        result = wattsmith.tune(
            SCALE,
            "scale",
            {"y": np.zeros_like(x), "n": len(x), "x": x},
            {"FLAW": [0, 1, 2], "GROUP": [64, 256, 2048]},
            global_size=len(x),
            local_size="GROUP",
            shared_bytes=50_000,  # more than a kernel gets without asking
            answer={"y": 3 * x},
            constraints="FLAW == 0 or GROUP == 256",
            metrics={"GB/s": f"{2 * x.nbytes} / 1e9 / time_s"},
            objective="energy",
            strategy="random",
            seed=1,
            fresh=True,
            quiet=True,
        )
    except WattsmithError as error:
        return verdict(False, f"CUDA kernels: {error}")
    for one in result["evaluated"]:
        figures = one["reason"] or (
            f"{one['metrics']['GB/s']:.0f} GB/s, {one['power_w']:.0f} ± {one['power_error_w']:.1f} W, "
            f"{one['achieved']['core_mhz']} MHz, {one['temperature_c']} C"
        )
        print(f"     {one['config']}: {figures}")
    found = {tuple(one["config"].values()): one["failure"] for one in result["evaluated"]}
    expected = {(0, 64): None, (0, 256): None, (0, 2048): "launch", (1, 256): "wrong", (2, 256): "crash"}
    return verdict(found == expected, "CUDA kernels are verified and measured, and each flaw is found")


def bench(size, *programs):
    command = [*WATTSMITH, "bench", *programs, "--backend", "cuda", "--size", size, "--seconds", "2", "--json", "-"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout or "null")


def suite(size, programs):
    result = bench(size, *programs)
    good = [row for row in result["results"] if row["verified"] and row["energy_j"]] if result else []
    return verdict(
        result and len(good) == len(result["results"]), f"{len(good)} programs verified and measured on CUDA"
    )


def speeds():
    """The programs that have targets, at a size that fills a GPU."""
    result = bench("normal", "sgemm", "stencil")
    if not result or not all(row["verified"] for row in result["results"]) or not result["peak_bytes_per_s"]:
        return verdict(False, "sgemm and stencil at size normal")
    sgemm, stencil = result["results"]
    cublas = float(subprocess.check_output([sys.executable, "-c", CUBLAS]))
    of_cublas = sgemm["operations_per_s"] / cublas
    of_copy = stencil["work"]["bytes"] / stencil["time_s"] / result["peak_bytes_per_s"]
    return verdict(
        of_cublas >= 0.5 and of_copy >= 0.6, f"sgemm {of_cublas:.0%} of cuBLAS, stencil {of_copy:.0%} of a copy"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="for each comparison")
    parser.add_argument("--device", default="cuda", help="where PyTorch trains")
    parser.add_argument("--size", default="light", help="of the suite's programs; small also shrinks the tuned kernel")
    parser.add_argument("--programs", nargs="+", default=[], help="only these, and no targets for speed")
    options = parser.parse_args()
    subprocess.run([*WATTSMITH, "doctor"], check=True)
    machine = discover()
    if not verdict(machine.gpus, machine.no_gpu or f"checking {machine.gpus[0].identity.name}"):
        return 1
    gpu = machine.gpus[0]
    checks = [
        compare_sources(gpu, options.seconds, "idle"),
        sampling_cost(gpu),
        *training(gpu, options.device, options.seconds),
        telemetry(gpu, options.device, options.seconds),
        kernels(2**12 if options.size == "small" else 2**26),
        suite(options.size, options.programs),
        *([] if options.programs else [speeds()]),
    ]
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
