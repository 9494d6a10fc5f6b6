"""`run` and `measure` on a job that serves requests."""

import json
import signal
import socket
import subprocess
import sys
import time
from statistics import fmean

import pytest

from tests.commands.test_metrics import samples
from tests.support.machine import JOB, SERVER, TIMEOUT_S, WATTSMITH, eventually

LATENCY_S = 1.0  # of the stand-in's requests, as found


def start(machine, *options, job=(), name="run", named=None):
    """With `named`, the stand-in is started as that engine's program."""
    if named is None:
        return machine.start(*options, job=job, name=name, program=SERVER)
    program, *words = named.split()
    (machine.folder / program).symlink_to(SERVER[1])
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = [*words, "--port", str(free.getsockname()[1]), *job]
    return machine.start(*options, job=job, name=name, program=[sys.executable, program])


def latencies_s(machine):
    return json.loads((machine.folder / "latencies").read_text())


def scrapes(machine):
    path = machine.folder / "asked"
    return path.read_text().split().count("/metrics") if path.exists() else 0


def until_counted(machine):
    """Let the last request end, and be scraped."""
    (machine.folder / "pause").touch()
    time.sleep(2 * LATENCY_S)
    before = scrapes(machine)
    eventually(lambda: scrapes(machine) > before)
    time.sleep(1)


def test_a_server_is_found_governed_and_counted(machine):
    start(machine, "--metrics-file", "job.prom")
    eventually(lambda: samples(machine.folder / "job.prom").get("slowdown_high_ratio", [0] * 3)[2] > 0.02)
    until_counted(machine)
    result, served = machine.finish(), latencies_s(machine)
    serving, rise_pct = result["serving"], 100 * (fmean(served) / LATENCY_S - 1)
    assert machine.as_found and (result["signal"], result["slowdown_basis"]) == ("metrics", "latency")
    assert 0 < rise_pct < 20 and result["slowdown_pct"] == pytest.approx(rise_pct, abs=5)
    assert (serving["engine"], serving["requests"]) == ("vLLM", len(served))
    assert (serving["prompt_tokens"], serving["output_tokens"]) == (100 * len(served), 20 * len(served))
    assert serving["mean_latency_s"] == pytest.approx(fmean(served))
    assert serving["energy_per_token_j"] == pytest.approx(result["energy_j"] / serving["output_tokens"], rel=0.3)
    assert "of mean latency" in machine.said() and f"{len(served)} requests" in machine.said()

    last = samples(machine.folder / "job.prom")
    assert last["requests_total"].value == len(served)
    assert last["slowdown_high_ratio"].value == pytest.approx(result["slowdown_interval_pct"][1] / 100)
    assert machine.wattsmith("report", "result.json", "-o", "page.html").returncode == 0
    page = (machine.folder / "page.html").read_text()
    assert "Energy a token" in page and "Mean time to the first token" in page


def test_targets_are_kept_in_place_of_the_budget(machine):
    start(machine, "--max-ttft", "2.5", "--max-tpot", "500ms")
    eventually(lambda: 0 < machine.gpu.lock_max < 1300)
    result = machine.finish()
    assert result["max_slowdown_pct"] is None and machine.as_found
    assert [result["serving"][key] for key in ("max_ttft_s", "max_tpot_s", "missed_pct")] == [2.5, 0.5, 0]
    assert "0.0% of requests" in machine.said()


@pytest.mark.parametrize("page", ["hang", 'vllm:num_requests_running{engine="0" ten\n'])
def test_it_goes_back_as_found_while_the_metrics_are_unusable(machine, page):
    start(machine)
    eventually(lambda: scrapes(machine) > 3 and not machine.as_found)
    (machine.folder / "page").write_text(page)
    eventually(lambda: "metrics have stopped" in machine.said())
    assert machine.as_found
    (machine.folder / "page").unlink()
    machine.until_steered()
    machine.finish()


@pytest.mark.parametrize(
    ("named", "job", "remedy"),
    [
        ("llama-server", ["--status", "501"], "Start it with --metrics."),
        ("sglang serve", ["--status", "404"], "Start it with --enable-metrics."),
        (None, ["--status", "404"], "--metrics-url"),
        (None, ["--key", "secret"], "WATTSMITH_METRICS_TOKEN"),
    ],
)
def test_a_busy_server_without_metrics_is_left_alone_and_told_how_to_give_them(machine, named, job, remedy):
    start(machine, job=job, named=named)
    eventually(lambda: remedy in machine.said())
    assert machine.as_found and machine.finish()["serving"] is None
    assert fmean(latencies_s(machine)) < 1.02 * LATENCY_S


def test_trtllm_is_never_asked_for_the_page_that_reading_empties(machine):
    start(machine, named="trtllm-serve")
    eventually(lambda: "return_perf_metrics" in machine.said())
    machine.finish()
    assert set((machine.folder / "asked").read_text().split()) == {"/prometheus/metrics"}


