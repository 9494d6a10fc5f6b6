"""A kernel, and what may be varied in it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wattsmith.core.errors import BadInput
from wattsmith.core.outcome import Config, Failed, Failure
from wattsmith.core.setting import Knob
from wattsmith.kernels.base import Array, Code, Geometry, Language, Variant, with_macros
from wattsmith.tuning.expression import Expression, Scope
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


def varied_knobs(parameters: Parameters) -> set[Knob]:
    return {knob for knob, name in knobs_in(parameters).items() if len(parameters[name]) > 1}


@dataclass(frozen=True)
class Domain:
    source: str  # its file, fit for a message
    parameters: Parameters
    constraints: Sequence[Expression]
    constants: Scope

    def space(self) -> Space:
        return build(self.parameters, self.constraints, self.constants, self.source)


@dataclass(frozen=True)
class Kernel:
    code: Code
    global_size: Sequence[Expression]
    local_size: Sequence[Expression]
    shared_bytes: Expression

    def variant(self, config: Config, constants: Scope) -> Variant:
        macros = {name: value for name, value in config.items() if name not in KNOBS}
        scope = {**constants, **macros}
        try:
            threads, group = ([size.count(scope) for size in sizes] for sizes in (self.global_size, self.local_size))
            shared_bytes = self.shared_bytes.count(scope, minimum=0)
        except BadInput as error:
            raise Failed(Failure.LAUNCH, str(error)) from error
        code = Code(with_macros(self.code.text, macros), self.code.name, self.code.options)
        return Variant(code, Geometry(tuple(threads), tuple(group) or None, shared_bytes))


@dataclass(frozen=True)
class KernelData:
    arguments: Mapping[str, Array]  # in the kernel's order
    answers: Mapping[str, Array] = field(default_factory=dict)
    outputs: Sequence[str] = ()  # whose answers the reference kernel gives


@dataclass(frozen=True)
class Problem:
    domain: Domain
    language: Language
    folder: Path  # of its includes
    kernel: Kernel
    reference: Kernel | None
    data: Callable[[], KernelData]  # made on use, since it may be large
    tolerance: float | None
    metrics: Mapping[str, Expression]
    objective: str | None = None
    max_slowdown_pct: float | None = None
