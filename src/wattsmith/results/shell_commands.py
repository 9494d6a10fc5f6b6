"""The commands that apply a setting, and those that undo it."""

import re
from dataclasses import asdict
from typing import Annotated, TypedDict

from wattsmith.core.setting import Setting

SMI = "sudo nvidia-smi -i 0"  # without -i it would set every GPU of the machine
STOCK_LIMIT = '"$(nvidia-smi -i 0 --query-gpu=power.default_limit --format=csv,noheader,nounits)"'


class ShellCommands(TypedDict):
    """The ways of applying a setting."""

    wattsmith: Annotated[str | None, "For one job."]
    srun: Annotated[str | None, "Under Slurm."]
    apply: Annotated[list[str], "Lines of `nvidia-smi`, for GPU 0."]
    undo: Annotated[list[str], "The lines that undo them."]


def changes(setting: Setting, default: Setting) -> Setting:
    """Only the knobs that differ: a memory lock that changes nothing is still refused by many GPUs."""
    return Setting(**{knob: value for knob, value in asdict(setting).items() if value != getattr(default, knob)})


def commands(change: Setting, found_limit_w: float | None, gpu: str | None) -> ShellCommands:
    core, memory, limit = change.core_mhz, change.mem_mhz, change.power_limit_w
    pairs = [
        (core, f"-lgc {core},{core}", "-rgc"),
        (memory, f"-lmc {memory},{memory}", "-rmc"),
        (limit, f"-pl {limit or 0:g}", f"-pl {found_limit_w:g}" if found_limit_w else f"-pl {STOCK_LIMIT}"),
    ]
    if re.search("AMD|Radeon|Instinct", gpu or ""):
        pairs = []
    slurm = ",".join(f"{kind}{mhz}" for kind, mhz in (("", core), ("memory=", memory)) if mhz)
    clocks = f"{core or ''}{f'/{memory}' if memory else ''}"
    held = ",".join(filter(None, [clocks, f"{limit:g}W" if limit else ""]))
    return {
        "wattsmith": f"wattsmith run --setting {held} -- CMD" if held else None,
        "srun": f"srun --gpu-freq={slurm} CMD" if slurm and not limit else None,  # Slurm cannot set a power limit
        "apply": [f"{SMI} {apply}" for value, apply, _ in pairs if value],
        "undo": [f"{SMI} {undo}" for value, _, undo in pairs if value],
    }
