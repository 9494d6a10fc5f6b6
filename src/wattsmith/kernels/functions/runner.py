"""Call a function's variants, and wait for the work that they queue on a GPU."""

import os
import platform
import signal
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import Any

from wattsmith.core.errors import BadInput, Unavailable
from wattsmith.core.outcome import Failed, Failure
from wattsmith.core.tuning import config_text
from wattsmith.devices.base import Gpu
from wattsmith.job.frameworks import synchronise
from wattsmith.kernels.base import ComputeDevice, choose
from wattsmith.kernels.cpu import processor
from wattsmith.kernels.functions.arrays import LiveArray, LiveInputs, PlainArray, live, overwritten
from wattsmith.kernels.functions.containers import nested
from wattsmith.kernels.functions.memory import FreedResults
from wattsmith.kernels.process import MAX_REASON
from wattsmith.kernels.repeating import Repeater
from wattsmith.kernels.runner import Runner, is_opened_here

Keywords = Mapping[str, Any]
"""A variant of a function."""

Check = Callable[[Any], None]
"""It is given what the function returned, and raises Failed."""

DRIVER = f"Python {platform.python_version()}"
MAX_FRAMES = 5
MAX_SLOWING = 10  # of a call, as at a lower clock


class _TimedOut(BaseException):
    """No `except Exception` of the function's can swallow it."""


class _Caller(Repeater):
    def __init__(
        self,
        function: Callable[..., Any],
        answer: Any,
        arrays: Sequence[LiveArray],
        restore: bool,
        timeout_s: float | None,
    ) -> None:
        self._function, self._buffers, self._timeout_s = function, LiveInputs(arrays), timeout_s
        self._is_restored, self._freed = restore, FreedResults(answer)
        self._known = {id(one.value): one for one in arrays if one.can_change}
        self._returned: Any = None  # JAX can wait only for arrays that are still in use
        self._outputs: list[PlainArray] = []  # which are overwritten for each checked call
        self._passed: Keywords | None = None

    def prepare(self, keywords: Keywords, check: Check | None) -> None:
        if problems := synchronise():
            raise Unavailable(f"{problems[0]} Start Python again: the same call goes on from here.")
        if check:
            self._find_own_buffers(check)
            self._call_and_check(keywords, check, self._outputs)
            self._passed = keywords
        else:
            self._keywords = keywords
            self._buffers.upload()
            self._launch_once()
        if self._is_restored:
            self._restore_what_changed()

    def take_as_output(self, array: PlainArray, variants: Iterable[Keywords], check: Check) -> bool:
        """If one of these is right without its contents, and writes it."""

        def check_written(returned: Any) -> None:
            check(returned)
            if array.is_zero:
                raise Failed(Failure.WRONG, "it was not written")

        for keywords in () if array.is_zero else variants:
            with suppress(Failed):
                self._call_and_check(keywords, check_written, [*self._outputs, array])
                self._outputs.append(array)
                return True
        return False

    def _find_own_buffers(self, check: Check) -> None:
        """A result that outlives its call may be a buffer that the function has made, with the last variant's work."""
        self._freed.expect(self._returned)
        results = weakref.WeakValueDictionary({id(one): one for one in nested([self._returned]) if live(one)})
        self._returned = None
        for key, result in list(results.items()):
            if key not in self._known and self._passed is not None and (array := live(result)) and array.can_change:
                self._known[key] = array
                self.take_as_output(array, [self._passed], check)

    def _call_and_check(self, keywords: Keywords, check: Check, outputs: Sequence[PlainArray]) -> None:
        self._keywords, self._returned = keywords, None
        self._buffers.upload()
        with overwritten(outputs):
            with self._freed.overwritten():
                self._launch_once()
            check(self._returned)

    def close(self) -> None:
        self._returned = None
        if not synchronise():
            self._buffers.upload()

    def _launch_all(self, count: int) -> float:
        function, keywords = self._function, self._keywords
        batch_s = MAX_SLOWING * count * self._each_s if count > 1 else 0  # the timeout is for one call
        self._finish()
        with _as_failure(), _within(self._timeout_s and self._timeout_s + batch_s):
            began_s = perf_counter()
            for _ in range(count):
                self._returned = None  # or each call would need room for two results
                self._returned = function(**keywords)
            self._finish()
            return perf_counter() - began_s

    def _launch_each(self, count: int, before: Callable[[], object]) -> float:
        seconds = 0.0
        for _ in range(count):
            before()
            seconds += self._launch_all(1)
        return seconds

    def _finish(self) -> None:
        if problems := synchronise():
            raise Failed(Failure.CRASH, problems[0])


