"""Which columns of a table to read: by their headings, by --columns, or by what their cells look like."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from wattsmith.core.errors import BadInput
from wattsmith.logs import numbers, stamps
from wattsmith.logs.headings import FRACTIONS, Heading, Role, heading
from wattsmith.logs.text import printable

Rows = list[list[str]]
NOTHING = heading("")
MOST_UNLABELLED_W = 3000  # no GPU draws more


class NoPower(BadInput):
    """No column is known to hold power."""


@dataclass(frozen=True)
class Quantity:
    at: int
    scale: float  # to watts, or to percent


@dataclass(frozen=True)
class Group:
    """The columns of one GPU. A table with GPUs side by side has several."""

    power: Quantity
    id_at: tuple[int, ...]  # host, GPU and tile, as far as there are any
    id: str | None  # from the heading or the place, where no cell gives it
    name_at: int | None
    util: Quantity | None
    mem_util: Quantity | None


@dataclass(frozen=True)
class Layout:
    time_at: tuple[int, ...]  # none, a stamp, or a date and a time
    time_unit: str
    groups: tuple[Group, ...]

    @property
    def used(self) -> list[int]:
        used = set(self.time_at)
        for group in self.groups:
            used |= {*group.id_at, *(part.at for part in (group.power, group.util, group.mem_util) if part)}
            used |= set() if group.name_at is None else {group.name_at}
        return sorted(used)


def column(rows: Rows, at: int) -> list[str]:
    return [row[at] for row in rows if at < len(row) and row[at] and not re.match(numbers.MISSING, row[at])]


def _values(rows: Rows, at: int) -> np.ndarray:
    cells = pl.Series(column(rows, at), dtype=pl.String)
    return numbers.spelled(cells, 1, dict.fromkeys([*numbers.WATTS, "%"], 1.0)).drop_nulls().to_numpy()


def find_layout(name: str, titles: list[Heading], rows: Rows, asked: list[str], notes: list[str]) -> Layout:
    """`titles` is empty for a table without headings, and `rows` are its first."""
    width = max(len(titles), *map(len, rows))
    headings = [*titles, *[NOTHING] * (width - len(titles))]
    if asked:
        headings = _as_asked(name, headings, asked)
    headings = _by_cells(headings, rows, guess_power=not titles and not asked, notes=notes)
    powers = _powers(headings, rows, notes)
    if not powers:
        raise NoPower(_no_power(name, titles, rows, asked))
    time_at = _time(headings, rows)
    groups = tuple(_group(headings, rows, powers, at, notes) for at in powers)
    return Layout(time_at, headings[time_at[-1]].unit if time_at else "", groups)


def _as_asked(name: str, headings: list[Heading], asked: list[str]) -> list[Heading]:
    """Names that the file has pick those columns. Any others name the columns in order."""
    wanted = [heading(text) for text in asked]
    found = [[at for at, own in enumerate(headings) if own.text == want.text != ""] for want in wanted]
    for places, want in zip(found, wanted, strict=True):
        places += [] if places else [at for at, own in enumerate(headings) if own.key == want.key != ""]
    if not all(found):
        if len(wanted) > len(headings):
            raise BadInput(f"--columns gives {len(wanted)} names, but {name} has {len(headings)}. Give no more.")
        named = {want.role for want in wanted}
        return wanted + [replace(own, role=None) if own.role in named else own for own in headings[len(wanted) :]]

    roles = [want.role for want in wanted]
    if Role.POWER not in roles and None in roles:
        has_power = any(own.role is Role.POWER for own in headings)
        has_time = Role.TIME in roles or any(own.role is Role.TIME for own in headings)
        if not has_time and (has_power or roles.count(None) > 1):
            roles[roles.index(None)] = Role.TIME
        if None in roles and (has_power or not _is_known(wanted[-1])):
            roles[len(roles) - 1 - roles[::-1].index(None)] = Role.POWER
    if Role.TIME not in roles and None in roles and not any(own.role is Role.TIME for own in headings):
        roles[roles.index(None)] = Role.TIME
    # A query's whole list of names may be given, and then its other columns keep their meaning.
    if len(asked) > 2 and any(own.role is Role.POWER for own in headings):
        roles = [want.role if role is Role.POWER else role for want, role in zip(wanted, roles, strict=True)]
    picked = [replace(own, role=None) if own.role in roles else own for own in headings]
    for places, want, role in zip(found, wanted, roles, strict=True):
        for at in places:
            picked[at] = replace(headings[at], role=role, unit=want.unit or headings[at].unit)
    return picked


def _is_known(title: Heading) -> bool:
    """As something other than power."""
    return bool(re.search(r"temp|clock|clk|memory|fan|pstate|limit", title.key)) and title.unit not in numbers.WATTS


def _by_cells(headings: list[Heading], rows: Rows, guess_power: bool, notes: list[str]) -> list[Heading]:
    """Fill in the roles that no heading claims, where the cells leave no doubt."""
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
        if Role.TIME not in claimed and mostly(at, stamps.is_stamp):
            claim(at, Role.TIME)
        elif unnamed and mostly(at, lambda cell: bool(re.fullmatch(stamps.DATE, cell))):
            claim(at, Role.DATE)
        elif Role.TIME not in claimed and unnamed and at == 0 and mostly(at, _is_epoch):
            claim(at, Role.TIME)
        elif Role.GPU not in claimed and unnamed and _takes_turns(free[at]):
            claim(at, Role.GPU)
    if Role.POWER in claimed:
        return headings

    free = {at: cells for at, cells in free.items() if not re.search("limit|cap|cpu|max|min", headings[at].key)}
    places = [at for at in free if mostly(at, lambda cell: numbers.unit_of(cell) in numbers.WATTS)]
    certain = len(places) == 1
    if not places and guess_power:  # nvidia-smi prints watts with two decimals, and all else whole
        places = [at for at in free if any(re.fullmatch(r"\d+[.,]\d+", cell) for cell in free[at])]
        places = [at for at in places if _varies(rows, at, headings)]
        if len(places) != 1 or not _like_smi_watts(free[places[0]], _values(rows, places[0])):
            return headings
    elif not certain:
        places = [at for at in places if _varies(rows, at, headings)]
    if places:
        claim(places[0], Role.POWER)
        if not certain:
            notes.append(f"Column {places[0] + 1} has no heading, and was taken as the power. If not, pass --columns.")
    return headings


def _is_epoch(cell: str) -> bool:
    return bool(re.fullmatch(r"\d{9,19}(\.\d+)?", cell) and stamps.epoch_scale(float(cell)))


def _takes_turns(cells: list[str]) -> bool:
    """An index, a UUID or a bus id: the same few, again and again in one order."""
    ids = list(dict.fromkeys(cells))
    named = all(re.fullmatch(r"GPU-[\w-]+|card\d+|\w+:\w\w:\w\w\.\w", cell) for cell in ids)
    counted = ids == [str(index) for index in range(len(ids))] and cells == (ids * len(cells))[: len(cells)]
    return named or (counted and 1 < len(ids) <= len(cells) / 2)


def _varies(rows: Rows, at: int, headings: list[Heading]) -> bool:
    """A power limit does not, though each GPU may have its own."""
    gpus = max((len(set(column(rows, place))) for place, own in enumerate(headings) if own.role is Role.GPU), default=1)
    return len(set(column(rows, at))) > gpus


def _like_smi_watts(cells: list[str], values: np.ndarray) -> bool:
    hundredths = {len(match[1]) for cell in cells if (match := re.search(r"[.,](\d+)", cell))}
    rises = len(values) > 20 and bool(np.all(np.diff(values) > 0))
    return max(hundredths) == 2 and len(values) > 0 and 1 < values.max() < MOST_UNLABELLED_W and not rises


def _powers(headings: list[Heading], rows: Rows, notes: list[str]) -> list[int]:
    places = [at for at, own in enumerate(headings) if own.role is Role.POWER]
    if not places:
        return []
    numbered = Counter(re.sub(r"\d+", "", headings[at].key) for at in places if headings[at].gpu)
    best = min(
        places,
        key=lambda at: (
            not any(map(numbers.is_number, column(rows, at))),  # old GPUs give [N/A] for some of power's names
            numbered[re.sub(r"\d+", "", headings[at].key)] < 2,  # GPUs side by side, before their sum
            headings[at].rank,
        ),
    )
    family = re.sub(r"\d+", "", headings[best].key).strip()
    alike = [at for at in places if re.sub(r"\d+", "", headings[at].key).strip() == family]
    alike = [at for at in alike if headings[at].unit == headings[best].unit]
    rivals = [headings[at].text for at in places if at not in alike and headings[at].rank == headings[best].rank]
    if rivals and not numbered:
        notes.append(
            f"The power was read from {printable(headings[best].text)!r}. To read {printable(rivals[0])!r} instead, "
            "name it in --columns."
        )
    return alike


def _time(headings: list[Heading], rows: Rows) -> tuple[int, ...]:
    def tells_time(at: int) -> bool:
        cells = column(rows, at)
        if any(":" in cell or stamps.is_stamp(cell) for cell in cells[:20]):
            return True
        if headings[at].rank == 0:
            return any(map(numbers.is_number, cells))
        steps = np.diff(_values(rows, at))  # not step_time, nor any other length of time
        return bool(np.all(steps >= 0) and steps.sum() > 0)

    places = [at for at, own in enumerate(headings) if own.role is Role.TIME and tells_time(at)]
    if not places:
        return ()
    best = min(places, key=lambda at: (len(set(column(rows, at))) < 2, headings[at].rank))
    dates = [at for at, own in enumerate(headings) if own.role is Role.DATE and column(rows, at)]
    clock_only = re.match(r"\d+:\d\d:", column(rows, best)[0])
    return (dates[0], best) if dates and clock_only else (best,)


def _is_id(title: Heading, cells: list[str], from_smi: bool) -> bool:
    """`index` may count the rows, and `gpu` may be a load."""
    ids = set(cells)
    if not cells or any(numbers.unit_of(cell) == "%" or re.fullmatch(r"\d+[.,]\d*[1-9]", cell) for cell in ids):
        return False
    if title.key in ("index", "idx", "id") and len(ids) == len(cells) > (32 if from_smi else 1):
        return False
    return title.key != "gpu" or not any(cell.isdecimal() and len(cell) > 1 and cell >= "64" for cell in ids)


def _group(headings: list[Heading], rows: Rows, powers: list[int], at: int, notes: list[str]) -> Group:
    power, turn = headings[at], powers.index(at)

    def partner(role: Role) -> int | None:
        places = [place for place, own in enumerate(headings) if own.role is role and column(rows, place)]
        if role is Role.GPU:
            from_smi = power.text.startswith("power.draw")
            places = [place for place in places if _is_id(headings[place], column(rows, place), from_smi)]
        rank = min((headings[place].rank for place in places), default=0)
        places = [place for place in places if headings[place].rank == rank]
        if len(powers) == 1 or role is Role.HOST:
            return next(iter(places), None)
        if power.gpu and role in (Role.UTIL, Role.MEM_UTIL):
            return next((place for place in places if headings[place].gpu == power.gpu), None)
        return places[turn] if len(places) == len(powers) else None

    def share(role: Role) -> Quantity | None:
        if (place := partner(role)) is None or not len(values := _values(rows, place)) or values.max() > 100:
            return None
        in_percent = headings[place].unit == "%" or "%" in column(rows, place)[0] or values.max() > 1
        fraction = headings[place].key in FRACTIONS or bool(np.any(values % 1))
        return Quantity(place, 100.0 if fraction and not in_percent else 1.0)

    gpu, host = partner(Role.GPU), partner(Role.HOST)
    id_at = tuple(place for place in (host, gpu, partner(Role.TILE)) if place is not None)
    numbers_all = all(headings[place].gpu for place in powers)
    own_id = None if gpu is not None or len(powers) == 1 else power.gpu if numbers_all else str(turn)
    scale = _watts(power, rows, at, notes)
    return Group(Quantity(at, scale), id_at, own_id, partner(Role.NAME), share(Role.UTIL), share(Role.MEM_UTIL))


def _watts(title: Heading, rows: Rows, at: int, notes: list[str]) -> float:
    if title.unit in numbers.WATTS:
        return numbers.WATTS[title.unit]
    values = _values(rows, at)
    if not len(values) or any(map(numbers.unit_of, column(rows, at))) or np.median(values) < MOST_UNLABELLED_W:
        return 1.0
    unit, word = ("mw", "milliwatts") if np.median(values) < 1000 * MOST_UNLABELLED_W else ("uw", "microwatts")
    notes.append(
        f"The power has no unit and is too high for watts, so it was taken as {word}. If not, give the unit in "
        "--columns, as in power_w."
    )
    return numbers.WATTS[unit]


def _no_power(name: str, titles: list[Heading], rows: Rows, asked: list[str]) -> str:
    if asked:
        return f"--columns names no power column of {name}. Call that one power.draw, pwr, power_w or power_mw."
    if titles:
        listed = printable(", ".join(title.text for title in titles), 200)
        return (
            f"{name} has no power column among {listed}. Log power.draw too or, if one of these is the power, "
            "name it with --columns."
        )
    row = rows[0]
    dmon = len(row) > 3 and re.fullmatch(r"\d\d:\d\d:\d\d", row[1])
    return (
        f"{name} has no headings, and its cells do not show which is the power: {printable(', '.join(row))}. "
        f"Name the columns in order, as in --columns {'date,time,gpu,pwr' if dmon else 'timestamp,index,power.draw'}."
    )
