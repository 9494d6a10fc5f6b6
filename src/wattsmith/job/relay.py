"""Pass a job's output on unchanged, and count steps in it. It is a process of its own, so that it outlives `run`."""

import codecs
import os
import select
import signal
import termios
from contextlib import suppress
from types import FrameType

from wattsmith.job.hook.sitecustomize import Stream
from wattsmith.job.lines import StepCounter, compile_pattern

SLOWEST_MATCH_S = 0.5  # of CPU for one read, beyond which the pattern would hold the job up


def _give_up(number: int, frame: FrameType | None) -> None:
    raise TimeoutError


def main(arguments: list[str]) -> int:
    folder, pattern, *pairs = arguments
    targets = {int(source): int(target) for source, target in (pair.split(":") for pair in pairs)}
    counters = {source: StepCounter(compile_pattern(pattern)) for source in targets}
    decoders = {source: codecs.getincrementaldecoder("utf-8")("replace") for source in targets}
    stream = Stream(folder, "regex")

    def resize(*_: object) -> None:
        for source, target in targets.items():
            with suppress(termios.error):
                termios.tcsetwinsize(source, termios.tcgetwinsize(target))

    # Every other signal stays blocked, as it was when we were started: only the end of the output ends us.
    signal.signal(signal.SIGWINCH, resize)
    signal.signal(signal.SIGVTALRM, _give_up)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGWINCH, signal.SIGVTALRM})
    waiting = select.poll()
    for source in targets:
        waiting.register(source, select.POLLIN)
    while targets:
        for source, _ in waiting.poll():
            data = _pass_on(source, targets[source])
            if not data:
                waiting.unregister(source)
                del targets[source]
                os.close(source)  # if our reader has gone, the job now learns of it as it would have alone
            elif counters:
                try:
                    signal.setitimer(signal.ITIMER_VIRTUAL, SLOWEST_MATCH_S)
                    steps = counters[source].feed(decoders[source].decode(data))
                    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                except TimeoutError:
                    counters, steps = {}, 0
                    _write(2, b"wattsmith: --progress-regex is too slow to match, and is ignored from here on.\n")
                if steps:
                    stream.mark(steps)
    return 0


def _pass_on(source: int, target: int) -> bytes:
    """Empty when either side has closed."""
    try:
        data = os.read(source, 65536)
    except OSError:  # how a terminal reports its end
        return b""
    return data if _write(target, data) else b""


def _write(target: int, data: bytes) -> bool:
    while data:
        try:
            data = data[os.write(target, data) :]
        except BlockingIOError:
            select.select([], [target], [])
        except BrokenPipeError:
            return False
        except OSError:  # such as a full disk: the output is lost either way, and the job need not be
            break
    return True
