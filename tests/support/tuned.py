"""Problems and recordings for the tuner's tests. Every figure here is made up."""

import itertools
import json
import platform
import shutil

import pytest

from tests.support.machine import ROOT

SHARED = ROOT.parent / "shared" / "data" / "tuning"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the recorded data is not here")
needs_compilers = pytest.mark.skipif(
    not (shutil.which("cc") and shutil.which("ld")) or platform.machine() != "x86_64",
    reason="OpenMP needs cc, and PoCL needs ld on x86-64",
)

SCALE = """
__kernel void scale(__global float *y, int n, __global const float *x) {
    for (int at = get_global_id(0) * WORK, i = 0; i < WORK && at < n; i++, at++) y[at] = 3 * x[at];
}
__kernel void plain(__global float *y, int n, __global const float *x) {
    y[get_global_id(0)] = x[get_global_id(0)] + 2 * x[get_global_id(0)];
}
"""
SPEC = """\
source = "scale.cl"
name = "scale"
global_size = ["N / WORK"]
local_size = ["GROUP"]
constraints = ["GROUP * WORK <= 64"]

[constants]
N = 1001

[parameters]
GROUP = [8, 32]
WORK = [1, 2, 4]

[metrics]
"GB/s" = "8 * N / 1e9 / time_s"
"GB/J" = "8 * N / 1e9 / energy_j"

[reference]
name = "plain"
global_size = "N"

[[arguments]]
name = "y"
type = "float32"
shape = "N"
output = true

[[arguments]]
type = "int"
value = "N"

[[arguments]]
name = "x"
type = "float32"
shape = ["N"]
random = [-1, 1]
"""
CLOCKS = tuple(range(600, 1501, 100))


def put(folder, spec=SPEC, source=SCALE):
    (folder / "scale.cl").write_text(source)
    (folder / "spec.toml").write_text(spec)
    return str(folder / "spec.toml")


def result_of(machine, *arguments, status=0):
    done = machine.wattsmith(*arguments, "--json", "-")
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def refusal(machine, *arguments):
    done = machine.wattsmith(*arguments)
    assert (done.returncode, done.stdout) == (2, "") and "Traceback" not in done.stderr, done.stderr
    return done.stderr.splitlines()[-1]


def watts(mhz, ridge_mhz=1000):
    return 40 + 0.08 * mhz * (1 + 0.001 * max(mhz - ridge_mhz, 0)) ** 2


def measured(mhz, x, y):
    """(2, 2) is the fastest. (3, 3) is the thriftiest at the top clock, and (1, 1), which waits on memory, below."""
    if (x, y) == (4, 4):
        return {"time": "RuntimeFailedConfig"}
    time = 1.3 if (x, y) == (1, 1) else 1500 / mhz * (1 + 0.1 * (abs(x - 2) + abs(y - 2)))
    power = watts(mhz) * (0.75 if (x, y) == (3, 3) else 1)
    return {"time": time, "times": [time] * 2, "nvml_power": power, "core_freq": mhz, "GFLOP/s": 100 / time}


def cache(clocks=CLOCKS, xs=(1, 2, 3, 4), ys=(1, 2, 3, 4), measure=measured):
    """Laid out as Kernel Tuner writes one."""
    names = ["nvml_gr_clock", "x", "y"]
    entries = [
        f'\n"{",".join(map(str, values))}": {json.dumps(dict(zip(names, values, strict=True)) | measure(*values))}'
        for values in itertools.product(clocks, xs, ys)
    ]
    head = json.dumps({"device_name": "Made-up GPU", "kernel_name": "made_up", "tune_params_keys": names}, indent=0)
    return f'{head[:-2]},\n"cache": {{{",".join(entries)}}}\n}}'
