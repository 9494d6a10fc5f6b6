"""Read a sweep file."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from wattsmith.core import words
from wattsmith.core.errors import BadInput
from wattsmith.core.setting import Setting
from wattsmith.core.sweep import Sweep, SweepPoint, SweptWorkload
from wattsmith.core.text import listed, shown
from wattsmith.store.columns import COUNTER, Column, column_of
from wattsmith.store.numbers import MISSING, read_numbers
from wattsmith.store.table import LAYOUT, Row, SweepTable, read_table

FORMAT = 1
MAX_WORKLOADS = 2_000
MAX_SETTINGS = 1_000  # of one workload
MAX_NOTES = 10
KNOBS = ("core_mhz", "mem_mhz", "power_limit_w")
FIGURES = ("time_s", "power_w", "energy_j")
YES, NO = re.compile(r"(?i)1(?:[.,]0*)?|true|yes|y|x"), re.compile(r"(?i)0(?:[.,]0*)?|false|no|n")
TOTALS = re.compile(r"(?i)(?:grand )?(?:totals?|sum|average|mean):?")


@dataclass(frozen=True)
class _Trial:
    row: int
    texts: Mapping[str, str]
    numbers: Mapping[str, float]  # those that it has

    def text(self, column: str) -> str:
        return self.texts.get(column, "")


def read_sweep(source: str) -> Sweep:
    """From a file, or from standard input for `-`. A command checks for what it needs with `core.sweep.require`."""
    return sweep_of(read_table(source))


def sweep_of(table: SweepTable) -> Sweep:
    name, columns = table.name, _columns(table)
    notes = [f"Row {table.torn} was cut short when a sweep was stopped, and is left out."] if table.torn else []
    rows, totals = _measurements(table, columns)
    if not has_figures(table):
        raise BadInput(f"{name} has no column time_s, power_w or energy_j. {LAYOUT}")
    trials, suspects = _trials(replace(table, rows=rows), columns)
    if remarks := sorted([*table.remarks, *totals]):
        notes.append(f"Left out as a remark or a total: {_rows(remarks)}.")
    if suspects:
        notes.append(f"Left out as marked suspect: {_rows([trial.row for trial in suspects])}.")
    if not trials:
        raise BadInput(f"{name} has no usable rows under its headings. {' '.join(notes) or 'Add a row a setting.'}")

    groups, suspect_groups = _by_workload(trials), _by_workload(suspects)
    if len(groups) > MAX_WORKLOADS:
        raise BadInput(f"{name} has over {MAX_WORKLOADS:,} workloads. Split it.")
    if lost := [workload for workload in suspect_groups if workload not in groups]:
        notes.append(f"Every row is suspect for {listed(lost)}.")
    absent = [knob for knob in KNOBS if knob not in {column.name for column in columns.values()}]
    workloads = [_workload(name, own, suspect_groups.get(workload, ()), absent) for workload, own in groups.items()]
    spellings: dict[str, str] = {}
    for workload in groups:
        first = spellings.setdefault(unicodedata.normalize("NFKC", workload).casefold().rstrip("."), workload)
        if first != workload and len(notes) < MAX_NOTES:
            notes.append(f"{shown(first)} and {shown(workload)} are read as two workloads. If one, spell them alike.")

    gpus = sorted({trial.text("gpu") for trial in trials} - {""})
    if len(gpus) > 1:
        notes.append(f"The workloads ran on different GPUs: {listed(gpus)}.")
    sources = {_source(name, trial) for trial in trials}
    if len(sources) > 1:
        notes.append("Some rows are measured and some simulated, so the whole is labelled simulated.")
    return Sweep(name, workloads, notes, "simulated" in sources, gpus[0] if len(gpus) == 1 else None)


def has_figures(table: SweepTable) -> bool:
    """A file of kernels that have never run need not have."""
    return any(column.name in FIGURES for column in _columns(table).values())


def named_rows(table: SweepTable) -> tuple[list[str], Sequence[Row]]:
    """Each row that stands for a workload, and its name."""
    columns = _columns(table)
    rows, _ = _measurements(table, columns)
    at = next(at for at, column in columns.items() if column.name == "workload")
    names = [_text(row.cells[at]) for row in rows]
    if "" in names:
        raise BadInput(f"{table.name}, row {rows[names.index('')].number}: workload is empty. Name it on every row.")
    return names, rows


def _columns(table: SweepTable) -> dict[int, Column]:
    """By position. `time_s` is preferred to a `Time` beside it, which is then some other column."""
    known = {at: column for at, column in enumerate(map(column_of, table.headings)) if column}
    exact = {column.name for column in known.values() if column.exact}
    columns = {at: column for at, column in known.items() if column.exact or column.name not in exact}
    places: dict[str, int] = {}
    for at, column in columns.items():
        if (first := places.setdefault(column.name, at)) != at:
            raise BadInput(
                f"{table.name} has two columns of {shown(column.name)}: numbers {first + 1} and {at + 1}. Remove one."
            )
    return columns


def _measurements(table: SweepTable, columns: Mapping[int, Column]) -> tuple[Sequence[Row], list[int]]:
    """Without a first row of units or a last row of totals, and the number of the latter."""
    places = {column.name: at for at, column in columns.items()}
    rows, totals = list(table.rows), []
    if (at := places.get("workload")) is not None and rows:
        if MISSING.fullmatch(rows[0].cells[at]) and _holds_units(table, rows[0], columns):
            del rows[0]
        names = [row.cells[at] for row in rows]
        # Where each workload has one row, or this name has several, it is a kernel called sum.
        if names and TOTALS.fullmatch(names[-1]) and names.count(names[-1]) == 1 and len(set(names)) < len(names):
            totals.append(rows.pop().number)
    if "format" in places:  # first, because a later format may have other columns
        _check_format(table.name, rows, places["format"])
    if at is None:
        raise BadInput(f"{table.name} has no column workload. Add one that names what each row measured. {LAYOUT}")
    return rows, totals


def _holds_units(table: SweepTable, row: Row, columns: Mapping[int, Column]) -> bool:
    if not has_figures(table) or any(re.search(r"\d", row.cells[at]) for at in columns):
        return False
    for at, column in columns.items():
        unit = row.cells[at].strip("()[]")
        if column.quantity and (column.quantity.scale(unit) or column.scale) != column.scale:
            raise BadInput(
                f"{table.name}, row {row.number}, column {shown(table.headings[at])}: the unit {unit} is not that of "
                "the heading. Put it in the heading, as in Time (ms), and remove this row."
            )
    return True


def _check_format(name: str, rows: Sequence[Row], at: int) -> None:
    for row in rows:
        cell = _text(row.cells[at])
        version = re.fullmatch(r"([1-9]\d{0,8})(?:[.,]0*)?", cell)
        if version and int(version[1]) > FORMAT:
            raise BadInput(
                f"{name}, row {row.number} has format {version[1]}, and this release reads format {FORMAT}. "
                "Upgrade Wattsmith."
            )
        if not version and not MISSING.fullmatch(cell):
            raise BadInput(
                f'{name}, row {row.number}, column format: "{shown(cell)}" is not a version of the file format. '
                f"Write {FORMAT}, or rename the column."
            )


def _trials(table: SweepTable, columns: Mapping[int, Column]) -> tuple[list[_Trial], list[_Trial]]:
    """The rows to use, and the suspect ones."""
    numeric = {at: column for at, column in columns.items() if column.quantity}
    knobs = {at: column for at, column in numeric.items() if column.name in KNOBS}
    textual = {at: column.name for at, column in columns.items() if not column.quantity}
    texts = {row.number: {name: _text(row.cells[at]) for at, name in textual.items()} for row in table.rows}

    kept: list[Row] = []
    suspects: list[Row] = []
    for row in table.rows:
        workload = texts[row.number]["workload"]
        if not workload:
            raise BadInput(f"{table.name}, row {row.number}: workload is empty. Name it on every row.")
        (suspects if _is_suspect(table.name, row, texts[row.number].get("suspect", "")) else kept).append(row)

    def read(rows: Sequence[Row], wanted: Mapping[int, Column]) -> list[_Trial]:
        values = read_numbers(table, rows, wanted)
        numbers = (
            {name: value for name, column in values.items() if (value := column[at]) is not None}
            for at in range(len(rows))
        )
        return [_Trial(row.number, texts[row.number], own) for row, own in zip(rows, numbers, strict=True)]

    # The figures of a suspect row may be anything.
    return read(kept, numeric), read(suspects, knobs)


def _text(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking it for a formula."""
    return unicodedata.normalize("NFC", cell.removeprefix("'")).replace("\xa0", " ").rstrip("\0")


