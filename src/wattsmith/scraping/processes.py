"""What a job's processes listen on, and whether they are at work."""

import os
import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from wattsmith.scraping.engines import Engine, engine_of
from wattsmith.scraping.fetch import Address

LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
SERVER_PORTS = {80, 3000, 8000, 8002, 8080, 8188, 11434, 30000}  # where the known servers listen by default
OTHER_PORTS = {5678, 29400, 29500}  # debugpy's and PyTorch's
# Their ranks listen for each other on ports that the kernel picks, and a stray request there can end the job.
COLLECTIVES = re.compile(rb"/lib(nccl|rccl|gloo|torch|mpi|ucp|ucx|fabric|jax|xla|tensorflow|paddle)|/jaxlib/")


class Listener(NamedTuple):
    address: Address
    pid: int
    link: Path  # its descriptor in /proc
    target: str  # of that link, which names the socket
    expected: bool  # it is where a known server listens

    @property
    def is_open(self) -> bool:
        """Once it is closed, anybody may listen at its address."""
        with suppress(OSError):
            return os.readlink(self.link) == self.target
        return False


class JobProcesses:
    def __init__(self, pid: int) -> None:
        self.engine: Engine | None = None  # that one of their commands names
        self._pid = pid
        self._processes: list[psutil.Process] = []

    def refresh(self) -> None:
        with suppress(psutil.Error):
            root = psutil.Process(self._pid)
            self._processes = [root, *root.children(recursive=True)]
        for process in self._processes:
            with suppress(psutil.Error):
                self.engine = self.engine or engine_of(process.cmdline())

    def usage(self) -> tuple[float, int]:
        """Their CPU seconds, and the bytes that they have read and written."""
        cpu_s, moved = 0.0, 0
        for process in self._processes:
            with suppress(psutil.Error):
                cpu_s += sum(process.cpu_times()[:4])
                io = process.io_counters()
                moved += io.read_chars + io.write_chars + io.read_bytes
        return cpu_s, moved

    def listeners(self) -> list[Listener]:
        """Those that can be asked for metrics with no harm to the job."""
        found: dict[Address, Listener] = {}
        internal = set[int]()  # ports that the job's own processes are connected to
        for process in self._processes:
            with suppress(psutil.Error, OSError):
                if os.readlink(f"/proc/{process.pid}/ns/net") != os.readlink("/proc/self/ns/net"):
                    continue  # its addresses are somebody else's here
                connections = process.net_connections("tcp")
                internal |= {one.raddr.port for one in connections if one.raddr}
                for one in connections:
                    if one.status == psutil.CONN_LISTEN and one.laddr and _may_ask(process, one.laddr.port):
                        address = Address(LOOPBACK.get(one.laddr.ip, one.laddr.ip), one.laddr.port)
                        found.setdefault(address, self._listener(address, process, one.fd))
                found |= {one.address: one for one in self._unix_listeners(process)}
        return [one for one in found.values() if one.expected or one.address.port not in internal]

    def _unix_listeners(self, process: psutil.Process) -> list[Listener]:
        """Only the one that vLLM's --uds names."""
        if not (named := re.search(r"\0--uds[\0=]([^\0]+)", "\0".join(process.cmdline()))):
            return []
        bound = (one for one in process.net_connections("unix") if one.type == socket.SOCK_STREAM)
        descriptors = [one.fd for one in bound if str(one.laddr) == named[1]]
        address = Address(os.path.join(process.cwd(), named[1]))
        return [self._listener(address, process, min(descriptors))] if descriptors else []

    def _listener(self, address: Address, process: psutil.Process, descriptor: int) -> Listener:
        link = Path(f"/proc/{process.pid}/fd/{descriptor}")
        expected = address.port is None or address.port in SERVER_PORTS or engine_of(process.cmdline()) is not None
        return Listener(address, process.pid, link, os.readlink(link), expected)


def _may_ask(process: psutil.Process, port: int) -> bool:
    if port in OTHER_PORTS or str(port) == process.environ().get("MASTER_PORT"):
        return False
    if engine_of(command := process.cmdline()) and str(port) in (word.rpartition("=")[2] for word in command):
        return True
    low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    return not (low <= port <= high and COLLECTIVES.search(Path(f"/proc/{process.pid}/maps").read_bytes()))
