"""What is found in the kernel's device tree: AMD's cards and their order, Intel's cards, and a Jetson's rails."""

import json
import shutil

import pytest

from tests.standin import amdgpu
from tests.standin.amdgpu import MI250, MI300A, MI300X, RADEON, gpu_id, plant, plant_pci
from wattsmith.core.errors import DeviceLost, Unavailable, WattsmithError
from wattsmith.core.setting import SupportedSettings
from wattsmith.devices import amd, intel, jetson, kfd
from wattsmith.devices.amd_knobs import AmdKnobs
from wattsmith.devices.base import Control, Identity
from wattsmith.meter.gauge import Gauge

PAIR = ({"model": MI250}, {"model": MI250, "second": True})
ORIN_AGX = {"VDD_GPU_SOC": 400, "VDD_CPU_CV": 200, "VIN_SYS_5V0": 800}
ORIN_NANO = {"VDD_IN": 1400, "VDD_CPU_GPU_CV": 600, "VDD_SOC": 300}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("WATTSMITH_SYSFS", str(tmp_path / "sys"))
    for variable in (*kfd.VARIABLES, "WATTSMITH_READ_ONLY"):
        monkeypatch.delenv(variable, raising=False)
    return tmp_path / "sys"


def fit(root, *cards):
    """The files, as they stand at first."""
    driver = amdgpu.Driver(root, cards)
    driver.stop()
    return driver


def seen():
    try:
        return [int(gpu.identity.label.split()[-1]) for gpu in amd.visible_gpus()]
    except Unavailable as error:
        return str(error)


def test_visible_devices_count_in_rocms_order(root, monkeypatch):
    fit(root, {"node": 2}, {"node": 0}, {"hidden": True, "node": 1}, {"node": 3})
    for variables, cards in [
        ({}, [0, 1, 3]),
        ({"ROCR": "0"}, [1]),
        ({"ROCR": "2, 1"}, [0, 3]),
        ({"ROCR": "0,7,1"}, [1]),
        ({"ROCR": "0,0,1"}, [1]),
        ({"HIP": "0,0,1"}, [0, 1]),
        ({"ROCR": "GPU-ab03,0"}, [1, 3]),
        ({"ROCR": "2,1", "HIP": "1"}, [0]),
        ({"CUDA": "2"}, [3]),
        ({"CUDA": "2", "HIP": "0"}, [1]),
        *(({"ROCR": value}, None) for value in ("", "-1", "GPU-ab", "GPU-XX", "GPU-", "²")),
    ]:
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(f"{name}_VISIBLE_DEVICES", value)
            assert seen() == cards if cards else "selects no AMD GPU" in seen(), variables


def test_without_kfd_all_are_measured_and_none_is_steered(root, monkeypatch):
    fit(root, {"in_kfd": False}, {"in_kfd": False})
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert [(gpu.power_w(), gpu.supported()) for gpu in amd.visible_gpus()] == [(50, SupportedSettings())] * 2


def test_a_container_has_only_the_cards_in_its_dev(root):
    fit(root, {}, {})
    (root.parent / "dev/dri/renderD128").unlink()
    assert seen() == [1]
    shutil.rmtree(root.parent / "dev/dri")
    assert "/dev/kfd" in seen()


def test_dies_are_paired_and_their_processes_joined(root):
    fit(root, *PAIR, PAIR[0], PAIR[1] | {"other_pid": 77})
    first, second = amd.visible_gpus()
    assert (first.identity.id, second.identity.id) == (gpu_id(0), gpu_id(2))
    assert (first.status().pids, second.status().pids, second.status().split) == (set(), {77}, None)
    assert first.supported() == SupportedSettings(power_limit_w=(300, 100))


def test_a_second_die_alone_has_no_energy(root):
    fit(root, PAIR[1])
    (gpu,) = amd.visible_gpus()
    assert (gpu.power_w(), gpu.counter_j(), gpu.supported()) == (None, None, SupportedSettings())


def test_a_partitioned_card_counts_once(root, monkeypatch):
    fit(root, {"model": MI300X, "partitions": 2})
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1")
    (gpu,) = amd.visible_gpus()
    assert "partitions" in gpu.status().split


def test_memory_without_a_queue_is_a_process_too(root):
    plant(fit(root, {}, {}).kfd / "proc/42", {"vram_1000": 0, "vram_1001": 4096})
    assert [gpu.status().pids for gpu in amd.visible_gpus()] == [set(), {42}]


