"""Only wrappers with the job's key take part, and nobody else can steer, stall or spoil it."""

import json
import os
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path

import pytest
import zmq

from tests.standin.gpus import uuid
from tests.support import served
from tests.support.machine import JOB, TIMEOUT_S, eventually
from tests.support.served import ALICE, BOB, installed, node  # noqa: F401
from tests.support.wrappers import end, free_port, listeners, parts, rank, ranks, steered_as_one, world
from wattsmith.core.errors import BadInput
from wattsmith.core.setting import Setting
from wattsmith.nodes import key, secure_sockets, wire
from wattsmith.nodes.messages import Order
from wattsmith.nodes.rendezvous import find

KEY = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
ORDER = wire.encode(Order(1, Setting(900)))


def only_measured(machine, wrappers):
    """Ends the job. Each node's own figures stand, and none replaces another's."""
    eventually(lambda: all(gpu.work_s > 0.5 for gpu in machine.gpus))
    results = [end(machine, wrappers), *parts(machine)]
    assert sorted(result["devices"][0]["id"] for result in results) == [uuid(0), uuid(1)]
    assert all((result["scope"], result["partial"]) == ("node", True) and result["energy_j"] for result in results)
    assert [gpu.writes for gpu in machine.gpus] == [0, 0]


def test_a_given_key_joins_nodes_whose_homes_differ_and_is_shown_nowhere(machine):
    machine.fit(2)
    (file := machine.folder / "secret").write_text(KEY.upper() + "\n")
    file.chmod(0o400)
    wrappers = ranks(machine, {key.VARIABLE: KEY}, {key.FILE_VARIABLE: str(file), "XDG_STATE_HOME": "/nonexistent"})
    steered_as_one(machine)
    assert not machine.pids(KEY.encode())  # on no command line
    result = end(machine, wrappers)
    assert (result["partial"], result["steered"]) == (False, True)
    assert KEY not in (json.dumps(result) + wrappers[0].said + wrappers[1].said).lower()
    assert not list(machine.folder.glob("**/nodes.key"))


def test_nodes_that_each_made_a_key_are_only_measured_and_both_say_why(machine):
    machine.fit(2)
    homes = [machine.folder / name for name in "ab"]
    wrappers = ranks(machine, *({"XDG_STATE_HOME": str(home)} for home in homes))
    for wrapper, home in zip(wrappers, homes, strict=True):
        remedy = f"{home}/wattsmith/nodes.key. Where homes are not shared, set WATTSMITH_NODES_KEY on every node"
        eventually(lambda wrapper=wrapper, remedy=remedy: remedy in wrapper.said)
    only_measured(machine, wrappers)


def test_a_node_without_a_key_says_why_and_so_does_the_other(machine):
    machine.fit(2)
    leader, follower = ranks(machine, {key.VARIABLE: "hunter2"}, {})
    eventually(lambda: "Only measuring: the nodes' key in WATTSMITH_NODES_KEY is not 32 or more" in leader.said)
    eventually(lambda: "answers without this job's key" in follower.said)
    only_measured(machine, [leader, follower])
    assert "hunter2" not in leader.said


def test_a_squatted_port_is_not_obeyed(machine):
    machine.fit(2)
    port = free_port()
    with zmq.Context() as context, context.socket(zmq.ROUTER) as squatter:
        squatter.curve_server, squatter.curve_secretkey, squatter.linger = True, zmq.curve_keypair()[1], 0
        squatter.bind(f"tcp://127.0.0.1:{port}")
        shared = world()
        wrappers = [rank(machine, at, "--meet", f"127.0.0.1:{port}", **shared, RANK=str(at)) for at in range(2)]
        eventually(lambda: all("--meet, with a free port" in wrapper.said for wrapper in wrappers))
        assert not squatter.poll(0)  # it has not even been asked for a rank
        only_measured(machine, wrappers)


def test_strangers_at_the_leaders_port_take_no_rank_and_spoil_nothing(machine):
    machine.fit(2)
    shared = world() | {key.VARIABLE: KEY}
    rendezvous = find(JOB, shared | {"RANK": "0"})
    leader = rank(machine, 0, **shared, RANK="0")
    eventually(lambda: listeners(rendezvous.port))
    endpoint = f"tcp://127.0.0.1:{rendezvous.port}"
    with ExitStack() as stack:
        for garbage in (b"GET / HTTP/1.0\r\n\r\n", b"\x01\x00" + ORDER, b"\xff" * 2**16, *[b""] * 50):
            with suppress(ConnectionError):
                stack.enter_context(socket.create_connection(("127.0.0.1", rendezvous.port))).sendall(garbage)

        unencrypted = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.DEALER))
        unencrypted.linger = 0
        unencrypted.connect(endpoint)
        unencrypted.send(b"")

        insider = secure_sockets.SecureSockets(
            KEY.encode(), rendezvous.name, 2**20
        )  # it knows the leader's public key, and no more
        insider._follower = zmq.curve_keypair()[1]
        assert insider.connect(endpoint) is None
        assert secure_sockets.SecureSockets(KEY.encode(), "another job", 2**20).connect(endpoint) is None

        follower = rank(machine, 1, **shared, RANK="1")
        steered_as_one(machine)
        result = end(machine, [leader, follower])
    assert (result["partial"], len(result["nodes"]), result["steered"], result["restored"]) == (False, 2, True, True)


