"""A function's natural loops, and what its registers hold, by symbolic propagation."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from wattsmith.kernels.static.program import BasicBlock, Effort
from wattsmith.kernels.static.values import Atom, Value, compute, either, outside

REMAINDERS = {("and", mask): mask + 1 for mask in (1, 3, 7, 15, 31)} | {("urem", n): n for n in range(3, 33)}


@dataclass
class Loop:
    header: int
    body: set[int]
    carried: dict[str, Atom] = field(default_factory=dict)


class ControlFlow:
    def __init__(self, blocks: list[BasicBlock], effort: Effort) -> None:
        self.blocks, self.effort = blocks, effort
        self.order = _reverse_postorder(blocks)
        self.rank = {index: rank for rank, index in enumerate(self.order)}
        self._predecessors: dict[int, list[int]] = defaultdict(list)
        for index in self.order:
            for successor in set(blocks[index].successors):
                self._predecessors[successor].append(index)
        self.loops = {header: loop for header in self.order if (loop := self._loop_at(header))}
        self.conditions: dict[int, Value] = {}
        self.spaces: dict[str, str] = {}  # where the registers used as addresses point, if that shows
        self.remainders: dict[Atom, int] = {}  # as n % 4, which may be what an unrolled loop leaves over
        self._propagate()

    def _loop_at(self, header: int) -> Loop | None:
        waiting = [one for one in self._predecessors[header] if self.rank[one] >= self.rank[header]]
        if not waiting:
            return None
        body = {header}
        while waiting:
            index = waiting.pop()
            if index not in body and self.rank[index] > self.rank[header]:
                body.add(index)
                waiting += self._predecessors[index]
                self.effort.spend(len(self._predecessors[index]) + len(self.blocks[index].steps))
        return Loop(header, body)

    def _propagate(self) -> None:
        """One pass. Most registers are set once, and only the others need a copy for each block."""
        times_set = Counter(name for block in self.blocks for step in block.steps for name in step.targets)
        fixed: dict[str, Value] = {}
        at_end: dict[int, dict[str, Value]] = {}

        def read(name: str, held: dict[str, Value]) -> Value:
            return held.get(name) or fixed.get(name) or fixed.setdefault(name, outside(name))

        for index in self.order:
            held = at_end[index] = self._merged([at_end[one] for one in self._predecessors[index] if one in at_end])
            if loop := self.loops.get(index):
                changed = {name for one in loop.body for step in self.blocks[one].steps for name in step.targets}
                for name in changed & held.keys():
                    loop.carried[name] = Atom("carried", [held[name]], space=held[name].space, header=index)
                    held[name] = loop.carried[name].value
            for step in self.blocks[index].steps:
                for access in step.accesses:
                    self.spaces[access.address] = read(access.address, held).space
                for name in step.targets:
                    value = compute(step.operation, [read(one, held) for one in step.sources], step.bits)
                    (held if times_set[name] > 1 else fixed)[name] = value
                    self._note_remainder(value.atom)
            self.conditions[index] = read(self.blocks[index].condition, held)
        for loop in self.loops.values():
            latches = [at_end[one] for one in self._predecessors[loop.header] if one in loop.body]
            for name, atom in loop.carried.items():
                atom.following = either([read(name, held) for held in latches])

    def _merged(self, arriving: list[dict[str, Value]]) -> dict[str, Value]:
        self.effort.spend(sum(map(len, arriving)) // 4)
        merged = dict(arriving[0]) if arriving else {}
        for other in arriving[1:]:
            for name, value in other.items():
                if merged.setdefault(name, value) is not value:
                    self.effort.spend(10)
                    merged[name] = either([merged[name], value])
        return merged

    def _note_remainder(self, atom: Atom | None) -> None:
        if atom and atom.bits > 1 and len(atom.arguments) == 2 and not atom.arguments[1].terms:
            copies = REMAINDERS.get((atom.operation, atom.arguments[1].constant))
            if copies:
                self.remainders[atom] = copies


def _reverse_postorder(blocks: list[BasicBlock]) -> list[int]:
    done, seen, path = [], {0}, [(0, iter(blocks[0].successors))]
    while path:
        successor = next((one for one in path[-1][1] if one not in seen), None)
        if successor is None:
            done.append(path.pop()[0])
        else:
            seen.add(successor)
            path.append((successor, iter(blocks[successor].successors)))
    return done[::-1]
