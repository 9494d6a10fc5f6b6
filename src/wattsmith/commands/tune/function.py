"""A Python function as the subject of tuning."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import Any, NoReturn

from wattsmith.commands.tune.subject import Subject, key_of
from wattsmith.commands.tune.worker import (
    ANSWERS_IN_INPUTS,
    MAX_HELD,
    PROVING_SAMPLES,
    UNVERIFIED,
    TuneWorker,
    WorkerPlan,
)
from wattsmith.core.errors import BadInput
from wattsmith.core.outcome import Config, Failed
from wattsmith.devices.base import Gpu
from wattsmith.kernels.base import ComputeDevice
from wattsmith.kernels.functions import answers, containers
from wattsmith.kernels.functions.arrays import LiveArray, that_fit
from wattsmith.kernels.functions.fingerprint import Fingerprint, fingerprint
from wattsmith.kernels.functions.runner import FunctionRunner, Keywords
from wattsmith.trials.pool.base import Note
from wattsmith.trials.testbed import Testbed
from wattsmith.tuning.callbacks import Label, Verifier, actual
from wattsmith.tuning.goal import Goal
from wattsmith.tuning.problem import Problem, without_knobs

MAX_SAMPLES = 20  # of configurations, among which one must work to warm a GPU up
LAZY = (GeneratorType, AsyncGeneratorType, map, filter, zip)

_BEFORE: dict[tuple[str, str], str] = {}
"""By the digests that tuning left a function with, the one that it had before.

Its own calls may have filled its caches or its logs, which is no edit: the trials were measured across those changes.
"""


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    arguments: Sequence[Any] | Mapping[str, Any]
    answer: Any
    verify: Callable[..., object] | None
    restore: bool
    timeout_s: float | None

    @property
    def is_checked(self) -> bool:
        return self.answer is not None or bool(self.verify)

    @property
    def bound(self) -> Callable[..., Any]:
        function, arguments = self.function, self.arguments
        return partial(function, **arguments) if isinstance(arguments, Mapping) else partial(function, *arguments)

    @property
    def given(self) -> list[object]:
        """With those of any `partial`."""
        function: object = self.bound
        found = []
        while isinstance(function, partial):
            found += [*function.args, *function.keywords.values()]
            function = function.func
        return found


class FunctionSubject(Subject):
    language = "python"

    def __init__(self, problem: Problem, name: str, call: Call) -> None:
        self.problem, self.name, self._call = problem, name, call
        _check_call(name, call, self.variant(problem.domain.first)[0])
        self._own, self._checks = self._fingerprints()
        self._digest = _BEFORE.get(state := _state(self._own, self._checks), state[1])

    @property
    def unseen(self) -> str | None:
        return self._own.unseen or self._checks.unseen

    def _fingerprints(self) -> tuple[Fingerprint, Fingerprint]:
        call, values = self._call, self.problem.domain.parameters.values()
        objects = {(at, str(one)): one.value for at, own in enumerate(values) for one in own if isinstance(one, Label)}
        files = sorted({one for own in values for one in own if type(one) is str and os.path.isfile(one)})
        own = fingerprint(call.function, call.arguments, objects, files)
        return own, fingerprint(call.answer, call.verify, call.restore)

    def worker(self, plan: WorkerPlan) -> "FunctionTuneWorker":
        arrays = [*self._own.arrays, *containers.of_arguments(self._call.given)]
        return FunctionTuneWorker(plan, self._call, arrays, self.samples(MAX_SAMPLES), self.problem.tolerance)

    def remote_worker(self, plan: WorkerPlan) -> NoReturn:
        raise BadInput("a function runs in this process, so it cannot be tuned with --scheduler. Leave that out.")

    def shortlist(self, model: str, goal: Goal, note: Note) -> NoReturn:
        raise BadInput("--model reads a kernel's source, which a function has not. Leave it out.")

    def variant(self, config: Config) -> tuple[Keywords, object]:
        return actual(without_knobs(config)), None

    def identity(self, device: ComputeDevice, conditions: object) -> str:
        threads = sorted(one for one in os.environ.items() if one[0].endswith("_NUM_THREADS"))
        return key_of(self._digest, self.problem.tolerance, astuple(device), threads, conditions)

    def close(self) -> None:
        if not self.unseen and (state := _state(*self._fingerprints()))[0] == _state(self._own, self._checks)[0]:
            _BEFORE[state] = self._digest


def _state(*found: Fingerprint) -> tuple[str, str]:
    return key_of([one.files for one in found]), key_of([one.digest for one in found])


def _check_call(name: str, call: Call, keywords: Keywords) -> None:
    if isinstance(call.arguments, Mapping) and (both := [one for one in keywords if one in call.arguments]):
        raise BadInput(f"{both[0]} is both an argument and a parameter. Keep one.")
    try:
        with suppress(ValueError):  # it has no signature
            inspect.signature(call.bound, follow_wrapped=False).bind(**keywords)
    except TypeError as error:
        raise BadInput(f"{name} cannot be called with its arguments and parameters: {error}.") from error


@dataclass
class FunctionTuneWorker(TuneWorker[FunctionRunner]):
    call: Call
    arrays: Sequence[LiveArray]
    samples: Sequence[Keywords]
    tolerance: float | None

    def _testbed(self, note: Note) -> Testbed[FunctionRunner]:
        return Testbed(self._start, self.plan.access, self.plan.needs, note)

    def _start(self, gpus: Sequence[Gpu]) -> FunctionRunner:
        call, self._answer = self.call, answers.copied(self.call.answer)
        self._verifier = call.verify and Verifier(call.verify, answers.copied_in_kind(call.answer))
        arrays = self.arrays if call.restore else that_fit(self.arrays if call.is_checked else [])
        runner = FunctionRunner(
            call.bound, self._check_returned, call.answer, arrays, call.restore, self.samples, call.timeout_s
        )
        try:
            runner.find_device(gpus, self.plan.access.device, any(one.on_gpu for one in self.arrays))
        except BaseException:
            runner.close()
            raise
        return runner

    def _load(self) -> str | None:
        call = self.call
        if not call.is_checked:
            return UNVERIFIED
        held = answers.holding(self.arrays, self._answer, self.tolerance)[:MAX_HELD]
        samples = self.samples[:: len(self.samples) // PROVING_SAMPLES or 1]
        in_doubt = not self.testbed.runner.find_outputs(held, samples) if held else call.answer is None
        if in_doubt and call.arguments:
            with suppress(Failed):
                self._check_returned(None)  # as after a call that did nothing
                return ANSWERS_IN_INPUTS
        return None

    def _check_returned(self, returned: Any) -> None:
        """One that returns nothing has its outputs among its arguments."""
        call = self.call
        if isinstance(returned, LAZY) or inspect.isawaitable(returned):
            raise BadInput("the function does its work after it returns. Tune one that runs it to its end.")
        output, where = (
            (call.arguments, "arguments") if returned is None and call.arguments else (returned, "the result")
        )
        if self._verifier:
            self._verifier.check(output, self.tolerance)
        else:
            answers.check(output, self._answer, self.tolerance, where)
