"""What may be varied and what is measured; and for a kernel, its code, sizes and data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from wattsmith.core.errors import BadInput
from wattsmith.core.outcome import Config, Failed, Failure
from wattsmith.core.setting import Knob
from wattsmith.core.text import shown
from wattsmith.kernels.base import Array, Code, Geometry, Language
from wattsmith.tuning.callbacks import Callback, Verifier
from wattsmith.tuning.expression import Formula, Scope
from wattsmith.tuning.space import Parameters, Space, build

NAMES = {Knob.CORE: "core_mhz", Knob.MEMORY: "mem_mhz", Knob.POWER: "power_limit_w"}
KNOBS = {name: knob for knob, name in NAMES.items()} | {
    "nvml_gr_clock": Knob.CORE,
    "tegra_gr_clock": Knob.CORE,
    "nvml_mem_clock": Knob.MEMORY,
    "nvml_pwr_limit": Knob.POWER,
}
"""The parameters that set the GPU instead of the code, under our names and Kernel Tuner's."""


def knobs_in(names: Iterable[str]) -> dict[Knob, str]:
    return {KNOBS[name]: name for name in names if name in KNOBS}


def without_knobs(config: Config) -> Config:
    return {name: value for name, value in config.items() if name not in KNOBS}


def varied_knobs(parameters: Parameters) -> set[Knob]:
    return {knob for knob, name in knobs_in(parameters).items() if len(parameters[name]) > 1}


@dataclass(frozen=True)
class Domain:
    source: str  # its file, fit for a message
    parameters: Parameters
    constraints: Sequence[Formula]
    constants: Scope

    def space(self) -> Space:
        return self._space

    @cached_property
    def _space(self) -> Space:
        """Once, since a caller's constraints may be slow."""
        return build(self.parameters, self.constraints, self.constants, self.source)

    @property
    def first(self) -> Config:
        return self.space().config(0)


@dataclass(frozen=True)
class Problem:
    domain: Domain
    metrics: Mapping[str, Formula]
    objective: str | None
    max_slowdown_pct: float | None
    tolerance: float | None


@dataclass(frozen=True)
class Kernel:
    code: Code  # with a generator, that of the first configuration
    global_size: Sequence[Formula]
    local_size: Sequence[Formula]
    shared_bytes: Formula
    local_bytes: Mapping[int, Formula]  # by the argument's place
    generator: Callback | None = None

    def source(self, config: Config) -> Code:
        """Without its macros."""
        if not self.generator:
            return self.code
        try:
            return replace(self.code, text=generated(self.generator, config))
        except BadInput as error:
            raise Failed(Failure.ERROR, str(error)) from error

    def geometry(self, config: Config, constants: Scope) -> Geometry:
        scope = {**constants, **without_knobs(config)}
        try:
            threads, group = (
                tuple(count for size in sizes for count in size.counts(scope))
                for sizes in (self.global_size, self.local_size)
            )
            local_bytes = tuple((at, size.count(scope)) for at, size in self.local_bytes.items())
            shared_bytes = self.shared_bytes.count(scope, minimum=0)
        except BadInput as error:
            raise Failed(Failure.LAUNCH, str(error)) from error
        if not 1 <= len(threads) <= 3 or len(group) not in (0, len(threads)):
            raise Failed(Failure.LAUNCH, f"its sizes {threads} and {group} should have the same 1 to 3 dimensions")
        return Geometry(threads, group or None, shared_bytes, local_bytes)


def generated(generator: Callback, config: Config) -> str:
    if not isinstance(text := generator(without_knobs(config)), str):
        raise BadInput(f"the code generator gave {shown(repr(text), 60)}, and should give the source as text.")
    return text


@dataclass(frozen=True)
class KernelData:
    arguments: Mapping[str, Array]  # in the kernel's order, without those in local memory
    answers: Mapping[str, Array] = field(default_factory=dict)
    outputs: Sequence[str] = ()  # whose answers the reference kernel gives. If none, those that it changes
    constants: Mapping[str, Array] = field(default_factory=dict)  # CUDA's constant memory, by its variables' names
    verifier: Verifier | None = None  # in place of `answers`
    expected: Mapping[str, Array] = field(default_factory=dict)  # the arrays among the answers that it is given
    verified: Sequence[str | None] | set[str] = ()  # the arguments that it is given, as a list or as a dict


@dataclass(frozen=True)
class KernelProblem(Problem):
    language: Language
    folder: Path  # of its includes
    kernel: Kernel
    reference: Kernel | None
    data: Callable[[], KernelData]  # made on use, since it may be large
