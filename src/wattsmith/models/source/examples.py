"""A sweep as a model of source learns from it: each kernel's features, beside its curves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from wattsmith.core.arrays import Array, Mask
from wattsmith.core.errors import BadInput
from wattsmith.core.setting import Setting
from wattsmith.core.sweep import Sweep
from wattsmith.core.text import listed
from wattsmith.models.curves import examples
from wattsmith.models.source.terms import CLASSES, Code, Features, code_of, usable

MIN_TO_TRAIN = 3  # a suite of micro-benchmarks may be a few programs with many variants


@dataclass(frozen=True)
class KernelExamples:
    swept: examples.Examples
    features: Sequence[Features]
    names: Sequence[str]  # of the features that are used
    code: Code

    def __len__(self) -> int:
        return len(self.features)

    def take(self, rows: Mask) -> "KernelExamples":
        return replace(self, swept=self.swept.take(rows), features=list(compress(self.features, rows)))

    @property
    def powers_w(self) -> Array:
        """At the default setting."""
        return np.array([point.power_w for point in self.swept.defaults], float)


def gather(
    sweep: Sweep, features: Mapping[str, Features], default: Setting | None, min_programs: int = MIN_TO_TRAIN
) -> tuple[KernelExamples, list[str]]:
    """The kernels, and notes on what was left out."""
    recorded = next(iter(features.values()), {})
    described = [workload for workload in sweep.workloads if workload.name in features]
    if not (described and (names := usable(recorded))):
        raise BadInput(
            f"{sweep.name} has no static features to learn from. They are the columns static_{CLASSES[0]} to "
            f"static_{CLASSES[-1]}, or counts of PTX opcodes such as static_ld, static_st and static_add. "
            "`wattsmith model collect` writes them."
        )
    swept, notes = examples.gather(replace(sweep, workloads=described), default, min_programs)
    if bare := [workload.name for workload in sweep.workloads if workload.name not in features]:
        notes.append(f"Left out of the model of source, having no static features: {listed(bare)}.")
    return KernelExamples(
        swept, [features[workload.name] for workload in swept.workloads], names, code_of(recorded)
    ), notes
