"""A kernel as the subject of tuning."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import astuple, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from wattsmith.commands.tune.headers import Headers
from wattsmith.commands.tune.shortlist import Shortlist, shortlist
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
from wattsmith.kernels.base import Array, ComputeDevice, Language, Variant, with_macros
from wattsmith.kernels.buffers import same_bits
from wattsmith.kernels.functions.fingerprint import Fingerprint, fingerprint
from wattsmith.kernels.native import with_caller
from wattsmith.kernels.runner import KernelRunner
from wattsmith.kernels.verify import matches
from wattsmith.trials.pool.base import DeviceFilter, Note
from wattsmith.trials.testbed import Testbed, device_filter, kernel_testbed, remote_access
from wattsmith.tuning.callbacks import Callback
from wattsmith.tuning.goal import Goal
from wattsmith.tuning.problem import Kernel, KernelData, KernelProblem, without_knobs

MAX_SENT_BYTES = 2**30  # to each worker, through the scheduler's memory


class KernelSubject(Subject):
    problem: KernelProblem

    def __init__(self, problem: KernelProblem) -> None:
        self.problem, self.name, self.language = problem, problem.kernel.code.name, problem.language.value
        self._headers = Headers(problem)

    @cached_property
    def _data(self) -> KernelData:
        return self.problem.data()

    def worker(self, plan: WorkerPlan) -> "KernelTuneWorker":
        problem = self.problem
        try:
            reference = self._variant(problem.reference, problem.domain.first) if problem.reference else None
        except Failed as failed:
            raise _bad_reference(failed) from failed
        data, tolerance = self._data, problem.tolerance
        samples = [reference] if reference else []
        if not reference and _held(data, data.answers or data.expected, tolerance):
            samples = self.samples(PROVING_SAMPLES)
        return KernelTuneWorker(plan, problem.language, problem.folder, data, tolerance, reference, samples)

    def remote_worker(self, plan: WorkerPlan) -> tuple["KernelTuneWorker", DeviceFilter]:
        data, language = self._data, self.problem.language
        if sum(one.nbytes for one in (*data.arguments.values(), *data.answers.values())) > MAX_SENT_BYTES:
            raise BadInput("the arguments and answers are over 1 GiB, the most that a worker is sent. Use smaller.")
        if data.verifier or plan.needs.power_meter:
            raise BadInput("verify and power_meter run in this process, so they cannot be used with --scheduler.")
        worker = self.worker(replace(plan, access=remote_access(plan.access, language)))
        return replace(worker, headers=self._headers), device_filter(plan.access, language)

    def shortlist(self, model: str, goal: Goal, note: Note) -> Shortlist:
        return shortlist(model, self.problem, goal, note)

    def variant(self, config: Config) -> tuple[Variant, object]:
        variant = self._variant(self.problem.kernel, config)
        threads, group, shared_bytes, local_bytes = astuple(variant.geometry)
        generated = [variant.code.text] if self.problem.kernel.generator else []
        return variant, (threads, group, shared_bytes, *local_bytes, *generated)

    def _variant(self, kernel: Kernel, config: Config) -> Variant:
        code = self._headers.stamped(kernel.source(config))
        macros = without_knobs(config)
        if self.problem.language is Language.OPENCL:  # which has no headers of its own that a macro could steer
            macros = self._headers.used(code, macros)  # so variants that differ only in their sizes share a build
        code = replace(code, text=with_macros(code.text, macros))
        if self.problem.language.is_native:
            code = with_caller(code, self._data.arguments.values())
        return Variant(code, kernel.geometry(config, self.problem.domain.constants))

    def identity(self, device: ComputeDevice, conditions: object) -> str:
        problem = self.problem
        kernels = [problem.kernel, *filter(None, [problem.reference])]
        return key_of(
            [(astuple(kernel.code), self._headers.digest(kernel.code)) for kernel in kernels],
            [size for kernel in kernels[1:] for size in self._sizes(kernel)],
            self._data_identity,
            [problem.language, problem.tolerance, astuple(device), conditions],
        )

    @cached_property
    def _data_identity(self) -> object:
        """Once, since large arrays take long to read."""
        data = self._data
        parts: list[object] = [_of_arrays(data.arguments), _of_arrays(data.answers), [*data.answers], [*data.outputs]]
        if data.constants:
            parts += [list(data.constants), _of_arrays(data.constants)]
        return [*parts, self._checks.digest] if data.verifier else parts

    @cached_property
    def _checks(self) -> Fingerprint:
        return fingerprint(self._data.verifier)

    @property
    def unseen(self) -> str | None:
        return self._checks.unseen

    def sizes(self) -> object:
        return self._sizes(self.problem.kernel)

    def _sizes(self, kernel: Kernel) -> list[object]:
        constants = self.problem.domain.constants
        return [
            fingerprint(size).digest
            if isinstance(size, Callback)
            else (size.text, [constants.get(name) for name in sorted(size.names)])
            for size in (*kernel.global_size, *kernel.local_size, kernel.shared_bytes, *kernel.local_bytes.values())
        ]

    def check_unchanged(self) -> None:
        self._headers.check_unchanged()


@dataclass
class KernelTuneWorker(TuneWorker[KernelRunner]):
    language: Language
    folder: Path
    data: KernelData
    tolerance: float | None
    reference: Variant | None
    samples: Sequence[Variant]  # that show which arrays are outputs
    headers: Headers | None = None  # on a cluster
    _scratch: TemporaryDirectory[str] | None = None

    def _testbed(self, note: Note) -> Testbed[KernelRunner]:
        folder = self.folder
        if self.headers:
            self._scratch = TemporaryDirectory()
            folder = self.headers.folder(folder, Path(self._scratch.name))
        return kernel_testbed(self.language, folder, self.plan.access, self.plan.needs, note)

    def _load(self) -> str | None:
        data, answers = self.data, self._answers()
        load = partial(self.testbed.runner.load, data.arguments, answers, self.tolerance, False, data.constants)
        load()
        expected = answers or data.expected
        held = _held(data, expected, self.tolerance)
        # One that a right variant can do without is an output. It is overwritten for each check, or any would pass.
        outputs: list[str] = []
        for name in [name for name in held if np.ravel(data.arguments[name]).view(np.uint8).any()][:MAX_HELD]:
            load([*outputs, name])
            if any(map(self._passes, self.samples)):
                outputs.append(name)
            else:
                load(outputs)
        if expected:
            return ANSWERS_IN_INPUTS if len(held) == len(expected) and not outputs else None
        if not data.verifier:
            return UNVERIFIED
        with suppress(Failed):
            self._verify(lambda name: data.arguments[name].copy())  # as after a launch that did nothing
            return ANSWERS_IN_INPUTS
        return None

    def _passes(self, variant: Variant) -> bool:
        try:
            self.testbed.runner.prepare(variant)
            self._check()
        except Failed:
            return False
        return True

    def _answers(self) -> Mapping[str, Array]:
        data, runner = self.data, self.testbed.runner
        if not self.reference:
            return data.answers
        try:
            runner.load(data.arguments, {}, None, constants=data.constants)
            runner.prepare(self.reference)
            names = data.outputs or [name for name, one in data.arguments.items() if one.ndim]
            outputs = {name: runner.output(name) for name in names}
        except Failed as failed:
            raise _bad_reference(failed) from failed
        outputs = {
            name: one for name, one in outputs.items() if data.outputs or not same_bits(one, data.arguments[name])
        }
        if not outputs:
            raise BadInput("the reference kernel changes no argument, so it gives no answer. Check its sizes.")
        return {**outputs, **data.answers}

    def _check(self) -> None:
        self._verify(self.testbed.runner.output)

    def _verify(self, output: Callable[[str], Array]) -> None:
        verifier, names = self.data.verifier, self.data.verified
        if verifier and isinstance(names, Sequence):
            verifier.check([output(name) if name else None for name in names], self.tolerance)
        elif verifier:
            verifier.check({name: output(name) for name in self.data.arguments if name in names}, self.tolerance)

    def close(self) -> bool:
        with self._scratch or nullcontext():
            return super().close()


def _held(data: KernelData, answers: Mapping[str, Array], tolerance: float | None) -> list[str]:
    """The arguments that hold their answers before any launch."""
    return [name for name, one in answers.items() if one.ndim and matches(data.arguments[name], one, tolerance)]


def _bad_reference(failed: Failed) -> BadInput:
    return BadInput(f"the reference kernel failed ({failed.failure}): {failed}")


def _of_arrays(arrays: Mapping[str, Array]) -> list[object]:
    return [
        (one.dtype.str, one.shape, hashlib.sha256(np.ascontiguousarray(one).data).hexdigest())
        for one in arrays.values()
    ]
