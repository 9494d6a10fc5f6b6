"""Arguments, results, `doctor` and `demo`."""

import json

import pytest

from tests.standin.gpus import uuid


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("run", 125, "no job"),
        ("run --", 125, "no job"),
        ("run --json - -- touch ran", 125, "belongs to the job"),
        ("measure --json - -- touch ran", 125, "belongs to the job"),
        ("run --json missing/r.json -- touch ran", 125, "does not exist"),
        ("run --json . -- touch ran", 125, "is a folder"),
        ("run --max-slowdown=-1 -- touch ran", 125, "--max-slowdown"),
        ("run --max-slowdown nan -- touch ran", 125, "not a number"),
        ("run --max-slowdown 2,5 -- touch ran", 125, "like 2.5"),
        ("run --objective speed -- touch ran", 125, "edp"),
        ("run --knobs fan -- touch ran", 125, "core, memory, power"),
        ("run --progress-regex ( -- touch ran", 125, "regular expression"),
        ("run --progress-regex a* -- touch ran", 125, "empty line"),
        ("run --bogus -- touch ran", 125, "--bogus"),
        ("measure --price-per-kwh inf -- touch ran", 125, "not a number"),
        ("demo --host-watts x", 2, "--host-watts"),
        ("doctor --json missing/r.json", 2, "does not exist"),
        ("bogus", 2, "doctor"),
        ("report a.json --bogus", 2, "`wattsmith report --help`"),
    ],
)
def test_bad_input_gets_one_line_and_starts_nothing(machine, arguments, status, said):
    done = machine.wattsmith(*arguments.split())
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (status, "", 1)
    assert said in done.stderr
    assert not (machine.folder / "ran").exists()


def test_help_groups_the_commands_by_use(machine):
    done = machine.wattsmith()
    assert done.returncode == 0 and max(map(len, done.stdout.splitlines())) < 80
    assert "\n\nsave energy on a job:\n  run  " in done.stdout
    assert "\n\nlook after a machine:\n  doctor  " in done.stdout


def test_values_as_people_type_them(machine):
    options = ["--max-slowdown", "2.5%", "--objective", "EDP", "--host-watts", "300W", "--knobs", "Core, power"]
    machine.wattsmith("run", *options, "--json", "result.json", "true")
    assert [machine.result()[key] for key in ("max_slowdown_pct", "objective", "host_w")] == [2.5, "edp", 300]


def test_an_earlier_result_survives_a_job_that_cannot_start(machine):
    (machine.folder / "result.json").write_text('{"format": 1, "kind": "run"}')
    assert machine.wattsmith("run", "--json", "result.json", "--", "no-such-command").returncode == 127
    assert machine.result() == {"format": 1, "kind": "run"}


def test_a_result_that_cannot_be_written_leaves_the_jobs_status(machine):
    (machine.folder / "out").mkdir()
    done = machine.wattsmith("run", "--json", "out/r.json", "--", "sh", "-c", "rmdir out; exit 3")
    assert (done.returncode, "could not be written" in done.stderr, "wattsmith: energy" in done.stderr) == (
        3,
        True,
        True,
    )


def test_a_result_goes_through_a_link_or_to_a_stream(machine):
    (machine.folder / "link").symlink_to("result.json")
    machine.wattsmith("measure", "--json", "link", "--", "true")
    assert machine.result()["kind"] == "measure"
    assert '"kind": "measure"' in machine.wattsmith("measure", "--json", "/dev/stderr", "--", "true").stderr


def checks(machine):
    done = machine.wattsmith("doctor", "--json", "-")
    assert done.returncode == 0
    assert all(gpu.attempts == 0 for gpu in machine.gpus)
    return [" | ".join(str(part) for part in check.values()) for check in json.loads(done.stdout)["checks"]]


def test_doctor_on_a_sound_machine(machine):
    machine.fit(two_memories=1)
    text = machine.wattsmith("doctor").stdout
    for part in (uuid(0), "counter; 50 W", "core 300-1500 MHz", "memory 4000-5000 MHz", "power limit 100-300 W"):
        assert part in text


@pytest.mark.parametrize(
    ("traits", "found"),
    [
        ({"count": 0}, "GPUs | missing | the NVIDIA driver is not loaded"),
        ({"no_counter": 1}, "GPU 0 energy | limited | no counter"),
        ({"no_counter": 1, "no_power": 1}, "GPU 0 energy | missing"),
        ({"no_clocks": 1, "laptop": 1}, "GPU 0 knobs | missing"),
        ({"other_pid": 1}, "someone else"),
        ({"lock_min": 900, "lock_max": 900}, "rests at 900 MHz"),
        ({"outside_limit_w": 200}, "held to 200 W"),
        ({"lost": 1}, "no working GPU"),
    ],
    ids=str,
)
def test_doctor_names_what_is_wrong_without_writing(machine, traits, found):
    machine.fit(**traits)
    assert any(found in check for check in checks(machine))


def test_doctor_names_the_guard(machine):
    machine.env["WATTSMITH_READ_ONLY"] = "1"
    assert any("rights | missing | WATTSMITH_READ_ONLY" in check for check in checks(machine))


def test_the_demo_is_labelled_true_and_touches_no_gpu(machine):
    machine.env["WATTSMITH_READ_ONLY"] = "1"
    done = machine.wattsmith("demo", "--json", "result.json")
    result = machine.result()
    assert done.stdout.startswith("SIMULATED")
    assert (result["simulated"], result["devices"][0]["source"], result["phases"]) == (True, "simulated", 2)
    assert result["saved_pct"] == pytest.approx(result["true_saved_pct"], abs=1.5)
    assert result["true_saved_pct"] > 15
    assert 3 < result["true_slowdown_pct"] <= 5
    assert machine.gpu.attempts == 0


@pytest.mark.parametrize("options", ["--max-slowdown 0", "--knobs memory", "--knobs power --objective ed2p"])
def test_the_demo_takes_the_options_of_run(machine, options):
    done = machine.wattsmith("demo", *options.split(), "--json", "-")
    assert json.loads(done.stdout)["steered"] is ("power" in options)
    assert machine.wattsmith("demo", *options.split()).returncode == 0
