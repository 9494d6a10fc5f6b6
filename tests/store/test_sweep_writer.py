"""A sweep file through crashes, spreadsheets and other people's rows."""

import csv
import gzip
import re
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from wattsmith.core.errors import BadInput, Busy
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.core.trial import Span, SweepTrial
from wattsmith.store.appending import Appender
from wattsmith.store.columns import column_of
from wattsmith.store.sweep import read_sweep
from wattsmith.store.sweep_writer import HEADINGS, Conditions, SweepWriter, param_headings

CONDITIONS = Conditions("Card", 2, Span.STEPS)
FOUND = SweepTrial(AS_FOUND, 12.125, 250.5, Setting(1500, 5000, 300), {"dram_active": 0.375}, steps=1200)
LOWER = SweepTrial(Setting(1200), 13.5, 180.25, Setting(1200, 5000, 300), {"gpu_utilization": 98}, steps=1200)


@contextmanager
def writing(path, workload="größe", digest="sha256:1"):
    with closing(Appender(path, HEADINGS, lambda _: None)) as file:
        yield SweepWriter(file, workload, workload, digest)


def add(path, *trials, **names):
    """Returns the trials that were there before."""
    with writing(path, **names) as writer:
        before = list(writer.trials)
        for trial in trials:
            writer.append(trial, CONDITIONS)
    return before


def repeats(path):
    return {one.name: [len(point.repeats) for point in one.points] for one in read_sweep(str(path)).workloads}


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "sweep.csv"
    add(path, FOUND, LOWER)
    return path


def test_a_file_cut_at_any_byte_loses_no_whole_row(path):
    data = path.read_bytes()
    ends = [match.start() for match in re.finditer(b"\n", data)]
    near_ends = [end + step for end in ends for step in range(-2, 7)]
    for size in {*range(0, len(data), 13), *near_ends}:
        path.write_bytes(data[:size])
        whole = [FOUND, LOWER][: sum(end <= size for end in ends[1:])]
        assert add(path, FOUND) == whole, size
        assert add(path) == [*whole, FOUND]


def semicolons(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";"))


SAVED = {
    "excel": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "german": lambda text: semicolons(text).encode("cp1252"),
    "unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "no last newline": lambda text: text.rstrip().encode(),
    "a column of notes": lambda text: text.replace("format\n", "format,notes\n").replace(",1\n", ",1,\n")[:-1].encode(),
    "columns reversed": lambda text: "".join(
        ",".join(row.split(",")[::-1]) + "\n" for row in text.splitlines()
    ).encode(),
    "title": lambda text: f"Monday\n\n{text}\n\n".encode(),
    "power cut": lambda text: text.encode() + bytes(100),
}


@pytest.mark.parametrize("form", SAVED)
def test_it_goes_on_in_the_form_that_was_saved(path, form):
    saved = SAVED[form](path.read_text())
    path.write_bytes(saved)
    assert add(path, LOWER, FOUND) == [FOUND, LOWER]
    assert add(path) == [FOUND, LOWER, LOWER, FOUND]
    assert path.read_bytes().startswith(saved.rstrip(b"\0"))
    assert repeats(path) == {"größe": [2, 2]}


def test_the_decimal_comma_is_kept_where_every_power_has_three_decimals(tmp_path):
    path, trial = tmp_path / "sweep.csv", replace(FOUND, time_s=12.3457, power_w=250.123)
    add(path, trial)
    path.write_text(semicolons(path.read_text()).replace("250,1230", "250,123"))
    add(path, trial)
    assert add(path) == [trial, trial] and repeats(path) == {"größe": [2]}


def test_a_file_saved_in_the_midst_of_a_sweep_gets_the_later_trials(path):
    with writing(path) as writer:
        draft = path.with_name("draft")
        draft.write_text(semicolons(path.read_text()))
        draft.replace(path)
        writer.append(LOWER, CONDITIONS)
        with pytest.raises(Busy, match="another sweep"):
            add(path)
    assert add(path) == [FOUND, LOWER, LOWER]
    assert ";13,5;" in path.read_text().splitlines()[-1]