def test_a_message_beyond_the_bound_ends_the_connection():
    link = secure_sockets.SecureSockets(KEY.encode(), "job", 1000)
    listener = socket.create_server(("127.0.0.1", 0))
    endpoint = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
    server, _, requests = link.serve(listener)
    with ThreadPoolExecutor() as pool:
        connecting = pool.submit(link.connect, endpoint)
        assert requests.poll(1000 * TIMEOUT_S)
        link.authenticate(requests)
        client, monitor = connecting.result()
    client.send(b"a" * 900)
    assert server.recv_multipart()[1] == b"a" * 900
    client.send(b"a" * 1001)
    assert monitor.poll(1000 * TIMEOUT_S) and secure_sockets.read_event(monitor)[0] == zmq.EVENT_DISCONNECTED
    assert not server.poll(0)
    link.context.destroy(0)


def test_ranks_that_start_at_once_make_one_private_key(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    start = threading.Barrier(32)

    def load(_):
        start.wait()
        return key.load().secret

    with ThreadPoolExecutor(32) as pool:
        (secret,) = set(pool.map(load, range(32)))
    (file,) = (tmp_path / "wattsmith").iterdir()
    assert (file.name, file.stat().st_mode & 0o777, file.read_bytes()) == ("nodes.key", 0o600, secret + b"\n")
    assert len(secret) == 64


@pytest.mark.parametrize(
    "text",
    ["", "$(KEY)", "0" * 64, "deadbeef" * 8, KEY[:31], "/var/run/secrets/wattsmith/nodes-key", "\udc80" * 40],
    ids=ascii,
)
def test_a_weak_key_is_refused(monkeypatch, text):
    monkeypatch.setenv(key.VARIABLE, text)
    with pytest.raises(BadInput, match="openssl rand -hex 32"):
        key.load()


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda file: file.chmod(0o640), "is open to other users"),
        (lambda file: file.chmod(0o602), "is open to other users"),
        (lambda file: (file.unlink(), os.mkfifo(file, 0o600)), "is not a file"),
        (lambda file: (file.unlink(), file.symlink_to("nowhere")), "No such file"),
    ],
    ids=["readable", "writable", "pipe", "dangling"],
)
def test_a_key_file_that_is_not_private_is_refused(tmp_path, monkeypatch, spoil, said):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    spoil(Path(key.load().source))
    with pytest.raises(BadInput, match=said):
        key.load()


@pytest.mark.parametrize(
    ("owner", "mode", "said"), [(0, 0o440, None), (0, 0o644, "open to other users"), (BOB, 0o440, "another user's")]
)
def test_a_secret_may_be_roots_and_read_through_a_group(node, monkeypatch, owner, mode, said):  # noqa: F811
    (file := node.folder / "secret").write_text(KEY)
    os.chown(file, owner, ALICE)
    file.chmod(mode)
    monkeypatch.setenv(key.FILE_VARIABLE, str(file))
    with served.acting_as(ALICE), pytest.raises(BadInput, match=said) if said else nullcontext():
        assert key.load().secret == KEY.encode()


def test_another_user_is_shut_out_and_sudo_uses_the_callers_key(node):  # noqa: F811
    (site := node.folder / "site").mkdir()  # the system's Python, with Wattsmith's dependencies and no PyTorch
    for package in ("zmq", "msgspec"):
        origin = Path(find_spec(package).origin).parent
        for part in filter(Path.is_dir, (origin, origin.with_name(f"py{package}.libs"))):
            shutil.copytree(part, site / part.name)
    subprocess.run(["chmod", "-R", "a+rX", site], check=True)
    node.serve()
    node.env |= world() | {"PYTHONPATH": f"{node.env['PYTHONPATH']}:{site}"}

    def start(uid, number, name, *job, **environment):
        environment |= {"RANK": number, "CUDA_VISIBLE_DEVICES": number}
        environment.setdefault("XDG_STATE_HOME", node.folder / f"home-{uid}")
        variables = [f"{variable}={value}" for variable, value in environment.items()]
        options = ["run", "--max-slowdown", "20", "--json", f"{name}.json"]
        return node.spawn(uid, "env", *variables, *served.WATTSMITH, *options, "--", *job, said=name)

    home = node.folder / f"home-{ALICE}"
    leader = start(0, 0, "result", *node.job, SUDO_UID=ALICE, SUDO_GID=ALICE, XDG_STATE_HOME=home)
    eventually(lambda: listeners(find(JOB, node.env | {"RANK": "0"}).port))
    assert {path.stat().st_uid for path in (home, home / "wattsmith", home / "wattsmith/nodes.key")} == {ALICE}

    for name, state, said in (("own", f"home-{BOB}", "without this job's key"), ("none", home, "Permission denied")):
        waiting = ["sh", "-c", f"until grep -q Only {name}; do sleep 0.1; done"]
        assert start(BOB, 1, name, *waiting, XDG_STATE_HOME=node.folder / state).wait(TIMEOUT_S) == 0
        assert said in (node.folder / name).read_text()
    assert [gpu.writes for gpu in node.gpus] == [0, 0]

    follower = start(ALICE, 1, "follower", *node.job, "--gpus", "2")
    steered_as_one(node)
    (node.folder / "stop").touch()
    assert [process.wait(TIMEOUT_S) for process in (leader, follower)] == [0, 0]
    result = node.result()
    assert (result["partial"], len(result["nodes"]), result["restored"], node.as_found) == (False, 2, True, True)
