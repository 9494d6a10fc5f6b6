"""Give roles to the columns whose headings are missing or say too little."""

import re
from collections.abc import Callable

from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.text import listed
from wattsmith.logs import numbers, stamps
from wattsmith.logs.column import Column
from wattsmith.logs.headings import READINGS, Heading, Role, heading
from wattsmith.store.columns import JOULES, WATTS


def by_cells(columns: list[Column]) -> None:
    """Fill in the times and ids that no heading claims, where the cells are unambiguous."""

    def mostly(column: Column, test: Callable[[str], object]) -> bool:
        return sum(bool(test(cell)) for cell in column.filled[:20]) > 0.8 * len(column.filled[:20])

    claimed = {column.role for column in columns}
    for column in (column for column in columns if column.role in (None, Role.DATE)):
        may_count = (not column.key and column.at == 0) or column.role is Role.DATE
        stamped = mostly(column, stamps.is_stamp) or (may_count and mostly(column, stamps.is_epoch))
        if Role.TIME not in claimed and stamped:
            column.role, column.rank = Role.TIME, 0
        elif not column.key and mostly(column, re.compile(stamps.DATE).fullmatch):
            column.role = Role.DATE
        elif Role.GPU not in claimed and not column.key and _takes_turns(column.filled):
            column.role = Role.GPU
        claimed.add(column.role)


def _takes_turns(cells: list[str]) -> bool:
    """An index, a UUID or a bus id: the same few, again and again in one order."""
    ids = list(dict.fromkeys(cells))
    named = all(re.fullmatch(rf"GPU-[\w-]+|card\d+|{stamps.BUS_ID}", cell) for cell in ids)
    indices = 1 < len(ids) <= len(cells) / 2 and ids == [str(index) for index in range(16) if str(index) in ids]
    return bool(ids) and (named or (indices and cells == (ids * len(cells))[: len(cells)]))


def power_by_cells(columns: list[Column], guess: bool, note: Notes) -> None:
    """The columns in watts or, with `guess`, the one that nvidia-smi would print so: all else is whole numbers."""
    gpus = max((len(set(column.filled)) for column in columns if column.role is Role.GPU), default=1)
    free = [column for column in columns if not column.role and not re.search("limit|cap|cpu|max|min", column.key)]
    in_watts = [column for column in free if column.cell_unit in WATTS]
    found = in_watts or [column for column in free if guess and re.search(r"\d[.,]\d", " ".join(column.filled))]
    varying = [column for column in found if len(set(column.filled)) > gpus]  # as a power limit does not
    if in_watts and (all(column.gpu for column in found) or len(found) == len(varying) == 1):
        for column in found:
            column.role = Role.POWER
    elif (in_watts and (varying or len(found) == 1)) or (len(varying) == 1 and _like_smi_watts(varying[0])):
        column = (varying or found)[0]
        column.role = Role.POWER
        note(f"Column {column.at + 1} was taken as the power, by the look of its cells. If not, pass --columns.")


def _like_smi_watts(column: Column) -> bool:
    decimals = max(map(len, re.findall(r"[.,](\d+)", " ".join(column.filled))))
    counts = len(column.values) > 20 and column.rises
    return decimals == 2 and 1 < column.values.max(initial=0) < numbers.MAX_UNLABELLED_W and not counts


def as_asked(name: str, columns: list[Column], asked: list[str], note: Notes) -> None:
    """Names that the file has pick those columns. Any others name the columns in order."""
    wanted = [heading(text) for text in asked]
    found = [
        [column for column in columns if column.text == want.text != ""]
        or [column for column in columns if column.key == want.key != ""]
        for want in wanted
    ]
    if not all(found):
        named = _in_order(name, columns, wanted, note)
    else:
        named = [column for alike in found for column in alike]
        for want, alike in zip(wanted, found, strict=True):
            for column in alike:
                column.unit = want.unit or column.unit
        _fill_in(named, timed=any(column.role is Role.TIME for column in columns), note=note)
    taken = {role for column in named for role in (READINGS if column.role in READINGS else [column.role])}
    for column in columns:
        column.asked = column in named
        if column.role in taken and not column.asked:
            column.role = None
        elif column.role is Role.RAIL and column.asked:
            column.role = Role.POWER


def _fill_in(picked: list[Column], timed: bool, note: Notes) -> None:
    """Of the picked columns that mean nothing by themselves, the first may be the time, and the others are powers."""
    has_power = any(column.role in READINGS for column in picked)
    for column in (column for column in picked if not column.role and not column.is_other):
        if not timed and column.rises:
            column.role = Role.TIME
        elif column.numeric and (column.gpu or not has_power):
            column.role = Role.ENERGY if column.unit in JOULES else Role.POWER
        timed = True
    if unused := [column.name for column in picked if not column.role]:
        note(f"--columns names {listed(unused)}, which holds no time or power, and was not used.")


def _in_order(name: str, columns: list[Column], wanted: list[Heading], note: Notes) -> list[Column]:
    if len(wanted) > len(columns):
        raise BadInput(f"--columns gives {len(wanted)} names, but {name} has {len(columns)} columns. Give no more.")
    roles = [want.role for want in wanted]
    if Role.DATE not in roles and Role.TIME in roles and len(wanted) < len(columns):
        at = roles.index(Role.TIME)
        if [column.role for column in columns[at : at + 2]] == [Role.DATE, Role.TIME]:  # dmon's takes two columns
            wanted.insert(at, heading("date"))
    own = [column for column in columns if column.role in READINGS or column.cell_unit in WATTS]
    for column, want in zip(columns, wanted, strict=False):
        if want.role in READINGS and column not in own and (column.role or column.is_other or own):
            doubt = f"--columns names {column.name} as the power, but it seems to hold something else"
            if own and len(wanted) < len(columns) and all(want.key for want in wanted):
                note(f"{doubt}, so the log's own power was read. To insist, name every column, with _ to skip one.")
                return []
            if column.role is Role.TIME and not column.key:
                raise BadInput(f"{doubt}. Name the columns in order from the first, as in timestamp,_,power.draw.")
            note(f"{doubt}. It was read all the same.")
    for column, want in zip(columns, wanted, strict=False):
        vars(column).update(vars(want), key=want.key or "unused", unit=want.unit or column.unit)
    return columns[: len(wanted)]