def test_a_file_from_elsewhere_gains_columns_and_keeps_its_cells(path):
    path.write_text('workload,core_mhz,time_s,energy_j,remark\nold,1500,2,500,"a, b"\nold,1200,2.5,450,')
    path.chmod(0o640)
    add(path, FOUND, LOWER)
    assert repeats(path) == {"old": [1, 1], "größe": [1, 1]}
    assert (next(csv.DictReader(path.read_text().splitlines()))["remark"], path.stat().st_mode & 0o777) == (
        "a, b",
        0o640,
    )
    with pytest.raises(BadInput, match="row 2 holds old from another command"):
        add(path, workload="old")


def test_nothing_is_written_under_a_heading_that_only_suggests_its_column(path):
    path.write_text(text := "workload,core_mhz,time_s,Total power\nold,1500,2,900\nold,1200,2.5,700\n")
    with pytest.raises(BadInput, match="under Total power"):
        add(path, FOUND)
    assert path.read_text() == text
    path.write_text("workload,core_mhz,time_s,power_w,TDP\nold,1500,2,250,300\nold,1200,2.5,200,300\n")
    add(path, FOUND, LOWER)
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert [row["TDP"] for row in rows] == ["300", "300", "", ""] and "power_limit_w" in rows[0]


def test_a_table_typed_with_spaces_stays_readable(path):
    path.write_text("workload  core_mhz  time_s  power_w\nold       1500      2       250\n")
    add(path, FOUND, LOWER)
    assert add(path) == [FOUND, LOWER] and repeats(path) == {"old": [1], "größe": [1, 1]}


@pytest.mark.parametrize("name", ["=1+1", "-x", "@a", "+b", "'quoted", "# hash", 'a,"b"'])
def test_names_stay_text(path, name):
    add(path, FOUND, workload=name)
    assert list(csv.reader(path.read_text().splitlines()))[-1][0][0] not in "=+-@"
    assert add(path, workload=name) == [FOUND] and name in repeats(path)


def test_a_row_that_is_deleted_or_marked_is_measured_again_under_its_number(path):
    add(path, LOWER, replace(LOWER, problem="core"))
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([lines[0], lines[1].replace(",0,Card", ",1,Card"), *lines[3:]]))
    assert [trial.problem for trial in add(path, FOUND, LOWER)] == [None, "core"]
    assert [row["repeat"] for row in csv.DictReader(path.read_text().splitlines())] == ["1", "2", "3", "1", "1"]
    assert repeats(path) == {"größe": [2, 1]}


@pytest.mark.parametrize("text", ["import torch\nprint(1)", "time_s,power_w\n1,2", "w"])
def test_another_kind_of_file_is_left_alone(path, text):
    path.write_text(text + "x")
    with pytest.raises(BadInput):
        add(path, FOUND)
    assert path.read_text() == text + "x"


def test_a_later_format_is_not_added_to(path):
    path.write_text(path.read_text().replace(",1\n", ",2\n"))
    with pytest.raises(BadInput, match="row 2 has a format later"):
        add(path, workload="other")


def test_no_empty_file_is_left(tmp_path):
    add(tmp_path / "new.csv")
    assert not list(tmp_path.iterdir())


def test_a_value_that_a_spreadsheet_respelled_goes_on_in_that_spelling(tmp_path):
    path, lists = tmp_path / "sweep.csv", {"rate": ["1e-3"]}
    trial = replace(FOUND, params=(("rate", "1e-3"),))
    for count in (0, 1):
        with closing(Appender(path, (*HEADINGS[:-1], *param_headings(lists), "format"), lambda _: None)) as file:
            writer = SweepWriter(file, "job", "job", "sha256:1", lists=lists)
            assert writer.trials == [trial] * count
            writer.append(trial, CONDITIONS)
        path.write_text(path.read_text().replace("1e-3", "0.001", 1 - count))
    assert repeats(path) == {"job": [2]}


def test_a_gzip_is_left_alone(path):
    path.write_bytes(packed := gzip.compress(path.read_bytes()))
    with pytest.raises(BadInput, match="gzipped"):
        add(path, FOUND)
    assert path.read_bytes() == packed


def test_megawatt_hours_are_not_milliwatt_hours():
    assert [column_of(f"Energy ({unit})").scale for unit in ("mWh", "MWh")] == [3.6, 3.6e9]
