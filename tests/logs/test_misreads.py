"""Layouts that could pass for others. As in test_formats, GPU 0 uses 600 J and GPU 1 300 J."""

import numpy as np
import pytest

from tests.logs.test_formats import FORMATS, ONE, TWO, WATTS, energies, log, run, small_blocks
from wattsmith.core.errors import BadInput

A_AND_B, HALVES = {"a/0": 600, "b/0": 300}, {"0": 300, "1": 300}


def one(top, row, **around):
    return log(row, top + "\n", gpus=1, **around)


def afterburner(names, units, row, by_name=False):
    stamp = "15-01-2026 09:30:00"
    top = f"00, {stamp}, Hardware monitoring log v1.6 \n01, {stamp}, Card A,Card B\n"
    top += f"02, {stamp}, " + ",".join(name.ljust(20) for name in names) + "\n"
    for at, unit in enumerate(units):
        top += f"03, {stamp}, {names[at] if by_name else at:<20},{unit:20},0.000   ,300.000   ,10\n"
    return log("80, 15-01-2026 09:30:0{s}, " + row.replace(",", "    ,") + "   ", top, gpus=1)


def machines(top, row, names="ab", joined=False):
    rows = [
        (name, row.format(s=s, m=name, w=watts // (at + 1), late=s + 0.37 * at, e=1768469400 + s))
        for s, watts in enumerate(WATTS)
        for at, name in enumerate(names)
    ]
    return "".join(f"{line}\n" for line in [top, *(line for _, line in (sorted(rows) if joined else rows))])


# name: content, energies, the columns that are read, options
READ = {
    "unpadded minutes": (one("Date,Time,GPU Power [W],", "7.4.2026,14:3:2{s}.250,{w},"), ONE, ["GPU Power [W]"]),
    "unpadded seconds": (one("Date;Time;GPU Power [W]", "7.4.2026;9:41:{s},125;{w},0"), ONE, ["GPU Power [W]"]),
    "units in words": (one("time,power", "{s} sec,{w} watts"), ONE, ["power"]),
    "unpadded, no date": (one("time,power", "0:0:{s},{w}"), ONE, ["power"]),
    "unpadded, no heading": (log("2026-4-7 9:5:{s}, {w} W", gpus=1), ONE, ["column 2"]),
    "hwinfo's footer": (
        one("Date,Time,GPU Power [W],", "7.4.2026,9:3:{s}.5,{w},") + "Date,Time,GPU Power [W],\n,,GPU [#0]: X1,\n",
        ONE,
        ["GPU Power [W]"],
    ),
    "radeon rails": (
        one(
            "Time,GPU Core Power (VDDCR_GFX) [W],GPU ASIC Power [W],Total Board Power (TBP) [W],GPU Power Maximum [W]",
            "{s},40,{half},{w},900",
        ),
        ONE,
        ["Total Board Power (TBP) [W]"],
    ),
    "geforce rails": (
        one("Time,GPU Core (NVVDD) Output Power [W],GPU 8-pin #1 Input Power [W],GPU Power [W]", "{s},40,{half},{w}"),
        ONE,
        ["GPU Power [W]"],
    ),
    "gpu-z": (
        one(
            "   Date   , GPU Chip Power Draw [W] , Board Power Draw [W] , Power Consumption (%) [% TDP] ,",
            "2026-01-15 09:30:0{s} ,   {half}.0   ,   {w}.0   ,   70.1   ,",
        ),
        ONE,
        ["Board Power Draw [W]"],
    ),
    "the larger of two names": (
        one("time,GPU Chip Power [W],Total Graphics Power [W]", "{s},{half},{w}"),
        ONE,
        ["Total Graphics Power [W]"],
    ),
    "a card named for its bus": (one("time,A100 PCIe power", "{s},{w}"), ONE, ["A100 PCIe power"]),
    "a total over one GPU's limit": (one("time,total_power,power_limit", "{s},{w},50"), ONE, ["total_power"]),
    "a word without a heading": (one("time,power", "{s},{w},train"), ONE, ["power"]),
    "two models without ids": (log("{smi}.12{g},X{g},{w}", "timestamp,name,power\n"), TWO, ["power"]),
    "parts and their total": (one("time,core_w,mem_w,total_w", "{s},{half},{half},{w}"), ONE, ["total_w"]),
    "a part by request": (one("time,core_w,total_w", "{s},{w},900"), ONE, ["core_w"], "--columns", "core_w"),
    "afterburner": (afterburner(["GPU usage", "Power", "Power limit"], "%W ", "{u},{w}.0,0.000"), ONE, ["Power"]),
    "afterburner, picked": (afterburner(["Fan", "Power"], "%W", "{u},{w}"), ONE, ["Power"], "--columns", "Power"),
    "afterburner, one sensor": (afterburner(["Power"], "W", "{w}.000", by_name=True), ONE, ["Power"]),
    "afterburner, two cards": (
        afterburner(["GPU1 power", "GPU2 power", "CPU power"], "WWW", "{w},{half},40"),
        {"1": 600, "2": 300},
        ["GPU1 power", "GPU2 power"],
    ),
    "other record codes": (one("1,time,power_w", "2,{epoch},{w}"), ONE, ["power_w"]),
    "date -Ins": (one("time,util,power", "2026-01-15T09:30:0{s},100000000+02:00,{u}, {w}"), ONE, ["power"]),
    "date -Ins, no heading": (log("2026-01-15T09:30:0{s},500000000Z,{g},{w} W"), TWO, ["column 3"]),
    "python's logging": (log("2026-01-15 09:30:0{s},12{g},{g},{w}.0", "time,gpu,power\n"), TWO, ["power"]),
    "three digits that are a cell": (one("time,power,util", "2026-01-15 09:30:0{s},{w},{u}"), ONE, ["power"]),
    "named GPUs": (one("t,GPU0,GPU1", "{s},{w},{half}"), TWO, ["GPU0", "GPU1"], "--columns", "GPU0,GPU1"),
    "named cards and time": (
        one("when,left,right", "{s},{w},{half}"),
        {"left": 600, "right": 300},
        ["left", "right"],
        *("--columns", "when,left,right"),
    ),
    "named GPUs, no time": (
        one("GPU0,GPU1", "{w},{half}"),
        TWO,
        ["GPU0", "GPU1"],
        *("--columns", "GPU0,GPU1", "--interval", "1"),
    ),
    "named powers of unlike headings": (
        one("time,gpu_a_power,b_watts", "{s},{w},{half}"),
        {"gpu_a_power": 600, "b_watts": 300},
        ["gpu_a_power", "b_watts"],
        *("--columns", "gpu_a_power,b_watts"),
    ),
    "two names of one power": (
        one("time,power.draw,power.draw.instant", "{s},{w},{w}"),
        ONE,
        ["power.draw"],
        *("--columns", "power.draw,power.draw.instant"),
    ),
    "grafana": (one('"Time","GPU 0","GPU 1"', "{smi},{w} W,{half} W"), TWO, ["GPU 0", "GPU 1"]),
    "each card its own column": (
        one("time,gpu,average_socket_power,current_socket_power", "{s},0,{w},N/A\n{s},1,N/A,{half}"),
        TWO,
        ["current_socket_power", "average_socket_power"],
    ),
    "each card its own, or nothing": (
        one("time,index,power.draw,power.draw.instant", "{s},0,{w},7\n{s},1,,{half}"),
        TWO,
        ["power.draw", "power.draw.instant"],
    ),
    **{
        f"a row called {word}": (log("{s},{g},{w}", "time,gpu,power\n", after=f"{{s}},{word},450\n"), TWO, ["power"])
        for word in ("Total", "all", "SUM", "Average", "Gesamt", "-1", "All GPUs", "cpu", "")
    },
    "zero in the other card's column": (
        one("time,gpu,current_socket_power,average_socket_power", "{s},0,0,{w}\n{s},1,{half},65535"),
        TWO,
        ["current_socket_power", "average_socket_power"],
    ),
    "a total with a number": (one("time,gpu,power", "{s},0,{half}\n{s},1,{half}\n{s},99,{w}.5"), HALVES, ["power"]),
    "a named total": (
        one("t,GPU0,GPU1,Total", "{s},{half},{half},{w}"),
        HALVES,
        ["GPU0", "GPU1", "Total"],
        *("--columns", "GPU0,GPU1,Total"),
    ),
    "a total beside one GPU": (one("time,gpu,power", "{s},0,{w}\n{s},Total,{w}"), ONE, ["power"]),
    "a total known by its sum": (
        one("time,card,power", "{s},left,{half}\n{s},right,{half}\n{s},both,{w}"),
        {"left": 300, "right": 300},
        ["power"],
    ),
    "a total for each host": (
        one("time,host,gpu,power", "{s},a,0,{w}\n{s},a,total,{w}\n{s},b,0,{half}\n{s},all,all,999"),
        A_AND_B,
        ["power"],
    ),
    "a total at the foot": (one("time,power", "{s},{w}") + "Total,700\nMean,175\n", ONE, ["power"]),
    "a total alone": (one("time,gpu,power", "{s},all,{w}"), {"all": 600}, ["power"]),
    "servers": (machines("time,server,gpu,power", "{s},{m},0,{w}"), A_AND_B, ["power"]),
    "machines of any name": (machines("time,gpu,power,Rechner", "{s},0,{w},{m}"), A_AND_B, ["power"]),
    "machines out of step": (machines("time,site,gpu,power", "{late},{m},0,{w}"), A_AND_B, ["power"]),
    "machines one after the other": (machines("src,time,gpu,power", "{m},{e},0,{w}", joined=True), A_AND_B, ["power"]),
    "machines by number": (machines("time,rank,gpu,power", "{s},{m},0,{w}", "12"), {"1/0": 600, "2/0": 300}, ["power"]),
    "machines by address": (
        machines("time,ip,gpu,power", "{late},10.0.0.{m},0,{w}", "12"),
        {"10.0.0.1/0": 600, "10.0.0.2/0": 300},
        ["power"],
    ),
    "machines without ids": (machines("time,where,power", "{s},{m},{w}"), {"a": 600, "b": 300}, ["power"]),
    "pods that differ": (machines("time,pod,gpu,power", "{late},{m},0,{w}"), A_AND_B, ["power"]),
    "pods on one GPU": (one("time,pod,gpu,power", "{s},a,0,{w}\n{s},b,0,{w}"), ONE, ["power"]),
    "a row for each rail": (one("time,rail,power", "{s},board,{w}\n{s},core,{half}"), {"board": 600}, ["power"]),
    "a lost label": ("t,uuid,index,power\n0,a,0,100\n1,a,0,200\n2,N/A,0,300\n3,N/A,0,100\n", ONE, ["power"]),
    "phases are no machines": ("time,what,power\n0,a,100\n1,a,200\n2,b,300\n3,b,100\n", ONE, ["power"]),
    "nor is a reading that alternates": ("time,x,power\n0,1,100\n1,2,200\n2,1,300\n3,2,100\n", ONE, ["power"]),
    "nor are processes": (one("time,gpu,pid,power", "{s},0,41,{w}\n{s},0,42,{w}"), ONE, ["power"]),
}


@pytest.mark.parametrize("name", READ)
def test_the_right_column_and_rows_are_read(tmp_path, monkeypatch, name):
    content, expected, columns, *options = READ[name]
    result = run(tmp_path, content, *options)
    assert (energies(result), result["columns"], round(result["duration_s"])) == (expected, columns, 3)
    small_blocks(monkeypatch, 8)
    assert energies(run(tmp_path, content.replace("\n", "\r\n"), *options)) == expected


def rows_of(label, start_s, count, watts, row="{s},{m},0,{w}"):
    return "".join(row.format(s=start_s + s, m=label, w=watts) + "\n" for s in range(count + 1))


@pytest.mark.parametrize("count", [10, 1200])
@pytest.mark.parametrize(("start_s", "again"), [(0, False), (3, True), (-5000, False), (1260, False), (9000, True)])
def test_machines_whose_logs_were_joined(tmp_path, monkeypatch, count, start_s, again):
    top = "time_s,site,gpu,power,name\n"
    first = top + rows_of("a", 0, count, 100, "{s},{m},0,{w},X1")
    small_blocks(monkeypatch, 700)
    result = run(tmp_path, first + top * again + rows_of("b", start_s, count, 200, "{s},{m},0,{w},X2"))
    joules = {gpu["name"]: gpu["energy_j"] for gpu in result["devices"]}
    assert joules == {"X1": 100 * count, "X2": 200 * count} and list(energies(result)) == ["a/0", "b/0"]


@pytest.mark.parametrize("names", ["ab", "12"])
def test_a_machine_that_joins_late(tmp_path, names):
    both = (rows_of(name, s, 0, 100) for s in range(1200, 1301) for name in names)
    result = run(tmp_path, "time,rank,gpu,power\n" + rows_of(names[0], 0, 1199, 100) + "".join(both))
    assert energies(result) == {f"{names[0]}/0": 130_000, f"{names[1]}/0": 10_000}


def test_joined_machines_whose_gpus_take_turns(tmp_path):
    row = "{s}.001,{m},{w}\n{s}.002,{m},50"
    result = run(tmp_path, "time,site,power\n" + rows_of("a", 0, 20, 100, row) + rows_of("b", 500, 20, 200, row))
    assert energies(result) == {"a/0": 2000, "a/1": 1000, "b/0": 4000, "b/1": 1000}


@pytest.mark.parametrize(("column", "start_s", "joules"), [("what", 1201, 240_100), ("model", 9000, 240_000)])
def test_later_work_is_no_other_machine(tmp_path, column, start_s, joules):
    content = f"time,{column},gpu,power\n" + rows_of("a", 0, 1200, 100) + rows_of("b", start_s, 1200, 100)
    assert energies(run(tmp_path, content)) == {"0": joules}


def merged(offsets_s, watts, ids=True, skew_s=0.0, jitter_s=0.002, wander_w=0.0):
    """Each machine's rows of one GPU, as they reach a shared file."""
    random, rows = np.random.default_rng(0), []
    for at, (offset_s, level_w) in enumerate(zip(offsets_s, watts, strict=True)):
        times_s = np.arange(300) + offset_s + random.normal(0, jitter_s, 300)
        powers_w = (
            level_w + random.normal(0, 1, 300) + np.convolve(random.normal(0, wander_w, 309), np.ones(10), "valid")
        )
        rows += [
            (s, f"{s + 100 + at * skew_s:.3f},{'0,' * ids}{w:.2f}\n") for s, w in zip(times_s, powers_w, strict=True)
        ]
    return f"time_s,{'gpu,' * ids}power\n" + "".join(line for _, line in sorted(rows))


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize(
    ("offsets_s", "watts", "options"),
    [
        ((0, 0.4), (300, 100), {}),
        ((0, 0.35), (300, 300), {"wander_w": 3}),
        ((0, 0.3, 0.55), (300, 300, 290), {}),
        ((0, 0.4), (300, 100), {"skew_s": 7}),
        ((0, 0.5), (300, 200), {"wander_w": 3}),
    ],
)
def test_machines_out_of_step_are_not_merged(tmp_path, offsets_s, watts, options, ids):
    content = merged(offsets_s, watts, ids, **options)
    with pytest.raises(BadInput, match="--gpus"):
        run(tmp_path, content)
    assert len(run(tmp_path, content, "--gpus", "1")["devices"]) == 1


def test_machines_that_could_be_one_jobs_rhythm_get_a_note_and_one_late_logger_none(tmp_path):
    assert "several machines" in run(tmp_path, merged((0, 0.5), (300, 100)))["notes"][0]
    assert "several machines" in run(tmp_path, merged((0, 0.35), (300, 300)))["notes"][0]
    assert not run(tmp_path, merged((0,), (300,), jitter_s=0.1))["notes"]


def test_a_row_at_each_part_of_a_step_is_one_machines_as_is_a_counter_under_coarse_stamps(tmp_path):
    rows = "".join(f"{0.72 * n:.2f},0,300\n{0.72 * n + 0.23:.2f},0,200\n" for n in range(200))
    assert list(energies(run(tmp_path, "time_s,gpu,power\n" + rows))) == ["0"]
    rows = "".join(f"09:30:0{n // 10},{25 * n}\n" for n in range(30))
    assert energies(run(tmp_path, "time,energy_j\n" + rows)) == {"0": 725}


def test_a_torn_power_is_left_out_after_a_change_of_columns(tmp_path):
    first = "time_s,power,util\n" + "".join(f"{s},200,50\n" for s in range(5))
    second = "time_s,util,power\n" + "".join(f"{s},50,200\n" for s in range(5, 10))
    assert energies(run(tmp_path, first + second + "10,50,2")) == {"0": 1800}


REFUSED = {
    "parts only": (one("time,GPU Core Power [W],GPU SoC Power [W]", "{s},{w},9"), "power of parts only: GPU Core"),
    "a part and the machine": (one("time,GPU Core Power,System Power", "{s},{w},900"), "or GPU Core Power could be"),
    "unknown powers": (one("time,power_a,power_b", "{s},{w},{half}"), "power_a or power_b could be the power"),
    "an unknown part": (one("time,GPU Shader Power,Power", "{s},{half},{w}"), "Shader Power or Power could be"),
    "over the limit": (one("time,power.draw,power.limit", "{s},1410,300"), "1,410 W, far over the log's limit of 300"),
    "times in nanoseconds": (one("elapsed,power", "{s}000000000,{w}"), "1,000,000,000 apart.*time_ns"),
    "a wrong unit": (one("time,power_w", "{s},{mw}"), "more than any GPU draws"),
    "a cell too many": (one("time,util,power", "{s},7,{u},{w}"), "4 cells under 3 headings"),
    "bare decimal commas": (one("time,power", "09:30:0{s},{half},5"), "3 cells under 2 headings"),
    "a heading too many": (one("time gpu util power temp", "{s} {u} {w} 50"), "4 cells under 5 headings"),
    "afterburner in percent": (afterburner(["Fan", "Power"], "%%", "{u},{u}"), "no power column"),
    "picked, in percent": (afterburner(["Fan", "Power"], "%%", "{u},{u}"), "names no power", "--columns", "Power"),
    "machines that nothing names": (machines("time,gpu,power", "{s},0,{w}"), "2 rows at each time"),
    "machines in quick turns": (log("{epoch}.12{g},0,{w}", "time,gpu,power\n"), "2 rows at each time.*--gpus 1"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_implausible_reading_is_refused(tmp_path, name):
    content, said, *options = REFUSED[name]
    with pytest.raises(BadInput, match=said):
        run(tmp_path, content, *options)


def test_a_reading_far_over_the_limit_is_a_failed_one(tmp_path):
    result = run(tmp_path, "time,power,power_limit\n0,200,300\n1,4500,300\n2,200,300\n3,400,300\n")
    assert result["energy_j"] == 700 and "1 of 4 rows have no power" in result["notes"][0]


def test_a_named_column_that_is_not_read_is_said(tmp_path):
    content = one("time,power.draw,power.draw.instant,left", "{s},{w},{w},{w}")
    notes = " ".join(run(tmp_path, content, "--columns", "power.draw,power.draw.instant,left")["notes"])
    assert "To read power.draw.instant instead" in notes and "names left" in notes


def test_a_gpu_that_happens_to_draw_the_sum_is_kept_with_a_note(tmp_path):
    result = run(tmp_path, one("time,gpu,power", "{s},0,{half}\n{s},1,{half}\n{s},2,{w}"))
    assert result["energy_j"] == 1200 and "GPU 2 draws the sum" in result["notes"][0]


def appended(starts_s, top="time,gpu,power\n", again=True):
    """Each run is 60 s at 100 W on each of two GPUs."""
    runs = ("".join(f"{start_s + s},{gpu},100\n" for s in range(61) for gpu in (0, 1)) for start_s in starts_s)
    return top + (top if again else "").join(runs)


@pytest.mark.parametrize(
    ("starts_s", "again"),
    [((0, 86_400), True), ((0, 86_400), False), ((0, 400, 4000), False), ((0, 75), True), ((0, 0, 0), True)],
)
def test_nothing_is_counted_between_runs(tmp_path, monkeypatch, starts_s, again):
    small_blocks(monkeypatch, 100)
    result = run(tmp_path, appended(starts_s, again=again))
    assert [part["energy_j"] for part in result["runs"]] == [12_000] * len(starts_s)
    assert (result["energy_j"], result["duration_s"]) == (12_000 * len(starts_s), 60 * len(starts_s))
    assert {(gpu["mean_power_w"], gpu["gap_count"]) for gpu in result["devices"]} == {(100, 0)}
    assert f"{len(starts_s)} runs" in " ".join(result["notes"])


def test_afterburners_sessions_may_differ_in_their_sensors(tmp_path):
    later = afterburner(["Power", "Fan"], "W%", "{w},{u}").replace("09:30", "09:31")
    result = run(tmp_path, afterburner(["Fan", "Power"], "%W", "{u},{w}") + later)
    assert [part["energy_j"] for part in result["runs"]] == [600, 600]


@pytest.mark.parametrize("name", ["smi", "smi no index", "dmon -o DT -s up", "tegrastats", "smi table"])
def test_any_tools_runs_a_day_apart(tmp_path, name):
    content, _, _, expected, _ = FORMATS[name]
    later = content.replace("/15 ", "/16 ").replace("0115", "0116").replace("-15-", "-16-").replace("Jan 15", "Jan 16")
    assert energies(run(tmp_path, content + later)) == {gpu: 2 * joules for gpu, joules in expected.items()}


def test_many_short_runs_are_no_rounds_of_gpus(tmp_path):
    rows = (f"{3600 * hour + tick / 10},100\n" for hour in range(5) for tick in range(21))
    assert energies(run(tmp_path, "time,power\n" + "".join(rows))) == {"0": 1000}


@pytest.mark.parametrize("step_s", [120, 600])
def test_slow_rounds_of_gpus_are_no_runs(tmp_path, step_s):
    rows = (f"{step_s * turn + 0.03 * gpu:.2f},100\n" for turn in range(11) for gpu in range(4))
    assert energies(run(tmp_path, "time_s,power\n" + "".join(rows))) == dict.fromkeys("0123", 1000 * step_s)


def test_a_logger_that_was_slowed_down_still_measures(tmp_path):
    rows = (f"{s},0,100\n" for s in (*range(100), *range(100, 3101, 600), 90_000, 90_001))
    assert run(tmp_path, "time,gpu,power\n" + "".join(rows))["energy_j"] == 310_100


def test_a_short_gap_is_counted_and_so_is_a_long_one_by_request(tmp_path):
    assert run(tmp_path, appended((0, 75), again=False))["energy_j"] == 27_000
    assert run(tmp_path, appended((0, 1000)), "--max-gap", "1000")["energy_j"] == 212_000
    assert run(tmp_path, appended((0, 75), again=False), "--max-gap", "5")["energy_j"] == 24_000


def test_a_heading_above_every_sample_begins_no_run(tmp_path):
    assert run(tmp_path, "".join(f"time,power\n{s},100\n" for s in (0, 1, 2, 3, 13, 14, 15)))["energy_j"] == 1500


def test_a_tool_that_repeats_its_heading_may_still_change_it(tmp_path, monkeypatch):
    small_blocks(monkeypatch, 50)
    tops = ["time,power,temp"] * 300 + ["time,temp,power"] * 50 + ["time,power,temp"] * 50
    cells = {"time,power,temp": "100,50", "time,temp,power": "50,100"}
    rows = (f"{top}\n{2 * n},{cells[top]}\n{2 * n + 1},{cells[top]}\n" for n, top in enumerate(tops))
    assert run(tmp_path, "".join(rows))["energy_j"] == 79_900


def test_parts_of_appended_runs_add_up(tmp_path):
    content = appended((0, 1000))
    parts = [run(tmp_path, content, *ends) for ends in (("--to", "500"), ("--from", "500", "--to", "1029.5"))]
    assert [(part["energy_j"], part["duration_s"]) for part in parts] == [(12_000, 60), (5900, 29.5)]
    with pytest.raises(BadInput, match="two samples in this time"):
        run(tmp_path, content, "--from", "100", "--to", "200")