def _is_suspect(name: str, row: Row, cell: str) -> bool:
    if YES.fullmatch(cell):
        return True
    if NO.fullmatch(cell) or MISSING.fullmatch(cell):
        return False
    raise BadInput(f'{name}, row {row.number}, column suspect: "{shown(cell)}" is neither 1 nor 0. Write one of them.')


def _source(name: str, trial: _Trial) -> str:
    """In a file that `sweep` did not write, the column may name a paper or a machine."""
    source = trial.text("source").lower()
    if source == "predicted" or (trial.text("format") and source not in ("", "measured", "simulated")):
        raise BadInput(
            f'{name}, row {trial.row}, column source: "{shown(source)}" is not measured or simulated. Remove the row.'
        )
    return "simulated" if source == "simulated" else "measured"


def _by_workload(trials: Iterable[_Trial]) -> dict[str, list[_Trial]]:
    groups: dict[str, list[_Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.text("workload"), []).append(trial)
    return groups


def _workload(name: str, trials: Sequence[_Trial], suspects: Sequence[_Trial], absent: Sequence[str]) -> SweptWorkload:
    workload = trials[0].text("workload")
    app = _agreed(name, trials, "app")
    _agreed(name, trials, "gpu")
    settings: dict[Setting, dict[str, _Trial]] = {}
    for trial in trials:
        setting = _setting(trial.numbers)
        first = settings.setdefault(setting, {}).setdefault(trial.text("repeat"), trial)
        if first is not trial:
            add = f" If their settings differ, add the missing column: {' or '.join(absent)}." if absent else ""
            raise BadInput(
                f"{name}, rows {first.row} and {trial.row} are duplicates: {shown(workload)}, "
                f"{words.setting(setting)}. Remove one, or number them differently in a column repeat.{add}"
            )
    if len(settings) > MAX_SETTINGS:
        raise BadInput(f"{name} has over {MAX_SETTINGS:,} settings of {shown(workload)}. Keep fewer.")
    points = [_point(setting, list(repeats.values())) for setting, repeats in settings.items()]
    suspect = dict.fromkeys(_setting(trial.numbers) for trial in suspects)
    return SweptWorkload(workload, app or workload, points, [setting for setting in suspect if setting not in settings])


def _agreed(name: str, trials: Sequence[_Trial], column: str) -> str:
    """The one value that a workload has in this column."""
    given = [trial for trial in trials if not MISSING.fullmatch(trial.text(column))]
    for trial in given:
        if trial.text(column) != given[0].text(column):
            raise BadInput(
                f"{name}, rows {given[0].row} and {trial.row}, column {column}: {shown(trial.text('workload'))} is "
                f"under both {shown(given[0].text(column))} and {shown(trial.text(column))}. "
                "Correct one, or give them different workload names."
            )
    return given[0].text(column) if given else ""


def _setting(numbers: Mapping[str, float], prefix: str = "") -> Setting:
    core, memory, limit = (numbers.get(prefix + knob) for knob in KNOBS)
    return Setting(round(core) if core else None, round(memory) if memory else None, limit and round(limit, 3))


def _completed(numbers: Mapping[str, float]) -> Mapping[str, float]:
    time_s, power_w, energy_j = map(numbers.get, FIGURES)
    if time_s and power_w:
        return {"energy_j": time_s * power_w, **numbers}
    if energy_j and (known := time_s or power_w):
        return {**numbers, "power_w" if time_s else "time_s": energy_j / known}
    return numbers


def _point(setting: Setting, trials: Sequence[_Trial]) -> SweepPoint:
    each = [_completed(trial.numbers) for trial in trials]
    means = each[0]
    if len(each) > 1:
        names = dict.fromkeys(name for numbers in each for name in numbers)
        means = {name: fmean(numbers[name] for numbers in each if name in numbers) for name in names}
    point = SweepPoint(setting, means.get("time_s"), means.get("power_w"), means.get("energy_j"), row=trials[0].row)
    return replace(
        point,
        counters={name.removeprefix(COUNTER): value for name, value in means.items() if name.startswith(COUNTER)},
        achieved=_setting(means, "achieved_"),
        repeats=[(one["time_s"], one["energy_j"]) for one in each if "time_s" in one and "energy_j" in one],
    )


def _rows(numbers: Sequence[int]) -> str:
    return f"{'rows' if len(numbers) > 1 else 'row'} {listed([str(number) for number in numbers])}"