@pytest.mark.parametrize("job", [["--key", "secret"], ["--uds", "api.sock"]])
def test_measure_counts_a_server_behind_a_key_or_on_a_unix_socket(machine, job):
    machine.env["WATTSMITH_METRICS_TOKEN"] = "secret"
    start(machine, "--max-ttft", "0.025", job=job, name="measure", named="vllm serve")
    eventually(lambda: scrapes(machine) > 2)
    result = machine.finish()
    assert result["serving"]["requests"] > 0 and result["serving"]["missed_pct"] == 100
    assert result["predicted_saved_pct"] is None and not machine.gpu.attempts
    assert "secret" not in json.dumps(result)


def test_a_running_server_is_governed_and_counted_from_the_moment_of_attaching(machine):
    server = subprocess.Popen(SERVER, cwd=machine.folder, env=machine.env)
    eventually(lambda: machine.gpu.steps > 60)
    options = ["--json", "result.json", "--pid", str(server.pid), "--knobs", "core", "--max-slowdown", "20"]
    attached = subprocess.Popen([*WATTSMITH, "run", *options], cwd=machine.folder, env=machine.env)
    eventually(lambda: scrapes(machine) > 3 and not machine.as_found)
    attached.send_signal(signal.SIGINT)
    assert attached.wait(TIMEOUT_S) == 0 and machine.as_found and server.poll() is None
    machine.end_job()
    result = machine.result()
    assert result["slowdown_basis"] == "latency" and 0 < result["serving"]["requests"] <= len(latencies_s(machine)) - 3


def test_a_url_outside_the_job_is_read_and_its_past_is_left_out(machine):
    subprocess.Popen(SERVER, cwd=machine.folder, env=machine.env)
    eventually(lambda: machine.gpu.steps > 200)
    url = f"127.0.0.1:{(machine.folder / 'port').read_text()}"
    done = machine.wattsmith("measure", "--json", "result.json", "--metrics-url", url, "--", "sleep", "4")
    result = machine.result()
    assert done.returncode == 0 and 0 < result["serving"]["output_tokens"] <= 20 * result["duration_s"]


@pytest.mark.parametrize("listen", ["tcp", "none"])
def test_waiting_for_work_earns_no_budget(machine, listen):
    start(machine, "--knobs", "core", job=["--gap", "5", "--status", "404", "--listen", listen])
    eventually(lambda: machine.gpu.steps >= 80)
    result, served = machine.finish(), latencies_s(machine)
    assert LATENCY_S < max(served) <= 1.2 * LATENCY_S and result["slowdown_basis"] == "clock_ratio"
    assert result["slowdown_pct"] >= 100 * (fmean(served) / LATENCY_S - 1) - 1


def test_only_the_jobs_own_sockets_are_asked_and_none_if_the_user_says_so(machine):
    with socket.create_server(("127.0.0.1", 0)) as others:
        others.settimeout(0)
        start(machine, "--metrics-url", "none")
        machine.until_steered()
        assert machine.finish()["serving"] is None and not (machine.folder / "asked").exists()
        with pytest.raises(BlockingIOError):
            others.accept()


RANK = """
import ctypes, os, socket, time, torch
torch.distributed.init_process_group("gloo", init_method=f"tcp://127.0.0.1:{os.environ['PORT']}", rank=0, world_size=1)
library, began = ctypes.CDLL("libnvidia-ml.so.1"), time.monotonic()
with socket.create_server(("127.0.0.1", 0)) as listener:  # as NCCL's
    while time.monotonic() < began + 5:
        library.standin_step(1, ctypes.c_double(0.05))
    listener.settimeout(0)
    try:
        print("asked", listener.accept())
    except BlockingIOError:
        torch.distributed.all_reduce(torch.ones(1))
"""


def test_the_sockets_of_a_distributed_job_are_left_alone(machine):
    pytest.importorskip("torch")
    with socket.create_server(("127.0.0.1", 0)) as free:
        machine.env["PORT"] = str(free.getsockname()[1])
    done = machine.wattsmith("run", "--json", "result.json", "--", sys.executable, "-c", RANK)
    assert done.returncode == 0 and "asked" not in done.stdout and "c10d" not in done.stderr
    assert machine.result()["steered"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--max-ttft", "0"], "is not a time"),
        (["--max-tpot", "0,05"], "is not a time"),
        (["--metrics-url", "ftp://127.0.0.1/x"], "not a URL"),
        (["--metrics-url", "http://127.0.0.1:99999"], "not a URL"),
        (["--metrics-url", "http://me:hunter2@127.0.0.1/"], "WATTSMITH_METRICS_TOKEN"),
        (["--metrics-url", "none", "--max-ttft", "1"], "cannot be kept"),
    ],
)
def test_bad_options_start_no_job(machine, options, cause):
    done = machine.wattsmith("run", *options, "--", *JOB)
    assert done.returncode == 125 and cause in done.stderr and "hunter2" not in done.stderr and not machine.gpu.steps


def test_the_demo_shows_a_server_and_its_estimates_are_near_the_truth(machine):
    result = json.loads(machine.wattsmith("demo", "--server", "--json", "-").stdout)
    assert result["true_saved_pct"] > 10 and 2 < result["true_slowdown_pct"] < 5 and result["serving"]["requests"] > 500
    assert result["saved_pct"] == pytest.approx(result["true_saved_pct"], abs=2)
    assert result["slowdown_pct"] == pytest.approx(result["true_slowdown_pct"], abs=1)
