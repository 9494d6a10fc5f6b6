"""One program with its data on one back end, ready to make passes."""

from collections.abc import Callable
from functools import cache
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from wattsmith.kernels.base import Array, Backend, Code, Geometry
from wattsmith.kernels.openmp import OpenMp
from wattsmith.kernels.verify import difference
from wattsmith.suite import catalog
from wattsmith.suite.base import Arrays

JUNK = 0xA5  # so that an output which is not written, or scratch that is not cleared, shows


class Host(Protocol):
    upload_s: float | None  # of the inputs. None where nothing is moved

    def run(self) -> None:
        """One pass, to its end."""

    def read(self, name: str) -> Array: ...


class ProgramCase:
    """A program at one size."""

    def __init__(self, name: str, size: str, seed: int = 0) -> None:
        self.name, self.program = name, catalog.load(name)
        self.given = self.program.inputs(np.random.default_rng(seed), **self.program.SIZES[size])
        self._answers: Arrays | None = None

    @property
    def answers(self) -> Arrays:
        self._answers = self._answers or self.program.reference(self.given)
        return self._answers

    def room(self) -> Arrays:
        room = self.program.room(self.given)
        for array in room.values():
            array.view(np.uint8).fill(JUNK)
        return room

    def fault(self, read: Callable[[str], Array]) -> str | None:
        """What is wrong with the outputs, if anything."""
        for name, answer in self.answers.items():
            output = read(name)
            if wrong := difference(output, answer, self.program.TOLERANCE if output.dtype.kind == "f" else None):
                return f"{name} {wrong}"
        return None


class OnThreads:
    upload_s: float | None = None

    def __init__(self, case: ProgramCase, backend: OpenMp, threads: int | None = None) -> None:
        self._arrays = {**case.given, **case.room()}
        self._run = backend.bind(catalog.openmp_source(case.name), self._arrays, threads)

    def run(self) -> None:
        self._run()

    def read(self, name: str) -> Array:
        return self._arrays[name]


class OnDevice:
    """It is also the program's `Launcher`."""

    def __init__(self, case: ProgramCase, backend: Backend) -> None:
        self._case, self._backend, self._arrays = case, backend, {**case.given, **case.room()}
        source = catalog.kernel_source(case.name)
        self._kernel = cache(lambda name: backend.compile(Code(source, name)))
        self._buffers: dict[str, Any] = {}
        self.upload_s: float | None = 0.0

    def _passed(self, name: str) -> Any:
        """Uploaded on first use, since some arrays serve only OpenMP or the reference."""
        if name in self._buffers:
            return self._buffers[name]
        if not (array := self._arrays[name]).ndim:
            return array
        buffer = self._buffers[name] = self._backend.allocate(array)
        self._backend.write(buffer, array)
        if name in self._case.given:  # a second time, since the first also maps the memory
            began_s = perf_counter()
            self._backend.write(buffer, array)
            self.upload_s = (self.upload_s or 0) + perf_counter() - began_s
        return buffer

    def run(self) -> None:
        self._case.program.launch(self, self._case.given)
        self._backend.finish()

    def __call__(self, kernel: str, threads: tuple[int, ...], group: tuple[int, ...], *arguments: str | int) -> None:
        passed = [self._passed(one) if isinstance(one, str) else np.array(one, np.int32) for one in arguments]
        self._backend.enqueue(self._kernel(kernel), passed, Geometry(threads, group))

    def read(self, name: str) -> Array:
        output = np.empty_like(self._arrays[name])
        self._backend.read(self._passed(name), output)
        return output