def test_the_energy_counter_in_each_layout(root):
    fit(root, {}, *({"model": MI300X, "revision": revision} for revision in range(4, 9)), {"model": RADEON})
    assert [gpu.counter_j() for gpu in amd.visible_gpus()] == [1e5] * 6 + [None]


@pytest.mark.parametrize(
    ("traits", "clocks", "limits"),
    [
        ({"ceiling": 1410, "cap_w": 250}, (1410, 1400, 525), (250, 100)),
        ({"lowest_w": 0, "level": "perf_determinism"}, (), (300, 100)),
        ({"cap_w": 320, "model": RADEON, "ceiling": 3100}, (), None),
        ({"model": MI300A, "apu": True}, (1500, 1475, 525), None),
        ({"table": "OD_SCLK:\n0:        300MHz        750mV\n1:        600MHz        769mV"}, (), (300, 100)),
        ({"table": "OD_SCLK_OFFSET:\n0Mhz\nOD_MCLK:\n0: 97Mhz\n1: 1258MHz"}, (), (300, 100)),
        ({"table": "GFXCLK:\n0: 500Mhz \n1: 1700Mhz *"}, (), (300, 100)),
    ],
)
def test_only_what_can_be_put_back_is_offered(root, traits, clocks, limits):
    fit(root, traits)
    supported = amd.visible_gpus()[0].supported()
    assert (supported.core_mhz[:2] + supported.core_mhz[-1:], supported.power_limit_w) == (clocks, limits)


def test_garbled_files_are_missing_readings_and_a_card_that_goes_is_lost(root):
    (die,) = fit(root, {}).dies
    (gpu,) = amd.visible_gpus()
    for junk in (b"", b"\xff\xff\x01\x03", b"-22", b"N/A", b"\xff\xff\x01\x03" + b"\xff" * 120):
        plant(die.folder, dict.fromkeys(die.readings(), junk))
        readings = (gpu.counter_j(), gpu.power_w(), gpu.temperature_c(), *vars(gpu.activity()).values())
        assert set(readings) == {None} and gpu.supported() == SupportedSettings()
    (root / "bus/pci/drivers/amdgpu" / die.address).unlink()
    with pytest.raises(DeviceLost):
        gpu.power_w()


def test_a_write_follows_no_link_and_makes_no_file(root):
    cap, other = fit(root, {}).dies[0].folder / "hwmon/hwmon3/power1_cap", root.parent / "other"
    other.write_text("kept")
    for prepare in (cap.unlink, lambda: cap.symlink_to(other)):
        prepare()
        with pytest.raises(WattsmithError):
            AmdKnobs(gpu_id(0)).write(Control.POWER_LIMIT, (200_000,))
    assert other.read_text() == "kept"


def test_a_name_comes_from_the_list_of_pci_ids(root):
    fit(root, {"model": RADEON}, {"model": 0x1234, "apu": True})
    plant(root.parent, {"usr/share/misc/pci.ids": "#\n1002  AMD\n# note\n\t744c  Navi 31\n1003  Other\n\t1234  Modem"})
    assert [gpu.identity.name for gpu in amd.visible_gpus()] == ["AMD Navi 31", "AMD GPU 1234"]


def test_time_asleep_counts_as_no_energy():
    class Dozing:
        identity = Identity("id", "name", "gpu", "GPU 0", 0.1)

        def asleep(self):
            return not 10 < now_s <= 20

        def counter_j(self):
            return None

        def power_w(self):
            return 100.0

        def rated_w(self):
            return None

    gauge, now_s = Gauge(Dozing()), 0
    gauge.sample(now_s)
    start = gauge.totals()
    for now_s in range(1, 41):
        gauge.sample(now_s)
    measurement = gauge.since(start)
    assert (measurement.energy_j, measurement.duration_s) == (1000, 40) and "down for 75%" in measurement.note


def fit_intel(root, driver, bus, files):
    return plant_pci(root, driver, f"feed:{bus:02x}:00.0", 140 + bus, {"vendor": "0x8086", "device": "0xe20b"} | files)


def monitor(number, name, **files):
    return {f"hwmon/hwmon{number}/{file}": value for file, value in (files | {"name": name}).items()}


