"""The process that runs variants, so that one which crashes or hangs takes nothing else with it."""

import ctypes
import json
import os
import resource
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

from wattsmith.core.errors import WattsmithError
from wattsmith.core.extras import extra
from wattsmith.core.outcome import Failed, Failure
from wattsmith.kernels.base import Array, Backend, Language, Variant
from wattsmith.kernels.buffers import Buffers
from wattsmith.kernels.repeating import Repeater
from wattsmith.kernels.shared import SharedLayout
from wattsmith.kernels.verify import difference

PR_SET_PDEATHSIG = 1
KEPT_COMPILED = 64


class KernelWorker(Repeater):
    _buffers: Buffers

    def open(self, language: Language, device: str | None) -> dict[str, Any]:
        self._backend = _backend(language, device)
        self._compile = lru_cache(KEPT_COMPILED)(self._backend.compile)
        return asdict(self._backend.device)

    def load(
        self,
        arguments: Mapping[str, Array],
        answers: Mapping[str, Array],
        tolerance: float | None,
        trusted: bool,
        constants: Mapping[str, Array] | None = None,
        overwritten: Sequence[str] = (),
    ) -> None:
        """A `trusted` kernel is known to read nothing that it writes, so its arguments are not restored.

        The `overwritten` arguments are set to zero for the launch that is checked.
        """
        self._answers, self._tolerance, self._trusted, self._constants = answers, tolerance, trusted, constants or {}
        self._overwritten = overwritten
        self._changes: dict[Variant, list[str]] = {}  # of those that `try_once` has passed
        self._buffers = Buffers(self._backend, {})  # the old ones go first
        self._buffers = Buffers(self._backend, arguments)

    def compile(self, variant: Variant) -> None:
        self._variant, self._function, self._geometry = variant, self._compile(variant.code), variant.geometry

    def try_once(self) -> None:
        """Launch it once on fresh arguments, and compare its outputs with their answers."""
        self._launch_first()
        self._compare()
        self._changes[self._variant] = self._buffers.find_changed()

    def verify(self) -> float:
        """Likewise, and make it ready to be repeated. Returns the seconds that the launch took."""
        self._launch_first()
        if (changed := self._changes.pop(self._variant, None)) is None:
            self._compare()
        if not self._trusted:
            self._restore_what_changed(changed)
        return self._each_s

    def _launch_first(self) -> None:
        for name, constant in self._constants.items():
            self._backend.write_constant(self._function, name, constant)
        self._buffers.upload()
        for name in self._overwritten:
            self._buffers.overwrite(name)
        self._launch_once()

    def _compare(self) -> None:
        for name, answer in self._answers.items():
            if fault := difference(self._buffers.peek(name), answer, self._tolerance):
                raise Failed(Failure.WRONG, f"{name} {fault}")

    def read(self, name: str) -> bytes:
        return self._buffers.peek(name).tobytes()

    def _launch_all(self, count: int) -> float:
        return self._backend.launch(self._function, self._buffers.passed, self._geometry, count)

    def _launch_each(self, count: int, before: Callable[[], object]) -> float:
        return self._backend.launch_each(self._function, self._buffers.passed, self._geometry, count, before)

    def _finish(self) -> None:
        self._backend.finish()


def _backend(language: Language, device: str | None) -> Backend:
    if language.is_native:
        from wattsmith.kernels.native import Native

        return Native(language, device)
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
            if isinstance(arguments, SharedLayout):
                arguments = arguments.mapped(recv_handle(connection))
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
