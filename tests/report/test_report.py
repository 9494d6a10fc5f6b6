"""`report`: what it reads, refuses and writes. The page itself is in test_report_page.py."""

import json
import os
import sys

import pytest

from tests.support.machine import FIXTURES
from wattsmith.core.errors import BadInput
from wattsmith.report.html import page
from wattsmith.results import machine as machine_results
from wattsmith.results import run
from wattsmith.store.result import MAX_BYTES
from wattsmith.store.schema import convert_result

EARLIER = (FIXTURES / "run-0.1.0.json").read_text()
RUN = json.loads(EARLIER)


def stored(name):
    return json.loads((FIXTURES / "format-1" / "results" / f"{name}.json").read_text())


def changed(**keys):
    return json.dumps(RUN | keys).encode()


def refusal(machine, *arguments, **options):
    """The message, having checked that it is one line and that no file changed."""

    def files():
        return {path: path.stat().st_mtime_ns for path in machine.folder.rglob("*") if path.is_file()}

    before = files()
    done = machine.wattsmith("report", *arguments, **options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert files() == before
    return done.stderr


@pytest.fixture
def saved(machine):
    path = machine.folder / "run.json"
    path.write_text(EARLIER)
    return path


def test_a_result_gives_the_same_page_however_it_was_saved(machine, saved):
    def drawn(source, **options):
        assert machine.wattsmith("report", source, "-o", "page.html", **options).returncode == 0
        return hash((machine.folder / "page.html").read_bytes())

    pages = {drawn("run.json"), drawn("-", input=EARLIER)}
    for encoding in ("utf-8-sig", "utf-16"):
        saved.write_text(EARLIER, encoding=encoding, newline="\r\n")
        pages.add(drawn("run.json"))
    saved.write_text(json.dumps(json.loads(EARLIER, parse_int=float)))  # as a tool with one type of number leaves it
    pages.add(drawn("run.json"))
    assert len(pages) == 1


BAD = {
    "empty": (b"", "is empty"),
    "a log": (b"timestamp, power.draw [W]\n", "wattsmith analyze"),
    "cut short": (EARLIER[:300].encode(), "is not JSON"),
    "binary": (b"\x89PNG\r\n\x1a\n\xff", "is not text"),
    "a list": (b"[1, 2]", "is not a result"),
    "a journal": (b'{"format": 1, "gpu": "GPU-0", "changes": []}', "is not a result"),
    "newer": (changed(format=2), "Upgrade Wattsmith"),
    "nested": (b"[" * 200_000, "nested too deeply"),
    "digits": (b"9" * 5000, "too many digits"),
    "a type": (
        changed(timeline=[RUN["timeline"][0] | {"power_w": "high"}]),
        "timeline[0].power_w should be a number or null, and is text",
    ),
    "NaN": (changed(energy_j=float("nan")), "energy_j should be"),
}


@pytest.mark.parametrize(("content", "cause"), BAD.values(), ids=BAD)
def test_a_bad_result_is_named_and_the_old_page_is_kept(machine, saved, content, cause):
    (machine.folder / "bad.json").write_bytes(content)
    (machine.folder / "page.html").write_text('<!doctype html><meta name="generator" content="Wattsmith 0.1">')
    message = refusal(machine, "run.json", "bad.json", "-o", "page.html")
    assert "bad.json" in message and cause in message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.json -o page.html", "absent.json cannot be read"),
        ("empty -o page.html", "there is no result in empty"),
        ("large.json -o page.html", "large.json is over 32 MiB"),
        ("absent.json -o absent/page.html", "give -o another path"),
        ("run.json -o -", "standard output"),
        ("run.json -o ./run.json", "would be lost"),
        ("run.json -o link.html", "would be lost"),
        ("- -o link.html", "would be lost"),
        ("run.json -o page.html --json run.json", "would be lost"),
        ("run.json -o page.html --json page.html", "its own file"),
        ("-o large.json run.json", "would be lost"),
        ("-o new.json run.json", "named like a result"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_paths_lose_nothing(machine, saved, arguments, cause):
    (machine.folder / "link.html").symlink_to(saved)
    (machine.folder / "empty").mkdir()
    (machine.folder / "large.json").touch()
    os.truncate(machine.folder / "large.json", MAX_BYTES + 1)
    with saved.open() as stdin:
        assert cause in refusal(machine, *arguments.split(), stdin=stdin)


def test_its_own_result_lists_what_was_drawn(machine, saved):
    result = json.loads(machine.wattsmith("report", "run.json", "-o", "page.html", "--json", "-").stdout)
    assert (result["kind"], result["page"]) == ("report", "page.html")
    assert result["results"] == [{"file": "run.json", "kind": "run"}]


def test_names_need_not_be_utf8(machine):
    name = os.fsdecode(b"caf\xe9")
    (machine.folder / name).write_bytes(changed(command=[name]))
    assert machine.wattsmith("report", name, "-o", f"{name}.html").returncode == 0
    assert "caf\\udce9" in (machine.folder / f"{name}.html").read_text()


def test_without_the_extra_it_says_how_to_install_it(machine, saved):
    code = "import sys; sys.modules['jinja2'] = None; from wattsmith.cli.main import main; main()"
    done = machine.run(sys.executable, "-c", code, "report", "run.json", "-o", "page.html")
    assert done.returncode == 2 and "pip install '.[report]'" in done.stderr


def with_each_value_replaced(value, by):
    yield by
    if isinstance(value, dict):
        for key, part in value.items():
            yield from (value | {key: other} for other in with_each_value_replaced(part, by))
    elif isinstance(value, list) and value:
        yield from ([*value[:-1], other] for other in with_each_value_replaced(value[-1], by))


def refusals_to_draw(results):
    """With each value damaged in turn. Anything but a page or a refusal is raised."""
    refused = 0
    for result in results:
        for wrong in (None, 0, -1, 9e29, "text", [], {}):
            for changed in list(with_each_value_replaced(result, wrong))[1:]:
                try:
                    page.entry(changed | {"kind": result["kind"]}, "result.json", "result")
                except BadInput:
                    refused += 1
    return refused


def assert_survives_conversion(result, kind):
    """A real result has no key that its type lacks, and no value of another type."""
    assert json.loads(json.dumps(convert_result(result, kind, "result.json"))) == result


SETTING = {"core_mhz": 900, "mem_mhz": 800, "power_limit_w": None}
POINT = {
    "setting": SETTING,
    "core_mhz": 900,
    "slowdown_pct": 2,
    "slowdown_interval_pct": [1, 3],
    "saved_pct": 9,
    "time_pct": 50,
}
CURVE = {"time_s": [0, 1], "power_w": [9, 8], "low_w": [7, 7], "high_w": [9, 9]}
ANALYZED = stored("analyze")
DEVICE = ANALYZED["devices"][0] | {
    "id": "0",
    "name": "GPU",
    "period_s": 1,
    "gaps": [{"from_s": 0, "to_s": 1}],
    "trace": CURVE,
    "iteration": CURVE,
}
KINDS = {
    "run": RUN | {"pid": 7, "curves": [{"duration_s": 9, "signal": "step", "points": [POINT]}]},
    "analyze": ANALYZED | {"log": "power.csv", "energy_j": 9, "devices": [DEVICE]},
    "doctor": {"checks": [{"subject": "GPU 0", "state": "ok", "finding": "fine"}]},
    "restore": {"gpus": [{"id": "GPU-0", "state": "failed", "note": "lost"}]},
    "report": stored("report"),
    "window": stored("window"),
    "measure": stored("run-nodes"),
    "later": {"energy_j": 9, "best": {"value": 1.5}, "rows": [{"sizes": [1, 2]}]},
}


@pytest.mark.parametrize("kind", KINDS)
def test_any_odd_value_is_drawn_or_refused(kind):
    """In this process, since there are thousands of cases."""
    for odd in (None, 0, -1, 1e-320, 9e29, 10**400, float("inf"), True, "", "text", [], [[]], {}, [{}]):
        for content in list(with_each_value_replaced(KINDS[kind], odd))[1:]:
            try:
                entry = page.entry({"format": 1} | content | {"kind": kind}, "odd.json", "odd.json")
            except BadInput as error:
                assert str(error).startswith("in odd.json, ")
                continue
            for chart in (chart for block in entry.section.blocks for chart in block.charts):
                json.dumps(page.plot.figure(chart, x_title=True), allow_nan=False)


@pytest.mark.parametrize("name", ["run", "run-nodes", "measure"])
def test_a_jobs_result_opens_without_any_one_key(name):
    result = stored(name)
    for key in result.keys() - {"format", "kind"}:
        assert page.entry({other: result[other] for other in result if other != key}, "r.json", "r").section.headlines


def test_an_unknown_kind_is_drawn_however_odd_its_keys_and_deep_its_values(machine):
    for depth in range(900, 1000, 15):
        deep = "[" * depth + "]" * depth
        (machine.folder / "odd.json").write_text(f'{{"format": 1, "kind": "later", "\\udce9": 1, "deep": {deep}}}')
        done = machine.wattsmith("report", "odd.json", "-o", "page.html")
        assert done.returncode == 0 or (depth > 900 and "nested too deeply" in done.stderr), done.stderr


@pytest.mark.parametrize("command", ["run -- sleep 1.2", "measure -- sleep 1.2", "demo", "doctor", "restore"])
def test_a_real_result_has_the_keys_of_its_type(machine, command):
    name, *arguments = command.split()
    assert machine.wattsmith(name, "--json", "result.json", *arguments).returncode == 0
    assert_survives_conversion(machine.result(), (run.KINDS | machine_results.KINDS)[name])


def test_a_windows_result_has_the_keys_of_its_type(machine):
    code = "import json, wattsmith\nwith wattsmith.measure('epoch') as w: pass\nprint(json.dumps(w.to_dict()))"
    assert_survives_conversion(machine.python(code), run.WindowResult)


def test_a_short_window_late_in_a_log_is_drawn_from_its_own_start():
    trace = CURVE | {"time_s": [500_000.01, 500_030.02]}
    device = DEVICE | {"trace": trace, "iteration": None, "gaps": [{"from_s": 500_001, "to_s": 500_002}]}
    result = ANALYZED | {"devices": [device]}
    (chart,) = page.entry(result, "late.json", "late.json").section.blocks[1].charts
    figure = page.plot.figure(chart, x_title=True)
    assert figure["layout"]["xaxis"]["title"]["text"] == "Time from 500,000 s into the log (s)"
    assert (figure["data"][-1]["x"], figure["layout"]["shapes"][0]["x0"]) == ([0.01, 30.02], 1)
