"""The cells under one heading, as samples."""

from functools import reduce

import polars as pl

from wattsmith.core.notes import Notes
from wattsmith.logs import numbers
from wattsmith.logs.cells import Rows, Splitter, column
from wattsmith.logs.layout import GpuColumns, TableLayout
from wattsmith.logs.stamps import Stamps


class TableSection:
    def __init__(self, layout: TableLayout, rows: Rows, note: Notes) -> None:
        self.layout = layout
        self.shape = (bool(layout.time_at), any(group.id_at or group.id for group in layout.groups))
        parts = [part for group in layout.groups for part in (group.power, group.util, group.mem_util) if part]
        self._bare = {part.at for part in parts if not any(map(numbers.unit_of, column(rows[:5], part.at)))}
        numeric = [*layout.time_at, *(part.at for part in parts)]
        self._dotted = {at for at in numeric if numbers.groups_with_dots(column(rows, at))}
        self._bare -= self._dotted
        self._stamps = None
        if layout.time_at:
            first = [" ".join(row[at] for at in layout.time_at) for row in rows if len(row) > max(layout.time_at)]
            self._stamps = Stamps([cell for cell in first if cell.strip()], layout.time_unit, note)

    def cells(self, splitter: Splitter, block: str) -> pl.DataFrame:
        cells = splitter.columns(block, self.layout.used, self._bare)
        if spoiled := {at for at in self._bare if cells[str(at)].has_nulls()}:
            self._bare -= spoiled
            cells = splitter.columns(block, self.layout.used, self._bare)
        if self._dotted:
            return cells.with_columns(pl.col(*map(str, self._dotted)).str.replace_all(".", "", literal=True))
        return cells

    def readings(self, cells: pl.DataFrame) -> list[pl.DataFrame]:
        """For each group, one row a line. Unlike `samples`, it remembers nothing, so it can be tried on any block."""
        return [_readings(cells, group) for group in self.layout.groups]

    def samples(self, frames: list[pl.DataFrame], cells: pl.DataFrame, seconds: pl.Series | None) -> list[pl.DataFrame]:
        """The readings with their times, less the lines that are no sample."""
        if self._stamps:
            parts = [cells[str(at)] for at in self.layout.time_at]
            stamp = parts[0] if len(parts) == 1 else parts[0].str.strip_chars() + " " + parts[1].str.strip_chars()
            seconds = self._stamps.seconds(stamp)
            if seconds.has_nulls():  # a word in place of the time marks a total or one of PMT's markers
                labelled = seconds.is_null() & stamp.str.contains(r"^\s*\pL\D*$").fill_null(False)
                frames, cells = [frame.filter(~labelled) for frame in frames], cells.filter(~labelled)
                seconds = seconds.filter(~labelled)
        kept = []
        for frame, group in zip(frames, self.layout.groups, strict=True):
            if seconds is not None:
                frame = frame.with_columns(time_s=seconds)
            if frame["power_w"].has_nulls():  # a reading that failed still takes its turn, and a line of text does not
                power = cells[str(group.power.at)].cast(pl.String).fill_null("")
                failed = power.str.contains(numbers.MISSING)
                if self._stamps and seconds is not None:
                    named = frame["gpu"].str.contains(r"\d").fill_null(False) if group.id_at else True
                    failed |= seconds.is_not_null() & named & ~power.str.contains("(?i)power|pwr|watt")
                frame = frame.filter(pl.col("power_w").is_not_null() | failed)
            kept.append(frame)
        return kept


def _readings(cells: pl.DataFrame, group: GpuColumns) -> pl.DataFrame:
    power = group.power
    found = {"power_w": numbers.read(cells[str(power.at)], power.scale, numbers.WATTS, "W" if power.scale == 1 else "")}
    for name, part in (("util", group.util), ("mem_util", group.mem_util)):
        if part:
            found[name] = numbers.read(cells[str(part.at)], part.scale, {"%": 1}, "%")
    ids = [cells[str(at)] for at in group.id_at] + ([pl.repeat(group.id, len(cells), eager=True)] if group.id else [])
    if ids:
        found["gpu"] = reduce(lambda outer, inner: outer + "/" + inner, ids)
    if group.name_at is not None:
        found["name"] = cells[str(group.name_at)]
    return pl.DataFrame(found)
