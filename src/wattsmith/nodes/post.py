"""The wrapper's end of the courier. Nothing here waits for it."""

import os
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from wattsmith.job.meeting import MOST_NODES, Meeting
from wattsmith.job.user import User
from wattsmith.nodes import courier

MOST_WAITING = 4 * MOST_NODES
MOST_WAITING_BYTES = 2**26


class CourierPost:
    def __init__(self, meeting: Meeting, on_mail: Callable[[], None]) -> None:
        self.seat: int | None = None
        self.failure: str | None = None
        self._on_mail = on_mail
        self._inbox: deque[tuple[int, bytes]] = deque()
        self._waiting_bytes = 0
        self._outbox: queue.Queue[bytes] = queue.Queue()
        seats = MOST_NODES if meeting.elastic else meeting.size
        arguments = map(str, (meeting.host, meeting.port, meeting.name, seats, meeting.role))
        self._process: subprocess.Popen[bytes] | None = None
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", courier.__file__, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # PyTorch logs pages of frames for a closed connection
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
                **User.calling().popen_options(),
            )
        except OSError as error:
            self.failure = f"the link to the other nodes could not be started ({error})."
            return
        for work in (self._read, self._write):
            threading.Thread(target=work, name="wattsmith-post", daemon=True).start()

    def send(self, seat: int, message: bytes) -> None:
        if self._outbox.qsize() < MOST_WAITING:
            self._outbox.put(b"%d %s\n" % (seat, message))

    def receive(self) -> list[tuple[int, bytes]]:
        self._waiting_bytes = 0
        return [self._inbox.popleft() for _ in range(len(self._inbox))]

    def close(self) -> None:
        self._outbox.put(b"")
        if self._process:
            for patience_s in (0 if self.seat is None else courier.FAREWELL_S, courier.FAREWELL_S):
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(patience_s)
                self._process.kill()

    def _read(self) -> None:
        assert self._process and self._process.stdout
        failure = "the link to the other nodes has ended."
        for line in self._process.stdout:
            head, _, rest = line.rstrip(b"\n").partition(b" ")
            if head == b"fail":
                failure = rest.decode(errors="replace")
                break
            if head == b"seat":
                self.seat = int(rest)
            elif head.isdigit() and len(self._inbox) < MOST_WAITING and self._waiting_bytes < MOST_WAITING_BYTES:
                self._waiting_bytes += len(rest)
                self._inbox.append((int(head), rest))
            self._on_mail()
        self.failure = failure
        self._on_mail()

    def _write(self) -> None:
        assert self._process and self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while line := self._outbox.get():
                pipe.write(line)
                pipe.flush()
