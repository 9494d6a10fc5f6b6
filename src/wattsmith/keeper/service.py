"""The keeper as an administrator's service. This process only lets callers in, and forks for each.

It reads no request and loads no driver, so neither a caller nor a GPU that hangs can hold up the others.
"""

import os
import signal
import socket
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from time import monotonic, sleep

from wattsmith.core.errors import BadInput, Busy
from wattsmith.keeper import journal, limits
from wattsmith.keeper.bounds import Bounds
from wattsmith.keeper.caller import Caller
from wattsmith.keeper.connection import STUCK_S, ClientConnection
from wattsmith.keeper.log import log, log_refusal
from wattsmith.keeper.served_keeper import served_keeper
from wattsmith.keeper.wire import Wire, error_reply, peer

ACCEPT_TIMEOUT_S = 0.5
SHUTDOWN_TIMEOUT_S = 20.0


class Service:
    def __init__(self, bounds: Bounds) -> None:
        self._bounds, self._pid = bounds, os.getpid()
        self._callers: dict[int, Caller] = {}  # by the id of the process that serves each
        self._replays: set[int] = set()  # the processes that are replaying a journal
        self._connects: defaultdict[int, limits.TokenBucket] = defaultdict(partial(limits.TokenBucket, limits.CONNECTS))
        candidates = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        self._stop_signals = {number for number in candidates if signal.getsignal(number) != signal.SIG_IGN}
        self._restored = True

    def run(self, path: Path, gid: int | None) -> bool:
        """Until a signal ends it. Returns whether the GPUs that were leased by then are restored."""
        # They are blocked and polled for, so that none falls between a journal entry and its write.
        signal.pthread_sigmask(signal.SIG_BLOCK, self._stop_signals)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGALRM, lambda *_: None)
        with _listening(path, gid) as self._listener:
            log(f"listening at {path}, and allowing {self._bounds}")
            self._replay_journals()
            while not signal.sigpending() & self._stop_signals:
                with suppress(TimeoutError):
                    self._accept(self._listener.accept()[0])
                self._reap()
        self._restored = True
        for pid in self._callers:
            os.kill(pid, signal.SIGTERM)
        until_s = monotonic() + SHUTDOWN_TIMEOUT_S
        while (self._callers or self._replays) and monotonic() < until_s:
            sleep(0.02)
            self._reap()
        log("stopped")
        return self._restored and not (self._callers or self._replays)

    def _accept(self, connection: socket.socket) -> None:
        caller = Caller(*peer(connection))
        try:
            self._require_room(caller)
            self._callers[self._fork(partial(self._serve, connection, caller))] = caller
        except (Busy, OSError) as error:
            log_refusal(f"{caller}: turned away: {error}")
            with suppress(OSError):
                connection.setblocking(False)
                Wire(connection).send(error_reply(Busy(f"the service is busy ({error})")))
        finally:
            # Unread messages may hold sockets that were told to linger when closed. A signal cuts that short.
            signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
            connection.close()
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _require_room(self, caller: Caller) -> None:
        if sum(other.uid == caller.uid for other in self._callers.values()) >= limits.MAX_CONNECTIONS_PER_USER:
            raise Busy("this user has too many connections")
        if len(self._callers) >= limits.MAX_CONNECTIONS and caller.uid != 0:
            raise Busy("there are too many connections")
        if not self._connects[caller.uid].take():
            raise Busy("this user connects too often")

    def _fork(self, work: Callable[[], bool]) -> int:
        if pid := os.fork():
            return pid
        done = False
        try:
            self._listener.close()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(STUCK_S)
            done = work()
        except Exception as error:
            log_refusal(f"a fault of its own ({error!r}). Please report this.")
        finally:
            os._exit(not done)

    def _serve(self, connection: socket.socket, caller: Caller) -> bool:
        def stopping() -> bool:
            return bool(signal.sigpending() & self._stop_signals) or os.getppid() != self._pid

        return ClientConnection(connection, caller, self._bounds).serve(stopping)

    def _reap(self) -> None:
        failed = False
        while self._callers or self._replays:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            caller = self._callers.pop(pid, None)
            if status and pid in self._replays:
                self._restored = False
            self._replays.discard(pid)
            if status and caller:
                log_refusal(f"{caller}: its keeper ended with status {os.waitstatus_to_exitcode(status)}")
                failed = True
        if failed:
            self._replay_journals()

    def _replay_journals(self) -> None:
        for gpu_id in journal.journalled():
            try:
                self._replays.add(self._fork(partial(self._replay, gpu_id)))
            except OSError as error:
                self._restored = False
                log(f"{gpu_id} is NOT restored: {error}")

    def _replay(self, gpu_id: str) -> bool:
        for gpu in served_keeper("left by a keeper that ended", self._bounds).recover([gpu_id]):
            if gpu.state not in ("restored", "in_use"):
                log(f"{gpu_id} is NOT restored: {gpu.detail}")
                return False
        return True


@contextmanager
def _listening(path: Path, gid: int | None) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            os.umask(0o022)
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_stale_socket(path)
            os.umask(0o111 if gid is None else 0o117)  # unlike a chmod, this cannot be redirected by a symbolic link
            listener.bind(str(path))
            os.umask(0o022)
            if gid is not None:
                os.chown(path, -1, gid, follow_symlinks=False)
            listener.listen(socket.SOMAXCONN)
        except OSError as error:
            cause = error.strerror or error
            raise BadInput(f"the service cannot listen at {path} ({cause}). Give --socket another path.") from error
        listener.settimeout(ACCEPT_TIMEOUT_S)
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _remove_stale_socket(path: Path) -> None:
    """Only that of a service that was killed."""
    if not os.path.lexists(path):
        return
    found = path.lstat()
    if not stat.S_ISSOCK(found.st_mode) or found.st_uid != os.geteuid():
        raise BadInput(f"{path} exists, and is no socket of this service's. Remove it, or give --socket another path.")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            with suppress(BlockingIOError):  # its queue is full
                probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
            return
    raise Busy(f"a service is listening at {path} already. Stop that one first.")
