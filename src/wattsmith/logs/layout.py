"""Which columns of a table to read, where several could serve, and in what units."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.text import excerpt
from wattsmith.logs import numbers, stamps
from wattsmith.logs.cells import Rows, column, values_in
from wattsmith.logs.headings import FRACTIONS, Heading, Role, heading
from wattsmith.logs.roles import MAX_UNLABELLED_W, as_asked, by_cells

NOTHING = heading("")


class NoPower(BadInput):
    """No column is known to hold power."""


@dataclass(frozen=True)
class ScaledColumn:
    at: int
    scale: float  # to watts, or to percent


@dataclass(frozen=True)
class GpuColumns:
    """The columns of one GPU. A table with GPUs side by side has several."""

    power: ScaledColumn
    id_at: tuple[int, ...]  # host, GPU and tile, as far as there are any
    id: str | None  # from the heading or the place, where no cell gives it
    name_at: int | None
    util: ScaledColumn | None
    mem_util: ScaledColumn | None


@dataclass(frozen=True)
class TableLayout:
    time_at: tuple[int, ...]  # none, a stamp, or a date and a time
    time_unit: str
    groups: tuple[GpuColumns, ...]

    @property
    def used(self) -> list[int]:
        used = set(self.time_at)
        for group in self.groups:
            used |= {*group.id_at, *(part.at for part in (group.power, group.util, group.mem_util) if part)}
            used |= set() if group.name_at is None else {group.name_at}
        return sorted(used)


def find_layout(name: str, titles: list[Heading], rows: Rows, asked: list[str], note: Notes) -> TableLayout:
    """`titles` is empty for a table without headings, and `rows` are its first."""
    width = max(len(titles), *map(len, rows))
    headings = [*titles, *[NOTHING] * (width - len(titles))]
    if asked:
        headings = as_asked(name, headings, rows, asked, note)
    headings = by_cells(headings, rows, guess_power=not titles and not asked, note=note)
    powers = _powers(headings, rows, note)
    if not powers:
        raise NoPower(_no_power(name, titles, rows, asked))
    time_at = _time(headings, rows)
    groups = tuple(_group(headings, rows, powers, at, note) for at in powers)
    return TableLayout(time_at, headings[time_at[-1]].unit if time_at else "", groups)


def _powers(headings: list[Heading], rows: Rows, note: Notes) -> list[int]:
    places = [at for at, own in enumerate(headings) if own.role is Role.POWER]
    if not places:
        return []
    family = {at: re.sub(r"\d+", "", headings[at].key).strip() for at in places}
    numbered = Counter(family[at] for at in places if headings[at].gpu)
    # A number may also count sockets, rails or seconds.
    of_gpus = {at for at in places if re.search(r"\b(gpu|card|device|dev)\b", family[at])}
    best = min(
        places,
        key=lambda at: (
            not any(map(numbers.is_number, column(rows, at))),  # old GPUs give [N/A] for some of power's names
            numbered[family[at]] < 2 or at not in of_gpus,  # GPUs side by side, before their sum
            headings[at].rank,
            numbered[family[at]] < 2,
        ),
    )
    alike = [at for at in places if (family[at], headings[at].unit) == (family[best], headings[best].unit)]
    others = [headings[at].text for at in places if at not in alike and headings[at].rank == headings[best].rank]
    if best not in of_gpus and len({headings[at].key for at in alike}) > 1:
        listed = excerpt(", ".join(headings[at].text for at in alike))
        note(f"Each of {listed} was read as a GPU. To read one alone, name it in --columns.")
    elif others and not numbered[family[best]]:
        note(
            f"The power was read from {excerpt(headings[best].text)!r}. To read {excerpt(others[0])!r} instead, "
            "name it in --columns."
        )
    return alike


def _time(headings: list[Heading], rows: Rows) -> tuple[int, ...]:
    def steps(at: int) -> np.ndarray:
        return np.diff(values_in(rows, at))

    def tells_time(at: int) -> bool:
        cells = column(rows, at)
        if any(":" in cell or stamps.is_stamp(cell) for cell in cells[:20]):
            return True
        if headings[at].rank == 0:
            return any(map(numbers.is_number, cells))
        return bool(np.all(steps(at) >= 0) and steps(at).any())  # not step_time, nor any other length of time

    def wanders(at: int) -> bool:
        return bool(10 * min(np.sum(steps(at) < 0), np.sum(steps(at) > 0)) > ticks[at])

    places = [at for at, own in enumerate(headings) if own.role is Role.TIME and tells_time(at)]
    if not places:
        return ()
    ticks = {at: len(set(column(rows, at))) for at in places}
    places = [at for at in places if ticks[at] > 1 and not wanders(at)] or places
    finest = max(ticks[at] if headings[at].unit and not headings[at].rank else 0 for at in places)
    best = min(places, key=lambda at: (ticks[at] < 2, headings[at].rank, 2 * ticks[at] <= finest))
    dates = [at for at, own in enumerate(headings) if own.role is Role.DATE and column(rows, at)]
    clock_only = re.match(r"\d+:\d\d:", column(rows, best)[0])
    return (dates[0], best) if dates and clock_only else (best,)


def _is_id(title: Heading, cells: list[str], from_smi: bool) -> bool:
    """`index` may count the rows, and `gpu` may be a load or a model."""
    ids = set(cells)
    if not cells or any(numbers.unit_of(cell) == "%" or re.fullmatch(r"\d+[.,]\d*[1-9]", cell) for cell in ids):
        return False
    if any(re.match(r"(?!GPU)[^\W\d]+ \w", cell) for cell in ids):
        return False
    if title.key in ("index", "idx", "id") and len(ids) == len(cells) > (32 if from_smi else 1):
        return False
    counts = Counter(int(cell) for cell in cells if re.fullmatch(r"\d{1,3}", cell))
    if title.key != "gpu" or max(counts, default=0) < 16:
        return True
    in_a_row = min(counts) < 64 and len(counts) == max(counts) - min(counts) + 1
    return in_a_row and 2 * min(counts.values()) >= max(counts.values())


def _group(headings: list[Heading], rows: Rows, powers: list[int], at: int, note: Notes) -> GpuColumns:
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

    def share(role: Role) -> ScaledColumn | None:
        if (place := partner(role)) is None or not len(values := values_in(rows, place)) or values.max() > 100:
            return None
        in_percent = headings[place].unit == "%" or "%" in column(rows, place)[0] or values.max() > 1
        fraction = headings[place].key in FRACTIONS or bool(np.any(values % 1))
        return ScaledColumn(place, 100.0 if fraction and not in_percent else 1.0)

    gpu, host = partner(Role.GPU), partner(Role.HOST)
    id_at = tuple(place for place in (host, gpu, partner(Role.TILE)) if place is not None)
    numbers_all = all(headings[place].gpu for place in powers)
    own_id = None if gpu is not None or len(powers) == 1 else power.gpu if numbers_all else str(turn)
    scale = _watts(power, rows, at, note)
    return GpuColumns(
        ScaledColumn(at, scale), id_at, own_id, partner(Role.NAME), share(Role.UTIL), share(Role.MEM_UTIL)
    )


def _watts(title: Heading, rows: Rows, at: int, note: Notes) -> float:
    if title.unit in numbers.WATTS:
        return numbers.WATTS[title.unit]
    values = values_in(rows, at)
    if not len(values) or any(map(numbers.unit_of, column(rows, at))) or np.median(values) < MAX_UNLABELLED_W:
        return 1.0
    unit, word = ("mw", "milliwatts") if np.median(values) < 1000 * MAX_UNLABELLED_W else ("uw", "microwatts")
    note(
        f"The power has no unit and is too high for watts, so it was taken as {word}. If not, give the unit in "
        "--columns, as in power_w."
    )
    return numbers.WATTS[unit]


def _no_power(name: str, titles: list[Heading], rows: Rows, asked: list[str]) -> str:
    if asked:
        return f"--columns names no power column of {name}. Call that one power.draw, pwr, power_w or power_mw."
    if titles:
        listed = excerpt(", ".join(title.text for title in titles), 200)
        return (
            f"{name} has no power column among {listed}. Log power.draw too or, if one of these is the power, "
            "name it with --columns."
        )
    row = rows[0]
    dmon = len(row) > 3 and re.fullmatch(r"\d\d:\d\d:\d\d", row[1])
    example = "date,time,gpu,pwr" if dmon else "timestamp,index,power.draw" if len(row) > 2 else "time,power"
    return (
        f"{name} has no headings, and its cells do not show which is the power: {excerpt(', '.join(row))}. "
        f"Name the columns in order, as in --columns {example}."
    )