class FunctionRunner(Runner):
    """`samples` are variants, of which the first that works warms a GPU up.

    `arrays` are put back before each checked call, and with `restore` before every call.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        check: Check,
        answer: Any,
        arrays: Sequence[LiveArray],
        restore: bool,
        samples: Iterable[Keywords],
        timeout_s: float | None,
    ) -> None:
        if timeout_s and threading.current_thread() is not threading.main_thread():
            raise BadInput("a function can be interrupted only on the main thread. Leave out --timeout.")
        self._caller, self._check = _Caller(function, answer, arrays, restore, timeout_s), check
        self._samples, self._pids = list(samples), {os.getpid()}
        self.device = processor(DRIVER)

    def find_device(self, gpus: Sequence[Gpu], wanted: str | None, has_gpu_arrays: bool) -> None:
        """Unless one is wanted: the GPU that this process computes on, or else the CPU."""
        if wanted is not None:
            at = choose([*(f"{gpu.identity.name} (GPU)" for gpu in gpus), f"{self.device.name} (CPU)"], wanted)
            used = gpus[at : at + 1]
        else:
            if gpus and not has_gpu_arrays and not any(map(is_opened_here, gpus)):
                with suppress(Failed):  # its first call may open one
                    self.prepare_warm_up()
            used = [gpu for gpu in gpus if is_opened_here(gpu)] or (gpus if has_gpu_arrays else [])
        if used:
            first = used[0].identity
            self.device = ComputeDevice(
                first.name, "gpu", DRIVER, 1, first.vendor, first.id if len(used) == 1 else None
            )

    def prepare(self, variant: Keywords) -> None:
        self._caller.prepare(variant, self._check)

    def find_outputs(self, held: Iterable[PlainArray], variants: Sequence[Keywords]) -> list[PlainArray]:
        """Among arrays that hold an answer from the start. They are overwritten for each checked call from now on."""
        return [array for array in held if self._caller.take_as_output(array, variants, self._check)]

    def prepare_warm_up(self) -> None:
        while True:
            try:
                return self._caller.prepare(self._samples[0], None)
            except Failed as failed:
                if len(self._samples) == 1 or failed.failure is Failure.CRASH:
                    raise Failed(failed.failure, f"with {config_text(self._samples[0], ())}, {failed}") from None
                del self._samples[0]

    def _ask_to_launch(self, seconds: float, launches: int, action: str, *arguments: object) -> Any:
        return getattr(self._caller, action)(*arguments)

    def close(self) -> None:
        self._caller.close()


@contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except Failed:
        raise
    except _TimedOut as error:
        raise Failed(Failure.HANG, f"it did not end in {error.args[0]:.3g} s") from None
    except (Exception, SystemExit) as error:
        # After a fault such as a bad address, CUDA refuses all further work of the process.
        raise Failed(Failure.CRASH if synchronise() else Failure.ERROR, describe(error)) from None


def describe(error: BaseException) -> str:
    """Its type and message, and then the caller's frames."""
    frames = [one for one in traceback.extract_tb(error.__traceback__) if one.filename != __file__][-MAX_FRAMES:]
    places = (f"\n  at {one.filename}:{one.lineno}" for one in frames if not one.filename.endswith("contextlib.py"))
    return f"{type(error).__name__}: {error}"[:MAX_REASON] + "".join(places)


@contextmanager
def _within(timeout_s: float | None) -> Iterator[None]:
    if not timeout_s:
        yield
        return

    def expire(*_: object) -> None:
        raise _TimedOut(timeout_s)

    handler, timer = signal.signal(signal.SIGALRM, expire), signal.setitimer(signal.ITIMER_REAL, timeout_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
