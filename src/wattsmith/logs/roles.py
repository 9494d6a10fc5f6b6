"""Give roles to the columns whose headings are missing or say too little."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.text import excerpt
from wattsmith.logs import numbers, stamps
from wattsmith.logs.cells import Rows, column, values_in
from wattsmith.logs.headings import Heading, Role, heading

MAX_UNLABELLED_W = 3000  # no GPU draws more


def as_asked(name: str, headings: list[Heading], rows: Rows, asked: list[str], note: Notes) -> list[Heading]:
    """Names that the file has pick those columns. Any others name the columns in order."""
    wanted = [heading(text) for text in asked]
    found = [
        [at for at, own in enumerate(headings) if own.text == want.text != ""]
        or [at for at, own in enumerate(headings) if own.key == want.key != ""]
        for want in wanted
    ]
    if all(found):
        return _renamed(headings, _with_roles(wanted, {own.role for own in headings}), found)
    if len(wanted) > len(headings):
        raise BadInput(f"--columns gives {len(wanted)} names, but {name} has {len(headings)} columns. Give no more.")
    told = by_cells(headings, rows, guess_power=False, note=Notes())
    roles = [want.role for want in wanted]
    if Role.DATE not in roles and Role.TIME in roles and len(wanted) < len(headings):
        stamp = roles.index(Role.TIME)
        if [own.role for own in told[stamp : stamp + 2]] == [Role.DATE, Role.TIME]:  # dmon's takes two columns
            wanted.insert(stamp, heading("date"))
    at = next((at for at, want in enumerate(wanted) if want.role is Role.POWER), None)
    if at is not None and (reason := _why_not_power(told, rows, at)):
        if len(wanted) < len(headings) and all(want.key for want in wanted) and Role.POWER in {o.role for o in told}:
            note(
                f"--columns names column {at + 1} as the power, but it {reason}, so the log's own power was read. "
                "To insist, name every column, with _ for those to skip."
            )
            picked = [heading(text) for text, places in zip(asked, found, strict=True) if places]
            return _renamed(headings, picked, [places for places in found if places])
        if told[at].role is Role.TIME and not told[at].key:
            raise BadInput(
                f"--columns names column {at + 1} of {name} as the power, but it {reason}. Name the columns in order "
                "from the first, as in timestamp,_,power.draw."
            )
        note(f"As --columns has it, column {at + 1} was read as the power, though it {reason}.")
    return _renamed(headings, wanted, [[at] for at in range(len(wanted))])


def _why_not_power(told: list[Heading], rows: Rows, at: int) -> str | None:
    own = told[at]
    if own.role is Role.POWER:
        return None
    if own.key:
        return f"is headed {excerpt(own.text)!r}" if own.role or _is_known(own) else None
    if own.role:
        return "looks like the GPU's index" if own.role is Role.GPU else "holds times"
    in_watts = [numbers.unit_of(cell) in numbers.WATTS for cell in rows[0]]
    return "has no unit of power" if any(in_watts) and not any(in_watts[at : at + 1]) else None


def _renamed(headings: list[Heading], wanted: list[Heading], found: list[list[int]]) -> list[Heading]:
    named = {want.role for want in wanted}
    headings = [replace(own, role=None) if own.role in named else own for own in headings]
    for places, want in zip(found, wanted, strict=True):
        for at in places:
            headings[at] = replace(want, unit=want.unit or headings[at].unit, key=want.key or "unused")
    return headings


def _with_roles(picked: list[Heading], in_file: set[Role | None]) -> list[Heading]:
    """Of the picked headings that mean nothing by themselves, the first may be the time and the last the power."""
    roles = [own.role for own in picked]
    free = [at for at, own in enumerate(picked) if own.role is None and not _is_known(own)]
    if free and Role.TIME not in {*roles, *in_file} and (len(free) > 1 or Role.POWER in {*roles, *in_file}):
        roles[free.pop(0)] = Role.TIME
    if free and Role.POWER not in roles:
        roles[free[-1]] = Role.POWER
    return [replace(own, role=role) for own, role in zip(picked, roles, strict=True)]


def _is_known(title: Heading) -> bool:
    """As something other than power."""
    return bool(re.search(r"\b(temp|temperature|clocks?|clk|memory|fan|pstate|pcie|limit)\b", title.key))


def by_cells(headings: list[Heading], rows: Rows, guess_power: bool, note: Notes) -> list[Heading]:
    """Fill in the roles that no heading claims, where the cells are unambiguous."""
    headings = list(headings)
    claimed = {own.role for own in headings}
    free = {at: column(rows, at) for at, own in enumerate(headings) if own.role in (None, Role.DATE)}
    free = {at: cells for at, cells in free.items() if cells}

    def mostly(at: int, test: Callable[[str], bool]) -> bool:
        return sum(map(test, free[at][:20])) > 0.8 * len(free[at][:20])

    def claim(at: int, role: Role) -> None:
        headings[at] = replace(headings[at], role=role, rank=0)
        claimed.add(role)
        del free[at]

    for at in list(free):
        unnamed = not headings[at].key
        may_count_time = (unnamed and at == 0) or headings[at].role is Role.DATE
        if Role.TIME not in claimed and mostly(at, stamps.is_stamp):
            claim(at, Role.TIME)
        elif unnamed and mostly(at, lambda cell: bool(re.fullmatch(stamps.DATE, cell))):
            claim(at, Role.DATE)
        elif Role.TIME not in claimed and may_count_time and mostly(at, stamps.is_epoch):
            claim(at, Role.TIME)
        elif Role.GPU not in claimed and unnamed and _takes_turns(free[at]):
            claim(at, Role.GPU)
    if Role.POWER in claimed:
        return headings

    free = {at: cells for at, cells in free.items() if not re.search("limit|cap|cpu|max|min", headings[at].key)}
    places = [at for at in free if mostly(at, lambda cell: numbers.unit_of(cell) in numbers.WATTS)]
    certain = len(places) == 1 and _varies(rows, places[0], headings)
    if not places and guess_power:  # nvidia-smi prints watts with two decimals, and all else whole
        places = [at for at in free if any(re.fullmatch(r"\d+[.,]\d+", cell) for cell in free[at])]
        places = [at for at in places if _varies(rows, at, headings)]
        if len(places) != 1 or not _like_smi_watts(free[places[0]], values_in(rows, places[0])):
            return headings
    elif len(places) > 1:
        places = [at for at in places if _varies(rows, at, headings)]
    if places:
        claim(places[0], Role.POWER)
        if not certain:
            note(f"Column {places[0] + 1} was taken as the power, by the look of its cells. If not, pass --columns.")
    return headings


def _takes_turns(cells: list[str]) -> bool:
    """An index, a UUID or a bus id: the same few, again and again in one order."""
    ids = list(dict.fromkeys(cells))
    named = all(re.fullmatch(rf"GPU-[\w-]+|card\d+|{stamps.BUS_ID}", cell) for cell in ids)
    counted = (
        ids == [str(index) for index in range(16) if str(index) in ids] and cells == (ids * len(cells))[: len(cells)]
    )
    return named or (counted and 1 < len(ids) <= len(cells) / 2)


def _varies(rows: Rows, at: int, headings: list[Heading]) -> bool:
    """A power limit does not, though each GPU may have its own."""
    gpus = max((len(set(column(rows, place))) for place, own in enumerate(headings) if own.role is Role.GPU), default=1)
    return len(set(column(rows, at))) > gpus


def _like_smi_watts(cells: list[str], values: np.ndarray) -> bool:
    hundredths = {len(match[1]) for cell in cells if (match := re.search(r"[.,](\d+)", cell))}
    rises = len(values) > 20 and bool(np.all(np.diff(values) > 0))
    return max(hundredths) == 2 and len(values) > 0 and 1 < values.max() < MAX_UNLABELLED_W and not rises