def test_intel_reads_the_widest_sensor_once(root):
    fit_intel(root, "i915", 0, {})
    tiles = monitor(1, "i915_gt0", energy1_input=1) | monitor(2, "i915", energy1_input=7_000_000, power1_max=0)
    fit_intel(root, "i915", 1, tiles | {"drm/card1/gt_act_freq_mhz": 2100})
    both = monitor(3, "xe", energy1_input=9_000_000, energy2_input=5, power1_max=190_000_000, temp2_input=55000)
    fit_intel(root, "xe", 2, both | {"tile0/gt0/freq0/act_freq": 2400})
    fit_intel(root, "xe", 3, monitor(4, "xe", energy2_input=3_000_000))
    assert [
        (gpu.identity.covers, gpu.counter_j(), gpu.activity().core_mhz, gpu.status().power_limit_w, gpu.temperature_c())
        for gpu in intel.gpus()
    ] == [
        ("the whole device", 7, 2100, None, None),
        ("the whole card", 9, 2400, 190, 55),
        ("the GPU's package", 3, None, None, None),
    ]


def fit_jetson(root, milliamps, model="NVIDIA Jetson Orin\0"):
    chip = root / "bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1"
    plant(root, {"firmware/devicetree/base/model": model.encode()})
    plant(root / "class/devfreq/17000000.ga10b", {"cur_freq": 612_000_000, "device/load": 875})
    plant(chip, {"in7_label": "sum of shunt voltages", "in7_input": 4000, "curr4_input": 9999})
    for channel, (label, current) in enumerate(milliamps.items(), 1):
        plant(chip, {f"in{channel}_label": label, f"in{channel}_input": 5000, f"curr{channel}_input": current})


@pytest.mark.parametrize(
    ("milliamps", "model", "found"),
    [
        (
            ORIN_AGX,
            "",
            [("the GPU and SoC (rail VDD_GPU_SOC)", 2), ("the CPU and vision engines (rail VDD_CPU_CV)", 1)],
        ),
        (ORIN_NANO, "", [("the CPU, GPU and vision engines (rail VDD_CPU_GPU_CV)", 3)]),
        ({"VDD_IN": 1000, "VDD_CPU": 200}, "Jetson", [("the whole board (rail VDD_IN)", 5)]),
        ({"VDD_IN": 1000, "VDD_CPU": 200}, "Another board", []),
    ],
)
def test_a_jetsons_rails_never_overlap(root, milliamps, model, found):
    fit_jetson(root, milliamps, model)
    assert [(rail.identity.covers, rail.power_w()) for rails in jetson.rails() for rail in rails] == found


def test_an_older_jetson_gives_milliwatts(root):
    rails = {"rail_name_0": "POM_5V_IN", "in_power0_input": 4000, "rail_name_1": "POM_5V_GPU", "in_power1_input": 1500}
    plant(root / "bus/i2c/drivers/ina3221x/6-0040/iio:device0", rails)
    assert [gpu.power_w() for gpu in jetson.rails()[0]] == [1.5]


def test_a_jetson_is_measured_by_its_rails_and_not_by_nvml(machine):
    machine.fit(no_power=1, no_counter=1)
    fit_jetson(machine.sysfs, ORIN_AGX)
    done = machine.wattsmith("run", "--json", "result.json", "--", "sleep", "0.7")
    result = machine.result()
    assert "Only measuring: Jetson GPU has sensors only" in done.stderr and not machine.run_dir.exists()
    assert [(one["kind"], one["vendor"]) for one in result["devices"]] == [("gpu", "nvidia"), ("cpu", "nvidia")]
    assert (result["mean_power_w"], result["cpu_energy_j"]) == pytest.approx((2, result["duration_s"]), rel=0.02)
    assert result["timeline"][0]["achieved_core_mhz"] == 612
    checks = json.loads(machine.wattsmith("doctor", "--json", "-").stdout)["checks"]
    assert {"it has sensors only", "rails: VDD_CPU_CV"} <= {check["finding"] for check in checks}


def test_an_intel_card_does_not_keep_an_nvidia_one_from_being_steered(machine):
    fit_intel(machine.sysfs, "xe", 1, monitor(1, "xe", energy1_input=1))
    machine.start()
    machine.until_steered()
    assert [gpu["steered"] for gpu in machine.finish()["devices"]] == [True, False] and machine.as_found


def test_intel_cards_that_a_mask_chooses_among_are_not_claimed_as_the_jobs_alone(machine):
    machine.fit(0)
    for bus in (1, 2):
        fit_intel(machine.sysfs, "xe", bus, monitor(bus, "xe", energy1_input=1))
    assert [gpu["shared"] for gpu in machine.measure("true")[0]["devices"]] == [False, False]
    machine.env["ZE_AFFINITY_MASK"] = "1"
    result, said = machine.measure("true")
    assert [gpu["shared"] for gpu in result["devices"]] == [True, True] and "ZE_AFFINITY_MASK" in said
