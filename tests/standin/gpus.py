"""Build the stand-in library, and hold the state that it works on."""

import ctypes
import mmap
import shutil
import subprocess
import sys
import time
from pathlib import Path

MOST = 8
LOWEST_MHZ = 300
SETTINGS = {"lock_min": 0, "lock_max": 0, "memory_lock": 0, "app_core": 1500, "app_memory": 5000, "limit_w": 300}
TRAITS = (
    *("present", "hidden", "model", "mig", "laptop", "two_memories", "buffered", "reasons", "outside_limit_w"),
    *("no_counter", "no_power", "no_instant", "no_utilisation", "no_clocks", "no_lock", "deprecated"),
    *("denied", "flaky", "lost", "reset_fails", "core_stuck", "memory_stuck"),
    *("counter_base_j", "counter_gain", "average_w", "other_pid", "draws", "host_pid"),
    *("period_s", "gpm", "gpm_denied", "ridge_mhz"),
    *("root_only", "hangs", "no_pids", "drawing_pid"),
    *("woken_until", "no_persistence", "rest_mhz", "boost_mhz", "hunts"),
    *("desktop_pid", "desktop_mib", "unlisted_mib", "unlisted_busy", "display"),
    *("switch_s", "write_s", "counter_s"),
)
RECORDS = (
    "pid",
    "busy_until",
    "settled_at",
    "energy_j",
    "work_s",
    "gpm_samples",
    "attempts",
    "writes",
    "resets",
    "highest_limit_w",
    "old_lock_max",
    "switch_at",
    "stepped_s",
    "steps",
    "first_step_s",
)
FIELDS = (*SETTINGS, *TRAITS, *RECORDS)


class Gpu(ctypes.Structure):
    _fields_ = [(name, ctypes.c_double) for name in FIELDS]

    def settings(self):
        floor = {"lock_min": 0} if self.lock_min <= LOWEST_MHZ else {}  # a floor at the lowest clock is no floor
        return {name: getattr(self, name) for name in SETTINGS} | floor


def state(name):
    """The traits of a state that real GPUs are found in."""
    return {
        "ceiling": {"lock_max": 1350},
        "high ceiling": {"lock_max": 1485},
        "locked": {"lock_min": 1350, "lock_max": 1350},
        "deprecated": {"deprecated": 1},
        "woken": {"no_persistence": 1, "woken_until": time.monotonic() + 4},
        "desktop": {"desktop_pid": 1, "desktop_mib": 200},
        "neighbour": {"unlisted_mib": 8192, "unlisted_busy": 1},  # in another container
        "boosting": {"deprecated": 1, "boost_mhz": 1380},  # it lists clocks that it never reaches, as a GeForce does
        "throttled": {"limit_w": 220, "hunts": 1},
        "sluggish": {"switch_s": 0.4, "write_s": 0.1, "counter_s": 0.02},
    }[name]


def states(*names):
    return {trait: value for name in names for trait, value in state(name).items()}


def uuid(index):
    return f"GPU-{index}abcdef0-1111-2222-3333-444444444444"


def build(folder):
    compiler = ["cc"] if shutil.which("cc") else [sys.executable, "-m", "ziglang", "cc"]
    source, library = Path(__file__).with_name("nvml.c"), folder / "libnvidia-ml.so.1"
    flags = ["-shared", "-fPIC", "-pthread", "-O1", f"-DFIELDS={','.join(FIELDS)}"]
    subprocess.run([*compiler, *flags, "-o", library, source], check=True)
    subprocess.run([*compiler, *flags, "-o", folder / "libcuda.so.1", source.with_name("cuda.c"), "-ldl"], check=True)
    subprocess.run([*compiler, *flags, "-o", folder / "sysfs.so", source.with_name("sysfs.c")], check=True)


def create(path, count, traits):
    path.write_bytes(bytes(MOST * ctypes.sizeof(Gpu)))
    with path.open("r+b") as file:
        gpus = list((Gpu * MOST).from_buffer(mmap.mmap(file.fileno(), 0)))[:count]
    usual = SETTINGS | {"present": 1, "counter_gain": 1, "counter_base_j": 1e6, "settled_at": time.monotonic()}
    for gpu in gpus:
        for name, value in (usual | traits).items():
            assert name in FIELDS, name
            setattr(gpu, name, value)
    return gpus
