"""Run variants for a meter: what any runner does, and that of kernels, which run in processes of their own."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wattsmith.core.errors import DeviceLost
from wattsmith.core.namespaces import on_host
from wattsmith.core.outcome import Failed, Failure
from wattsmith.devices.base import Gpu
from wattsmith.kernels.base import Array, ComputeDevice, Language, Variant
from wattsmith.kernels.process import START_S, WORKER, Killed, WorkerProcess
from wattsmith.kernels.saturating import saturating
from wattsmith.kernels.shared import Shared

MAX_PROCESSES = 4
MAX_COPIED_BYTES = 2**28  # of arguments, which each further process needs a copy of
MIN_VARIANTS_EACH, MAX_VARIANTS_EACH = 4, 16  # a process costs about as much to start as three take to compile


@dataclass(frozen=True)
class Repeats:
    window: tuple[float, float]  # in monotonic seconds
    times_s: Sequence[float]  # of a launch: the mean of each batch
    launch_share: float  # of the window. The rest went on restoring the arguments


def is_opened_here(gpu: Gpu) -> bool:
    """By this very process, as by the framework of a program that calls `wattsmith.tune`."""
    with suppress(DeviceLost):
        return os.getpid() in (gpu.pids() or ())
    return False


class Runner(ABC):
    """What meters need of a kernel's process, or of a Python function."""

    device: ComputeDevice
    _pids: set[int]

    def owns(self, pid: int) -> bool | None:
        """In a container NVML may give the host's ids, which tell nothing."""
        if pid in self._pids:
            return True
        return False if on_host() else None

    @abstractmethod
    def prepare(self, variant: Any) -> None:
        """Launch it once and check its answers. Raises Failed."""

    @abstractmethod
    def prepare_warm_up(self) -> None:
        """Something that keeps the device busy. Raises Failed."""

    @property
    def max_ahead(self) -> int:
        """How many variants `compile_ahead` should be given."""
        return 1

    def compile_ahead(self, variants: Sequence[Any]) -> None:
        """Do for many at once what would otherwise be done for each in turn. Nothing is measured meanwhile."""

    def repeat(self, lead_s: float, min_s: float, max_s: float, count: int | None = None) -> Repeats:
        """`count` is the fewest samples."""
        arguments = lead_s, min_s, max_s, count
        from_s, to_s, times_s, share = self._ask_to_launch(lead_s + max_s, count or 0, "repeat", *arguments)
        return Repeats((from_s, to_s), times_s, share)

    def drop_needless_restoring(self) -> bool:
        """Returns whether the variant that is ready needs its arguments restored between launches."""
        return bool(self._ask_to_launch(0, 0, "drop_needless_restoring"))

    def repeat_restoring(self, lead_s: float, seconds: float) -> tuple[float, float]:
        """Restore the arguments with no launch. Returns the window after the lead."""
        to_s = self._ask_to_launch(lead_s + seconds, 0, "repeat_restoring", lead_s + seconds)
        return to_s - seconds, to_s

    @abstractmethod
    def _ask_to_launch(self, seconds: float, launches: int, action: str, *arguments: object) -> Any:
        """Call a method of the `Repeater`, which should take about so many seconds and launches."""

    @abstractmethod
    def close(self) -> None: ...


class KernelRunner(Runner):
    """`folder` is where includes are looked for, and `timeout_s` bounds one compilation or one launch."""

    def __init__(
        self, language: Language, device: str | None, folder: Path, timeout_s: float, worker: str = WORKER
    ) -> None:
        self.language, self._timeout_s, self._pids = language, timeout_s, {os.getpid()}
        self._new_process = partial(WorkerProcess, language, device, folder, worker, self._pids)
        self._processes = [self._new_process()]
        self._current = self._processes[0]  # which has the variant that is ready
        self._threads = ThreadPoolExecutor(MAX_PROCESSES)  # they last, since a worker dies with the one that starts it
        self._ahead: dict[Variant, WorkerProcess | Failed] = {}
        self._arguments: Mapping[str, Array] = {}
        self._shared: Shared | None = None
        self._launch_s = 0.0
        self.device = self._current.start()

    def load(
        self,
        arguments: Mapping[str, Array],
        answers: Mapping[str, Array],
        tolerance: float | None,
        trusted: bool = False,
        constants: Mapping[str, Array] | None = None,
        overwritten: Sequence[str] = (),
    ) -> None:
        self._arguments, self._ahead = arguments, {}
        self._release()
        self._shared = Shared((arguments, answers, tolerance, trusted, constants, overwritten))
        for process in self._processes:
            process.load(self._shared)

    @property
    def _max_processes(self) -> int:
        """On a GPU, each would take a context and a copy of the arguments."""
        size_bytes = sum(one.nbytes for one in self._arguments.values())
        fits = self.device.kind == "cpu" and size_bytes <= MAX_COPIED_BYTES
        return min(len(os.sched_getaffinity(0)), MAX_PROCESSES) if fits else 1

    @property
    def max_ahead(self) -> int:
        return MAX_VARIANTS_EACH * self._max_processes if self._max_processes > 1 else 1

    def compile_ahead(self, variants: Sequence[Variant]) -> None:
        """Each is compiled and verified by one of several processes, which later times it too."""
        waiting = deque(dict.fromkeys(variants))
        count = max(min(self._max_processes, len(waiting) // MIN_VARIANTS_EACH), len(self._processes))
        if count < 2 or not self._shared:
            return
        while len(self._processes) < count:
            self._processes.append(self._new_process())
            self._processes[-1].load(self._shared)
        futures = [self._threads.submit(self._work_ahead, process, waiting) for process in self._processes]
        try:
            for future in futures:
                future.result()
        except BaseException:
            waiting.clear()
            while wait(futures, 0.05).not_done:
                for process in self._processes:
                    process.kill()
            raise

    def _work_ahead(self, process: WorkerProcess, waiting: deque[Variant]) -> None:
        while True:
            try:
                variant = waiting.popleft()
            except IndexError:
                return
            try:
                process.ask(self._timeout_s, "compile", variant)
                process.ask(self._timeout_s, "try_once")  # PoCL compiles the rest at the first launch
                self._ahead[variant] = process
            except Failed as failed:
                if failed.failure is not Failure.HANG and not isinstance(failed, Killed):  # alone, it may do better
                    self._ahead[variant] = failed

    def prepare(self, variant: Variant) -> None:
        if isinstance(ahead := self._ahead.pop(variant, None), Failed):
            raise ahead
        self._current = ahead or self._current
        self.ask("compile", variant)
        self._launch_s = self.ask("verify")

    def prepare_warm_up(self) -> None:
        variant, arguments = saturating(self.language, self.device)
        self.load(arguments, {}, None, trusted=True)
        self.prepare(variant)

    def ask(self, action: str, *arguments: object) -> Any:
        """Call a method of the worker. Raises Failed."""
        return self._current.ask(self._timeout_s, action, *arguments)

    def output(self, name: str) -> Array:
        like = self._arguments[name]
        return np.frombuffer(bytearray(self._current.ask(START_S, "read", name)), like.dtype).reshape(like.shape)

    def _ask_to_launch(self, seconds: float, launches: int, action: str, *arguments: object) -> Any:
        # At a lower clock, each of the few launches that it must make can take several times as long as the first.
        timeout_s = self._timeout_s + seconds + (40 + 10 * launches) * self._launch_s
        return self._current.ask(timeout_s, action, *arguments)

    def close(self) -> None:
        for process in self._processes:
            process.close()
        self._threads.shutdown()
        self._release()

    def _release(self) -> None:
        if self._shared:
            self._shared.file.close()
