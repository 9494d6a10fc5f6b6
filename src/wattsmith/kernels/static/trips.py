"""How often each block of a function runs."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass

from wattsmith.kernels.static.flow import ControlFlow, Loop
from wattsmith.kernels.static.values import COMPARISONS, Atom, Value, compute

GUESS = 64  # trips of a loop as it was written. Every usual unrolling divides it
MAX_WEIGHT = 1e30
MAX_SIMULATED = 130  # trips. A counter that is shifted or multiplied ends sooner
MAX_TRACED = 200  # atoms behind one value
OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}


@dataclass(frozen=True)
class LoopExit:
    """A comparison that ends a loop when it comes out as `when`."""

    block: int
    test: Atom
    when: bool


def weights(flow: ControlFlow) -> tuple[dict[int, float], int]:
    """For each block that can be reached, and the number of loops whose trips were guessed."""
    weight = dict.fromkeys(flow.order, 1.0)
    unknown = []

    def repeat(loop: Loop, trips: float, last: int | None = None) -> None:
        for index in loop.body:
            cut_short = last is not None and flow.rank[index] > flow.rank[last]
            weight[index] = min(MAX_WEIGHT, weight[index] * (trips - 1 if cut_short else trips))

    for loop in flow.loops.values():
        exits = list(_exits(flow, loop))
        known = [(trips, flow.rank[one.block]) for one in exits if (trips := _exact(flow, loop, one))]
        if known:
            repeat(loop, min(known)[0], flow.order[min(known)[1]])
        else:
            unknown.append((loop, exits))
    left_over = {loop.header: _remainder_behind(flow, loop, exits) for loop, exits in unknown}
    guessed = [(loop, exits) for loop, exits in unknown if not left_over[loop.header]]
    resumed = {atom: one for header, one in left_over.items() if one for atom in flow.loops[header].carried.values()}
    after = {loop.header: _remainders_before(flow, loop, exits, resumed) for loop, exits in guessed}
    claimed = {one for remainders in after.values() for one in remainders}
    unrolled: set[Atom] = set()
    for loop, exits in guessed:
        remainders = after[loop.header] or [one for one in _remainders_of(flow, loop, exits) if one not in claimed]
        unrolled.update(remainders)
        copies = max((flow.remainders[one] for one in remainders), default=_repeated_tests(loop, exits))
        repeat(loop, min((bound for one in exits if (bound := _from_zero(loop, one))), default=GUESS / copies))
    for header, remainder in left_over.items():
        if remainder:  # after an unrolled loop, the guess leaves nothing over
            repeat(flow.loops[header], 0 if remainder in unrolled else flow.remainders[remainder] / 2)
    return weight, len(guessed) + sum(one not in unrolled for one in left_over.values() if one)


def _exits(flow: ControlFlow, loop: Loop) -> Iterator[LoopExit]:
    """Those that every trip passes."""
    furthest = 0
    for index in sorted(loop.body, key=flow.rank.__getitem__):
        block = flow.blocks[index]
        inside = [one in loop.body for one in block.successors]
        if block.condition and furthest <= flow.rank[index] and sorted(inside) == [False, True]:
            flow.effort.spend(200)
            yield from _tests(index, flow.conditions[index], not inside[0])
        furthest = max(furthest, *(flow.rank[one] for one in block.successors if one in loop.body))


def _tests(block: int, condition: Value, when: bool, depth: int = 4) -> Iterator[LoopExit]:
    atom = condition.atom
    if not atom or not depth or len(atom.arguments) != 2:
        return
    if atom.operation.removeprefix("u") in COMPARISONS:
        yield LoopExit(block, atom, when)
    elif atom.operation == "xor" and not atom.arguments[1].terms:
        yield from _tests(block, atom.arguments[0], when != bool(atom.arguments[1].constant), depth - 1)
    elif atom.operation == ("or" if when else "and"):
        for part in atom.arguments:
            yield from _tests(block, part, when, depth - 1)


def _affine(loop: Loop, test: Atom) -> tuple[Value, Value]:
    """The difference of the two sides on the first trip, and what each trip adds to it."""
    a, b = test.arguments
    if test.operation.startswith("u"):
        a, b = (one if one.terms else Value(one.constant % (1 << test.bits)) for one in (a, b))
    start, step = a.plus(b, -1), Value()
    for atom, factor in start.terms.items():
        if atom.header == loop.header and atom.following:
            start = start.plus(atom.value, -factor).plus(atom.arguments[0], factor)
            step = step.plus(atom.following, factor).plus(atom.value, -factor)
    return start, step


def _solve(leaving: LoopExit, start: int, step: int) -> int | None:
    relation = leaving.test.operation.removeprefix("u")
    relation = relation if leaving.when else OPPOSITE[relation]
    if COMPARISONS[relation](start, 0):
        return 1
    if relation == "ne":
        return 2
    if relation in ("gt", "ge") or (relation == "eq" and step > 0):
        start, step = -start, -step
    if relation == "eq":
        distance = start % (1 << leaving.test.bits)
        return None if distance % step else distance // -step + 1
    return (start - (relation in ("le", "ge"))) // -step + 2 if step < 0 else None


def _exact(flow: ControlFlow, loop: Loop, leaving: LoopExit) -> int | None:
    start, step = _affine(loop, leaving.test)
    if start.terms or step.terms or not step.constant:
        return _simulated(flow, loop, leaving)
    trips, limit = _solve(leaving, start.constant, step.constant), leaving.test.arguments[1]
    if not trips and leaving.test.operation.startswith("u") and not limit.terms and step.constant < 0:
        first = start.constant + limit.constant % (1 << leaving.test.bits)
        return first // -step.constant + 2 if first >= 0 else None  # it falls through zero, and so becomes huge
    return trips


def _simulated(flow: ControlFlow, loop: Loop, leaving: LoopExit) -> int | None:
    """Simulate a counter that is not linear, such as one that halves."""

    def number(value: Value | None, known: dict[Atom, int | None], depth: int = 24) -> int | None:
        if value is None or not depth:
            return None
        total = value.constant
        for atom, factor in value.terms.items():
            flow.effort.spend(4)
            if atom not in known:
                parts = [None] if atom.header is not None else [number(a, known, depth - 1) for a in atom.arguments]
                result = compute(atom.operation, [Value(one) for one in parts if one is not None], atom.bits)
                known[atom] = None if None in parts or result.terms else result.constant
            if (part := known[atom]) is None:
                return None
            total += factor * part
        return total % (1 << 64)

    state = {atom: number(atom.arguments[0], {}) for atom in loop.carried.values()}
    for trip in range(1, MAX_SIMULATED):
        known = dict(state)
        outcome = number(leaving.test.value, known)
        if outcome is None or bool(outcome) == leaving.when:
            return None if outcome is None else trip
        state = {atom: number(atom.following, known) for atom in state}
    return None


def _from_zero(loop: Loop, leaving: LoopExit) -> int | None:
    """The most trips of a counter that rises to a constant from an unknown start, such as a work-item's number."""
    limit, (start, step) = leaving.test.arguments[1], _affine(loop, leaving.test)
    min_limit = 1 if leaving.test.operation in ("eq", "ne") else 0  # a compiler may count from -n up to zero
    if limit.terms or limit.constant < min_limit or step.terms or step.constant <= 0:
        return None
    return _solve(leaving, start.constant, step.constant) if all(n > 0 for n in start.terms.values()) else None


