"""The results of the commands that look after a machine: `doctor`, `restore` and `keeper`."""

from typing import Annotated, NotRequired, TypedDict

from wattsmith.results.base import Result


class DoctorCheck(TypedDict):
    """One finding."""

    subject: Annotated[str, "What was looked at."]
    state: Annotated[str, "`ok`, `limited`, `missing` or `failed`."]
    finding: Annotated[str, "What was found."]
    remedy: Annotated[str | None, "What to do about it."]
    figures: NotRequired[Annotated[dict[str, float | None], "What [`--test-control`](../admin/doctor.md) measured."]]


class SystemRecord(TypedDict):
    """The machine, for a bug report."""

    kernel: Annotated[str, "Its release."]
    architecture: Annotated[str, "Of the CPU."]
    python: Annotated[str, "Its version."]
    nvidia_driver: Annotated[str | None, "Its version."]
    container: Annotated[bool, "The test ran in a container."]


class DoctorResult(Result):
    """Of `doctor`."""

    checks: Annotated[list[DoctorCheck], "`--test-control` adds its own to these."]


class ControlTestResult(DoctorResult):
    """Of `doctor`, with the keys that only `--test-control` adds."""

    restored: NotRequired[Annotated[bool, "All settings are back."]]
    system: NotRequired[Annotated[SystemRecord, "Where it ran."]]


class RestoredGpu(TypedDict):
    """A GPU that had a journal."""

    id: Annotated[str, "Such as its UUID."]
    state: Annotated[str, "`restored`, `in_use`, `not_visible` or `failed`."]
    note: Annotated[str | None, "Why it was not restored."]


class RestoreResult(Result):
    """Of `restore`."""

    gpus: Annotated[list[RestoredGpu], "Empty if there was nothing to restore."]


class KeeperResult(Result):
    """Of `keeper`, written when it stops."""

    socket: Annotated[str, "Where it listened."]
    knobs: Annotated[list[str], "Those of `core`, `memory` and `power` that it allowed."]
    min_core_mhz: Annotated[int | None, "The lowest core clock that it allowed."]
    min_mem_mhz: Annotated[int | None, "The lowest memory clock."]
    min_power_limit_w: Annotated[int | None, "The lowest power limit."]
    restored: Annotated[bool, "All settings are back."]


KINDS = {"doctor": ControlTestResult, "restore": RestoreResult, "keeper": KeeperResult}
