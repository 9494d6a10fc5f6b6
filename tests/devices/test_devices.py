"""CUDA_VISIBLE_DEVICES, RAPL trees, and one contract for every GPU back end."""

import textwrap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattsmith.core.errors import Denied, Unavailable
from wattsmith.devices import access, rapl, visible
from wattsmith.devices.base import NoKnobs

UUIDS = ["GPU-aa11-0", "GPU-aa22-1", "GPU-bb33-2", "GPU-cc44-3"]


def select(value, alike=True, **more):
    environment = more if value is None else {"CUDA_VISIBLE_DEVICES": value, **more}
    return visible.select(environment, UUIDS, alike, {"MIG-x": UUIDS[2], "MIG-y": UUIDS[2]}.get)


@pytest.mark.parametrize(
    ("value", "chosen"),
    [
        (None, [0, 1, 2, 3]),
        ("", []),
        ("2,0", [2, 0]),
        (" 1 , 3 ,", [1, 3]),
        ("01,+2", [1, 2]),
        ("0,2,-1,1", [0, 2]),
        ("1,7,2", [1]),
        ("1gpu,2", [1, 2]),
        ("-1", []),
        ("NoDevFiles", []),
        ("1,1", []),
        ("GPU-bb33-2,GPU-aa1", [2, 0]),
        ("GPU-BB", [2]),
        ("GPU-aa", []),
        ("GPU-bb,GPU-bb33", []),
        ("0,GPU-bb", [0]),
        ("GPU-bb,0", [2]),
        ("MIG-x,MIG-y", [2]),
        ("MIG-GPU-cc44-3/1/0", [3]),
        ("MIG-unknown", []),
    ],
)
def test_every_spelling(value, chosen):
    assert select(value) == chosen


def test_indices_are_not_guessed_among_unlike_cards():
    assert select("1", alike=False) == [0, 1, 2, 3]
    assert select("1", alike=False, CUDA_DEVICE_ORDER="PCI_BUS_ID") == [1]
    assert select("GPU-bb", alike=False) == [2]


@given(
    st.lists(st.sampled_from(["0", "1", "9", "GPU-", "bb", "MIG-", "x", ",", " ", "/", "²"]) | st.text()).map("".join)
)
def test_any_value_selects_each_card_at_most_once(value):
    chosen = select(value)
    assert len(set(chosen)) == len(chosen) and set(chosen) <= {0, 1, 2, 3}


@pytest.fixture
def powercap(tmp_path, monkeypatch):
    monkeypatch.setenv("WATTSMITH_POWERCAP", str(tmp_path))

    def plant(zones):
        for at, (folder, zone) in enumerate(zones.items()):
            name, energy_uj = zone if isinstance(zone, tuple) else (zone, 1000 * at)
            (tmp_path / folder).mkdir()
            for file, value in {"name": name, "energy_uj": energy_uj, "max_energy_range_uj": 10**9}.items():
                (tmp_path / folder / file).write_text(f"{value}\n")
        return [zone.identity.name for zone in rapl.zones()]

    return plant


@pytest.mark.parametrize(
    ("zones", "summed"),
    [
        (
            {"intel-rapl:0": "package-0", "intel-rapl:0:0": "core", "intel-rapl:0:1": "dram", "intel-rapl:1": "psys"},
            ["package-0", "dram"],
        ),
        ({"intel-rapl:0": "package-0", "intel-rapl-mmio:0": "package-0"}, ["package-0"]),
        ({"intel-rapl:0": ("package-0", 5), "intel-rapl:1": ("package-1", 5)}, ["package-0", "package-1"]),
        ({"intel-rapl:0": "psys"}, ["psys"]),
        ({"intel-rapl:0": ("package-0-die-0", 5), "intel-rapl:1": ("package-0-die-1", 5)}, ["package-0-die-0"]),
        (
            {"intel-rapl:0": "package-0-die-0", "intel-rapl:1": "package-0-die-1"},
            ["package-0-die-0", "package-0-die-1"],
        ),
    ],
)
def test_overlapping_zones_are_not_added(powercap, zones, summed):
    assert powercap(zones) == summed


