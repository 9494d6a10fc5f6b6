"""`wattsmith.tune`."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from wattsmith.commands.tune import command
from wattsmith.commands.tune.search import SearchPlan
from wattsmith.core.errors import BadInput
from wattsmith.core.tuning import APPROACHES, STRATEGY_NAMES
from wattsmith.results.tune import TuneResult
from wattsmith.trials.testbed import TIMEOUT_S, DeviceAccess
from wattsmith.tuning.arguments import given
from wattsmith.tuning.spec import problem_of
from wattsmith.tuning.tables import SpecTable

Size = int | str | Sequence[int | str]


def tune(
    source: str | os.PathLike[str],
    name: str,
    arguments: Sequence[Any] | Mapping[str, Any],
    parameters: Mapping[str, Any],
    *,
    global_size: Size,
    local_size: Size | None = None,
    answer: Sequence[Any] | Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    constraints: str | Sequence[str] = (),
    metrics: Mapping[str, str] | None = None,
    objective: str = "time",
    maximize: bool | None = None,
    max_slowdown_pct: float | None = None,
    language: str | None = None,
    options: Sequence[str] = (),
    shared_bytes: int | str = 0,
    strategy: str = "surrogate",
    approach: str = "joint",
    budget: int | None = None,
    seed: int = 0,
    device: int | str | None = None,
    timeout_s: float = TIMEOUT_S,
    sudo: bool = False,
    journal: str | os.PathLike[str] | None = None,
    fresh: bool = False,
    quiet: bool = False,
) -> TuneResult:
    """Tune the kernel `name` of `source`, which is its code or its file. Returns what `wattsmith tune --json` writes.

    The arrays are copied, and never changed. Bad input raises ValueError.
    """
    call = SpecTable(dict(locals()), "wattsmith.tune")
    for key, value in (("source", source), ("journal", "" if journal is None else journal)):
        if not isinstance(value, str | os.PathLike):
            call.refuse(key, "text or a path")
    is_code = isinstance(source, str) and "{" in source
    spec = SpecTable({**call.values, "source": None if is_code else os.fspath(source)}, call.source)
    data = given(arguments, answer)
    problem = problem_of(spec, Path(), str(source) if is_code else None, lambda: data)
    plan = SearchPlan(
        maximise=maximize,
        strategy=_one_of(call, "strategy", STRATEGY_NAMES),
        budget=None if budget is None else _whole(call, "budget", 1),
        seed=_whole(call, "seed", 0),
        approach=_one_of(call, "approach", APPROACHES),
    )
    if not call.number("timeout_s", 1e6):
        raise BadInput("in wattsmith.tune, timeout_s should be above 0.")
    access = DeviceAccess(None if device is None else str(device), timeout_s, sudo)
    request = command.TuneRequest(plan, access, journal=None if journal is None else Path(journal), fresh=fresh)
    say = (lambda _: None) if quiet else (lambda line: print(f"wattsmith: {line}", file=sys.stderr))
    result = command.tune(problem, request, say).result
    if not result["finished"]:
        raise KeyboardInterrupt
    return result


def _one_of(call: SpecTable, key: str, choices: Collection[str]) -> str:
    return call.text(key) if call.text(key) in choices else call.refuse(key, f"one of {', '.join(choices)}")


def _whole(call: SpecTable, key: str, minimum: int) -> int:
    value = call.number(key, 2**53)
    return (
        int(value)
        if value is not None and value >= minimum and value % 1 == 0
        else call.refuse(key, f"a whole number from {minimum}")
    )
