"""Add up a kernel's instructions, through its loops and calls, into features."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from wattsmith.kernels.static import trips
from wattsmith.kernels.static.flow import ControlFlow
from wattsmith.kernels.static.program import GLOBAL, SHARED, Counts, Effort, Function, Step

FLOPS = ("flt_add", "flt_mul", "flt_div", "sp_fun")
CLASSES = ("mem_gl", "mem_loc", "int_add", "int_bw", "int_mul", "int_div", *FLOPS)
KINDS = ("half", "double", "tensor")
MAX_CALL_DEPTH = 100
GUESSED = "no constant trip count, so the trips are guessed"

Library = Callable[[str], Sequence[Step] | None]  # what stands for a function that has no body


@dataclass
class Tally:
    once: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    looped: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    notes: dict[str, None] = field(default_factory=dict)  # an ordered set
    guessed: dict[str, int] = field(default_factory=dict)  # loops, by function

    def add(self, once: Counts, looped: Counts, weight: float) -> None:
        for name, count in once.items():
            self.once[name] = min(trips.MAX_WEIGHT, self.once[name] + count)
            self.looped[name] = min(trips.MAX_WEIGHT, self.looped[name] + looped[name] * weight)

    def features(self, raw: Sequence[str]) -> dict[str, float]:
        total, flops = sum(self.once[name] for name in CLASSES), sum(self.looped[name] for name in FLOPS)
        return {
            **{name: self.once[name] / total if total else 0.0 for name in (*CLASSES, *KINDS)},
            "instructions": total,
            **{f"loop_{name}": self.looped[name] for name in (*CLASSES, *KINDS, "bytes")},
            "loop_flops": flops,
            "intensity": flops / max(self.looped["bytes"], 1.0),
            **{name: self.once[name] for name in raw},
        }

    def remarks(self) -> tuple[str, ...]:
        count = sum(self.guessed.values())
        loops = "1 loop has" if count == 1 else f"{count} loops have"
        guess = [f"{loops} {GUESSED}"] if count else []
        return (*guess, *self.notes)


class Tallier:
    """Each function is added up once, however often it is called."""

    def __init__(self, functions: Mapping[str, Function], library: Library) -> None:
        self._functions, self._library, self._effort = functions, library, Effort()
        self._done: dict[str, Tally] = {}
        self._calling: set[str] = set()

    def of(self, name: str) -> Tally:
        if name not in self._done:
            self._calling.add(name)
            flow = ControlFlow(self._functions[name].blocks, self._effort)
            weights, guessed = trips.weights(flow)
            tally = Tally(guessed={name: guessed})
            for index, weight in weights.items():
                for step in flow.blocks[index].steps:
                    self._count(tally, step, weight, flow.spaces)
            self._calling.remove(name)
            self._done[name] = tally
        return self._done[name]

    def _count(self, tally: Tally, step: Step, weight: float, spaces: Mapping[str, str]) -> None:
        tally.add(step.counts, step.counts, weight)
        for access in step.accesses:
            space = access.space if access.space not in ("", GLOBAL) else spaces.get(access.address) or GLOBAL
            moved = {GLOBAL: {"mem_gl": access.lanes, "bytes": access.size_bytes}, SHARED: {"mem_loc": access.lanes}}
            tally.add(moved.get(space, {}), moved.get(space, {}), weight)
        if step.note:
            tally.notes[step.note] = None
        if step.callee:
            self._call(tally, step.callee, weight)

    def _call(self, tally: Tally, callee: str, weight: float) -> None:
        if callee in self._calling or len(self._calling) > MAX_CALL_DEPTH:
            tally.notes[f"calls to {_plain(callee)} are recursive or too deep, and are not followed further"] = None
        elif callee in self._functions:
            called = self.of(callee)
            self._effort.spend(len(called.once) + len(called.notes) + len(called.guessed))
            tally.add(called.once, called.looped, weight)
            tally.notes |= called.notes
            tally.guessed |= called.guessed
        elif (steps := self._library(callee)) is not None:
            self._effort.spend(len(steps))
            for step in steps:
                self._count(tally, step, weight, {})
        else:
            tally.add({"call": 1}, {"call": 1}, weight)
            tally.notes[f"the call to {_plain(callee)} cannot be followed, and its work is not counted"] = None


def _plain(symbol: str) -> str:
    """Enough of a mangled name for a note."""
    mangled = re.match(r"_Z(\d{1,4})(.*)", symbol)
    return (mangled[2][: int(mangled[1])] if mangled else ascii(symbol)[1:-1])[:200]


def arithmetic(classes: Sequence[str], lanes: float, bits: int) -> dict[str, float]:
    """One operation of each class on each lane."""
    counts = dict.fromkeys(classes, lanes)
    if bits in (16, 64) and classes and classes[0] in FLOPS:
        counts["half" if bits == 16 else "double"] = lanes * len(classes)
    return counts
