"""The worker process of `bench`. A program's data is made here, so that it never crosses a pipe."""

from collections.abc import Callable
from dataclasses import asdict
from time import perf_counter, sleep
from typing import Any

from wattsmith.core.extras import extra
from wattsmith.core.outcome import Failed, Failure
from wattsmith.kernels.base import Language
from wattsmith.kernels.openmp import OpenMp
from wattsmith.kernels.worker import KernelWorker, serve
from wattsmith.suite.hosts import Host, OnDevice, OnThreads, ProgramCase

REST_S = 0.01


class ProgramWorker(KernelWorker):
    """Once a program has begun, what `repeat` repeats is its pass."""

    _openmp: OpenMp | None = None
    _pass: Callable[[], object] | None = None
    _case: ProgramCase | None = None
    _host: Host | None = None

    def open(self, language: Language, device: str | None) -> dict[str, Any]:
        if language is not Language.OPENMP:
            return super().open(language, device)
        self._openmp = OpenMp()
        return asdict(self._openmp.device)

    def stage(self, name: str, size: str, seed: int) -> dict[str, Any]:
        """Returns the work of a pass."""
        self._case = self._host = self._pass = None  # the last program's memory goes first
        with extra("suite"):
            self._case = ProgramCase(name, size, seed)
            assert self._case.answers
        return asdict(self._case.program.work(self._case.given))

    def begin(self, threads: int | None) -> dict[str, float | None]:
        """Build it, verify a first pass, and warm it up with another."""
        assert self._case
        self._host = self._pass = None
        if self._openmp:
            self._host = OnThreads(self._case, self._openmp, threads)
        else:
            self._host = OnDevice(self._case, self._backend)
        self._pass = self._host.run
        self._launch(1)
        self.check()
        self._launch(1)
        began_s = perf_counter()
        for name in self._case.answers:
            self._host.read(name)
        return {"upload_s": self._host.upload_s, "download_s": None if self._openmp else perf_counter() - began_s}

    def check(self) -> None:
        assert self._case and self._host
        if fault := self._case.fault(self._host.read):
            raise Failed(Failure.WRONG, fault)

    def rest(self) -> None:
        self._pass, self._each_s = lambda: sleep(REST_S), REST_S

    def _launch(self, count: int) -> None:
        if not self._pass:
            super()._launch(count)
            return
        began_s = perf_counter()
        for _ in range(count):
            self._pass()
        self._each_s = (perf_counter() - began_s) / count


def main(descriptor: int, parent: int) -> None:
    serve(ProgramWorker(), descriptor, parent)
