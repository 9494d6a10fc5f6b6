"""The process that runs variants, so that one which crashes or hangs takes nothing else with it."""

import ctypes
import json
import math
import os
import resource
import signal
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from multiprocessing.connection import Connection
from statistics import fmean, stdev
from time import monotonic
from typing import Any

import numpy as np

from wattsmith.core.errors import WattsmithError
from wattsmith.core.extras import extra
from wattsmith.core.outcome import Failed, Failure
from wattsmith.kernels.base import Array, Backend, Language, Variant
from wattsmith.kernels.verify import difference

PR_SET_PDEATHSIG = 1
KEPT_COMPILED = 64
SAMPLES, MIN_SAMPLES = 8, 3
MAX_BATCH_LAUNCHES = 2000
MAX_STANDARD_ERROR = 0.01  # of the mean time, as a share of it


class KernelWorker:
    def open(self, language: Language, device: str | None) -> dict[str, Any]:
        self._backend = _backend(language, device)
        self._compile = lru_cache(KEPT_COMPILED)(self._backend.compile)
        return asdict(self._backend.device)

    def load(self, arguments: Mapping[str, Array], answers: Mapping[str, Array], tolerance: float | None) -> None:
        self._arguments, self._answers, self._tolerance = arguments, answers, tolerance
        self._passed: dict[str, Any] = {}  # the old buffers go first
        self._passed = {name: self._backend.allocate(one) if one.ndim else one for name, one in arguments.items()}

    def compile(self, variant: Variant) -> None:
        self._function, self._geometry = self._compile(variant.code), variant.geometry

    def verify(self) -> float:
        """Launch it once on fresh arguments. Returns the seconds that took."""
        for name, array in self._arguments.items():
            if array.ndim:
                self._backend.write(self._passed[name], array)
        self._launch(1)
        for name, answer in self._answers.items():
            if fault := difference(self._output(name), answer, self._tolerance):
                raise Failed(Failure.WRONG, f"{name} {fault}")
        return self._each_s

    def read(self, name: str) -> bytes:
        return self._output(name).tobytes()

    def repeat(self, lead_s: float, min_s: float, max_s: float) -> tuple[float, float, list[float]]:
        """Launch it back to back, until its time settles. Returns the window after the lead, and the samples."""
        batch_s, began_s = min_s / SAMPLES, monotonic()
        while monotonic() - began_s < lead_s:
            self._batch(min(batch_s, lead_s))
        times_s: list[float] = []
        began_s = monotonic()
        while True:
            times_s.append(self._batch(batch_s))
            spent_s = monotonic() - began_s
            if len(times_s) >= MIN_SAMPLES and spent_s >= min_s and (spent_s >= max_s or _settled(times_s)):
                return began_s, began_s + spent_s, times_s

    def _batch(self, seconds: float) -> float:
        self._launch(min(math.ceil(seconds / self._each_s), MAX_BATCH_LAUNCHES))
        return self._each_s

    def _launch(self, count: int) -> None:
        seconds = self._backend.launch(self._function, list(self._passed.values()), self._geometry, count)
        self._each_s = max(seconds / count, 1e-9)

    def _output(self, name: str) -> Array:
        output = np.empty_like(self._arguments[name])
        self._backend.read(self._passed[name], output)
        return output


def _settled(times_s: Sequence[float]) -> bool:
    return stdev(times_s) <= MAX_STANDARD_ERROR * fmean(times_s) * math.sqrt(len(times_s))


def _backend(language: Language, device: str | None) -> Backend:
    with extra(language):
        if language is Language.CUDA:
            from wattsmith.kernels.cuda import Cuda

            return Cuda(device)
        from wattsmith.kernels.opencl import OpenCl

        return OpenCl(device)


def main(descriptor: int, parent: int) -> None:
    serve(KernelWorker(), descriptor, parent)


def serve(worker: KernelWorker, descriptor: int, parent: int) -> None:
    # A kernel that hangs would otherwise keep the device for ever, once its tuner is killed.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection: Connection[Any, Any] = Connection(descriptor)
    while os.getppid() == parent:
        action, arguments = connection.recv()
        content = b""
        try:
            value = getattr(worker, action)(*arguments)
            reply, content = ({}, value) if isinstance(value, bytes) else ({"value": value}, b"")
        except Failed as failed:
            reply = {"failure": failed.failure, "reason": str(failed)}
        except WattsmithError as error:
            reply = {"error": type(error).__name__, "reason": str(error)}
        except Exception as error:  # each runtime has errors of its own
            reply = {"failure": Failure.CRASH, "reason": str(error) or repr(error)}
        # Never a pickle: a variant may have written over this process, and the tuner may be root.
        connection.send_bytes(json.dumps(reply).encode())
        connection.send_bytes(content)
