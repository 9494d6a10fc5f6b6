"""Pass a job's output on unchanged, and count steps in it. It is a process of its own, so that it outlives `run`."""

import codecs
import errno
import fcntl
import os
import select
import signal
import termios
from contextlib import suppress
from types import FrameType

from wattsmith.job.hook.sitecustomize import Stream
from wattsmith.job.lines import StepCounter, compile_pattern

MAX_MATCH_S = 0.5  # of CPU for one read, beyond which the pattern would hold the job up
RETRY_MS = 200
TERMINAL_BUFFER_BYTES = 1 << 17  # more than a pseudo-terminal holds


class _Steps:
    def __init__(self, folder: str, pattern: str) -> None:
        self._stream, self._pattern = Stream(folder, "regex"), compile_pattern(pattern)
        self._readers: dict[int, tuple[codecs.IncrementalDecoder, StepCounter]] = {}
        self._too_slow = False

    def count(self, target: int, data: bytes) -> None:
        if self._too_slow:
            return
        if target not in self._readers:
            self._readers[target] = codecs.getincrementaldecoder("utf-8")("replace"), StepCounter(self._pattern)
        decoder, counter = self._readers[target]
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, MAX_MATCH_S)
            steps = counter.feed(decoder.decode(data))
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except TimeoutError:
            self._too_slow, steps = True, 0
            with suppress(OSError):
                os.write(2, b"wattsmith: --progress-regex is too slow to match, and is ignored from here on.\n")
        if steps:
            self._stream.record(steps)


class _Channel:
    """One stream of output. While its target refuses writes, nobody reads the job's pipe, so the job's fail too."""

    def __init__(self, source: int, target: int, steps: _Steps) -> None:
        self.source: int | None = source
        self.target = target
        self.error = 0  # the errno of the last write that failed
        self.paused: int | None = None  # a write end, which keeps what the pipe holds and lets it be opened again
        self._steps = steps
        self._unsent = b""

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def pass_on(self) -> int:
        """Returns how many bytes were read."""
        assert self.source is not None
        try:
            data = os.read(self.source, 65536)
        except OSError:  # how a terminal reports its end
            data = b""
        self._unsent = data
        if not data:
            self.close()
        elif self._send():
            self._steps.count(self.target, data)
        else:
            if self.error != errno.EPIPE and not os.isatty(self.source):  # a full disk may have room again later
                with suppress(OSError):
                    self.paused = os.open(f"/proc/self/fd/{self.source}", os.O_WRONLY)
            self.close()
        return len(data)

    def retry(self) -> None:
        if self.paused is not None and self._send():
            self.source = os.open(f"/proc/self/fd/{self.paused}", os.O_RDONLY)
            self.stop_retrying()

    def stop_retrying(self) -> None:
        if self.paused is not None:
            os.close(self.paused)
            self.paused = None

    def flush(self) -> None:
        """Deliver what has been written so far. A process that the job left behind may never stop writing."""
        self.retry()
        if self.source is not None:
            left = TERMINAL_BUFFER_BYTES if os.isatty(self.source) else fcntl.fcntl(self.source, fcntl.F_GETPIPE_SZ)
            while left > 0 and self.source is not None and _poll({self.source: select.POLLIN}, 0):
                left -= self.pass_on()
        self.stop_retrying()

    def resize(self) -> None:
        if self.source is not None:
            with suppress(termios.error):
                termios.tcsetwinsize(self.source, termios.tcgetwinsize(self.target))

    def close(self) -> None:
        source, self.source = self.source, None
        if source is not None:
            os.close(source)

    def _send(self) -> bool:
        while self._unsent:
            try:
                self._unsent = self._unsent[os.write(self.target, self._unsent) :]
            except BlockingIOError:
                _poll({self.target: select.POLLOUT})
            except OSError as error:
                self.error = error.errno or errno.EIO
                return False
        return True


def main(arguments: list[str]) -> int:
    """A byte on the control socket asks for a flush. It is answered by a report, and another comes at the end."""
    folder, pattern, control_text, *pairs = arguments
    control, steps = int(control_text), _Steps(folder, pattern)
    channels = [_Channel(int(source), int(target), steps) for source, target in (pair.split(":") for pair in pairs)]

    def resize(number: int, frame: FrameType | None) -> None:
        for channel in channels:
            channel.resize()

    # Every other signal stays blocked, as it was when we were started: only the end of the output ends us.
    signal.signal(signal.SIGWINCH, resize)
    signal.signal(signal.SIGVTALRM, _give_up)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGWINCH, signal.SIGVTALRM})
    has_wrapper = True
    while any(channel.source is not None or channel.paused is not None for channel in channels):
        if _pass_on(channels, control if has_wrapper else None):
            has_wrapper = _answer(channels, control)
        if not has_wrapper:  # nobody would tell us that the job has ended
            for channel in channels:
                channel.stop_retrying()
    _report(channels, control)
    return 0


def _pass_on(channels: list[_Channel], control: int | None) -> bool:
    """Wait for something to do, and do it. Returns whether the control socket is ready."""
    wanted = {} if control is None else {control: select.POLLIN}
    for channel in channels:
        if channel.source is not None:
            wanted |= {channel.source: select.POLLIN, channel.target: 0}
    ready = _poll(wanted, RETRY_MS if any(channel.paused is not None for channel in channels) else None)
    for channel in channels:
        if channel.source in ready:
            channel.pass_on()
        elif channel.target in ready:  # its reader has gone, so the job's next write must fail
            channel.close()
        else:
            channel.retry()
    return control in ready


def _answer(channels: list[_Channel], control: int) -> bool:
    """False if the wrapper has gone."""
    with suppress(ConnectionError):
        if os.read(control, 1):
            for channel in channels:
                channel.flush()
            _report(channels, control)
            return True
    return False


def _report(channels: list[_Channel], control: int) -> None:
    """Two bytes: an errno or 0, and whether output is lost. A reader that left matters least."""
    worst = max(channels, key=lambda one: (one.error not in (0, errno.EPIPE), one.has_unsent), default=None)
    with suppress(OSError):
        os.write(control, bytes([worst.error, worst.has_unsent] if worst else [0, False]))


def _poll(wanted: dict[int, int], timeout_ms: int | None = None) -> set[int]:
    waiting = select.poll()
    for descriptor, events in wanted.items():
        waiting.register(descriptor, events)
    return {descriptor for descriptor, _ in waiting.poll(timeout_ms)}


def _give_up(number: int, frame: FrameType | None) -> None:
    raise TimeoutError
