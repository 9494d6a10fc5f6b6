"""A server that misbehaves costs a bounded time and memory."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from wattsmith.scraping import fetch
from wattsmith.scraping.processes import JobProcesses

OK = b"HTTP/1.1 200 OK\r\n"


@contextmanager
def serving(*parts, pause_s=0):
    def answer():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.recv(4096)
            for part in parts:
                connection.sendall(part)
                time.sleep(pause_s)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield fetch.Address(*listener.getsockname())


@pytest.mark.parametrize(
    ("parts", "pause_s", "cause"),
    [
        ([OK + b"\r\n", *[b"x" * 2**20] * 9], 0, "over 8 MiB"),
        ([OK + b"\r\n", *[b"x"] * 100], 0.1, "no answer came"),
        ([b""], 5, "no answer came"),
        ([OK + b"Content-Length: 100\r\n\r\nshort"], 0, "cut short"),
        ([b"SSH-2.0\r\n"], 0, "not HTTP"),
        ([], 0, "closed"),
    ],
)
def test_a_bad_answer_is_refused_with_its_cause(monkeypatch, parts, pause_s, cause):
    if pause_s:
        monkeypatch.setattr(fetch, "TIMEOUT_S", 0.5)
    with serving(*parts, pause_s=pause_s) as address, pytest.raises(fetch.NoReply, match=cause):
        fetch.fetch(address, "/metrics")


def test_a_redirect_is_not_followed():
    with serving(b"HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\n\r\n") as address:
        assert fetch.fetch(address, "/metrics").status == 302


def test_a_unix_socket_that_is_not_the_jobs_is_sent_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as others, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as job:
        others.bind("api.sock")
        others.listen()
        with pytest.raises(fetch.NoReply, match="somebody else"):
            fetch.fetch(fetch.Address("api.sock", job_pid=job.pid), "/metrics", token="secret")
        with others.accept()[0] as connection:
            assert connection.recv(100) == b""


def test_an_engines_other_ports_are_left_alone(tmp_path):
    (tmp_path / "sglang").write_text(
        "import socket, sys\n"
        "kept = [socket.create_server(('127.0.0.1', int(port))) for port in sys.argv[3::2]]\n"
        "print(flush=True)\nsys.stdin.read()"
    )
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        api, nccl = (str(free.getsockname()[1]) for free in (one, other))
    command = [sys.executable, tmp_path / "sglang", "serve", "--port", api, "--nccl-port", nccl]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        processes = JobProcesses(job.pid)
        processes.refresh()
        assert [(one.address.port, one.engine.name) for one in processes.listeners()] == [(int(api), "SGLang")]


def test_a_socket_that_the_job_has_closed_is_no_longer_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr("wattsmith.scraping.processes._may_ask", lambda process, port: True)
    processes = JobProcesses(os.getpid())
    processes.refresh()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (found,) = (one for one in processes.listeners() if one.address.port == listener.getsockname()[1])
        assert found.is_open
        with socket.create_connection(listener.getsockname()):
            assert found.address not in [one.address for one in processes.listeners()], "the job talks to itself there"
    with socket.create_server(("127.0.0.1", 0)):  # it takes the descriptor's number
        assert not found.is_open