def _origins(flow: ControlFlow, loop: Loop, values: Iterable[Value], stop: Container[Atom] = ()) -> set[Atom]:
    """The arguments, loads and counters of outer loops that these were computed from."""
    found, seen, waiting = set[Atom](), set[Atom](), [atom for value in values for atom in value.terms]
    while waiting and len(seen) < MAX_TRACED:
        atom = waiting.pop()
        if atom not in seen:
            seen.add(atom)
            outer = atom.header not in (None, loop.header) and loop.header in flow.loops[atom.header or 0].body
            # A compiler may keep several counters for one outer loop. Their common start shows that they are related.
            if (outer and not atom.arguments[0].terms) or atom in stop or not atom.arguments:
                found.add(atom)
            else:
                waiting += [one for value in atom.arguments for one in value.terms]
    flow.effort.spend(2 + 2 * len(seen))
    return found


def _remainder_behind(flow: ControlFlow, loop: Loop, exits: list[LoopExit]) -> Atom | None:
    """If the loop runs no more than some n % 4 times."""
    for one in exits:
        origins = _origins(flow, loop, _affine(loop, one.test), flow.remainders)
        if len(origins) == 1 and (atom := origins.pop()) in flow.remainders:
            start, step = _affine(loop, one.test)
            if not step.terms and abs(start.terms.get(atom, 0)) == abs(step.constant) > 0:
                return atom
    return None


def _remainders_before(
    flow: ControlFlow, loop: Loop, exits: list[LoopExit], resumed: Mapping[Atom, Atom]
) -> list[Atom]:
    """An unrolled loop may take over the counter of a loop that did the remainder first."""
    found = []
    for one in exits:
        start, step = _affine(loop, one.test)
        earlier = [resumed[atom] for atom in _origins(flow, loop, [start], resumed) if atom in resumed]
        found += [atom for atom in earlier if _is_multiple(step, flow.remainders[atom])]
    return found


def _is_multiple(step: Value, copies: int) -> bool:
    return step != Value() and not any(part % copies for part in (step.constant, *step.terms.values()))


def _remainders_of(flow: ControlFlow, loop: Loop, exits: list[LoopExit]) -> list[Atom]:
    """An unrolled loop shows by an n % 4 of its own bounds, with a step and a body that are fourfold."""
    kinds = Counter(tuple(step.counts) for index in loop.body for step in flow.blocks[index].steps if step.counts)
    found, commonest = [], max(kinds.values(), default=0)
    for one in exits:
        start, step = _affine(loop, one.test)
        bounds = _origins(flow, loop, [start])
        for atom, copies in flow.remainders.items():
            flow.effort.spend(1)
            fourfold = _is_multiple(step, copies) and commonest >= copies
            if fourfold and bounds and bounds <= _origins(flow, loop, [atom.value]):
                found.append(atom)
    return found


def _repeated_tests(loop: Loop, exits: list[LoopExit]) -> int:
    """A loop that is unrolled with no remainder keeps its test in each copy."""
    lines = (_affine(loop, one.test) for one in exits)
    starts = {(frozenset(start.terms.items()), start.constant) for start, step in lines if step.constant}
    return max(Counter(terms for terms, _ in starts).values(), default=1)
