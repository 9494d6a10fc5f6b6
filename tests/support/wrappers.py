"""Several wrappers of one job, as real processes on one machine."""

import json
import socket
import subprocess
from pathlib import Path

from tests.support.machine import JOB, TIMEOUT_S, WATTSMITH, eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Wrapper:
    def __init__(self, machine, name, arguments, job, **environment):
        self.log = machine.folder / f"{name}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*WATTSMITH, *arguments, "--", *job],
                cwd=machine.folder,
                env=machine.env | {"OMP_NUM_THREADS": "1"} | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def said(self):
        return self.log.read_text()

    def finish(self, status=0):
        assert self.process.wait(2 * TIMEOUT_S) == status, self.said
        assert "Traceback" not in self.said and "report this" not in self.said, self.said


RUN = ["run", "--json", "result.json", "--max-slowdown", "20"]


def rank(machine, number, *options, name=None, **environment):
    """A wrapper whose job works on the GPU of that number."""
    job = [*JOB, "--gpus", str(1 << number)]
    environment["CUDA_VISIBLE_DEVICES"] = str(number)
    return Wrapper(machine, name or f"rank{number}", [*RUN, *options], job, **environment)


def world():
    return {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}


def ranks(machine, *environments):
    """Two wrappers, with a rank and a GPU each."""
    shared = world()
    return [rank(machine, at, **shared, RANK=str(at), **own) for at, own in enumerate(environments or [{}, {}])]


def steered_as_one(machine):
    return eventually(lambda: 0 < machine.gpus[0].lock_max == machine.gpus[1].lock_max)


def end(machine, wrappers):
    (machine.folder / "stop").touch()
    for wrapper in wrappers:
        wrapper.finish()
    assert machine.as_found and not machine.journals
    eventually(lambda: not machine.pids())
    return machine.result()


def parts(machine):
    return [json.loads(path.read_text()) for path in machine.folder.glob("result.part-*.json")]


def listeners(port):
    rows = (row.split() for name in ("tcp", "tcp6") for row in Path("/proc/net", name).read_text().splitlines())
    return [row[1] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")]