def test_no_rapl(powercap):
    with pytest.raises(Unavailable, match="no RAPL"):
        powercap({})


def test_root_only_rapl_comes_with_its_remedy(powercap, monkeypatch):
    read_text = Path.read_text

    def refuse(path):  # file modes would not stop root
        if path.name == "energy_uj":
            raise PermissionError
        return read_text(path)

    monkeypatch.setattr(Path, "read_text", refuse)
    with pytest.raises(Denied, match="chmod a\\+r"):
        powercap({"intel-rapl:0": "package-0"})


BACK_ENDS = {
    "nvml": """
        import ctypes
        from wattsmith.devices.discover import discover
        from wattsmith.devices.nvml_knobs import NvmlKnobs
        (gpu,) = discover().gpus
        knobs = NvmlKnobs(gpu.identity.id)
        work = lambda: [ctypes.CDLL("libnvidia-ml.so.1").standin_step(1, ctypes.c_double(0.05)) for _ in range(10)]
        from time import monotonic as now""",
    "simulated": """
        from wattsmith.sim.gpu import SimGpu
        from wattsmith.sim.workload import *
        gpu = knobs = SimGpu(TRAINING_CARD, SimWorkload((training_curve(0.5),), power_swing=0, host_share=0))
        gpu.advance(4)
        work, now = lambda: gpu.advance(2), lambda: gpu.now_s""",
}
CONTRACT = """
from wattsmith.devices.base import Control
def look():
    work()
    began_s, began_j = now(), gpu.counter_j()
    work()
    mean_w = (gpu.counter_j() - began_j) / (now() - began_s)
    assert 20 < mean_w < 1000 and abs(gpu.power_w() / mean_w - 1) < 0.25, "joules and watts"
    assert 0.5 < gpu.activity().utilisation <= 1
    return gpu.activity().core_mhz, mean_w
supported = knobs.supported()
assert list(supported.core_mhz) == sorted(supported.core_mhz, reverse=True)
top_mhz, top_w = look()
knobs.write(Control.CORE_LOCK, (supported.core_mhz[30],))
low_mhz, low_w = look()
assert low_mhz == supported.core_mhz[30] and low_w < top_w and knobs.read(Control.CORE_LOCK) is None
knobs.write(Control.CORE_LOCK, None)
found = knobs.read(Control.POWER_LIMIT)
assert found == (supported.power_limit_w[0] * 1000,)
knobs.write(Control.POWER_LIMIT, (200_000,))
assert look()[0] < top_mhz and knobs.read(Control.POWER_LIMIT) == (200_000,) and gpu.status().power_limit_w == 200
knobs.write(Control.POWER_LIMIT, found)
print(look()[0] - top_mhz)
"""


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_every_back_end_keeps_the_contract(machine, back_end):
    assert machine.python(textwrap.dedent(BACK_ENDS[back_end]) + CONTRACT) == 0


def test_a_slurm_job_that_asked_for_no_gpu_is_told_to(machine):
    machine.fit(hidden=1)
    machine.env["SLURM_JOB_ID"] = "7"
    assert "with --gpus" in machine.measure("true")[1]


@pytest.mark.parametrize("gpu_id", ["INTEL-0", "JETSON-GPU", "NEWVENDOR-0", "GPUX-0", ""])
def test_a_device_of_another_vendor_is_never_steered(monkeypatch, gpu_id):
    monkeypatch.setattr(access.nvml, "start", lambda: pytest.fail("it was taken for an NVIDIA GPU"))
    assert not access.has_knobs(gpu_id)
    assert isinstance(access.open_knobs(gpu_id), NoKnobs)
    with pytest.raises(Unavailable, match="not a GPU that can be steered"):
        access.access(gpu_id)


@pytest.mark.parametrize("gpu_id", [UUIDS[0], "GPU-unknown-0", "MIG-x", "MIG-GPU-cc44-3/1/0", "AMD-0"])
def test_the_driver_decides_for_nvidia_and_amd_ids(gpu_id):
    assert access.has_knobs(gpu_id)
