"""The cells under one heading, as samples."""

import polars as pl

from wattsmith.logs import numbers
from wattsmith.logs.layout import Group, Layout, Rows
from wattsmith.logs.stamps import Stamps


class Section:
    def __init__(self, layout: Layout, rows: Rows, notes: list[str]) -> None:
        self.layout = layout
        self.shape = (bool(layout.time_at), any(group.id_at or group.id for group in layout.groups))
        self._stamps = None
        if layout.time_at:
            first = [" ".join(row[at] for at in layout.time_at) for row in rows if len(row) > max(layout.time_at)]
            self._stamps = Stamps([cell for cell in first if cell.strip()], layout.time_unit, notes)

    def readings(self, cells: pl.DataFrame) -> list[pl.DataFrame]:
        """For each group, one row a line. Unlike `samples`, it remembers nothing, so it can be tried on any block."""
        return [_readings(cells, group) for group in self.layout.groups]

    def samples(self, frames: list[pl.DataFrame], cells: pl.DataFrame, seconds: pl.Series | None) -> list[pl.DataFrame]:
        """The readings with their times, less the lines that are no sample."""
        if self._stamps:
            parts = [cells[str(at)] for at in self.layout.time_at]
            stamp = parts[0] if len(parts) == 1 else parts[0].str.strip_chars() + " " + parts[1].str.strip_chars()
            seconds = self._stamps.seconds(stamp)
        kept = []
        for frame, group in zip(frames, self.layout.groups, strict=True):
            if seconds is not None:
                frame = frame.with_columns(time_s=seconds)
            if frame["power_w"].has_nulls():  # a reading that failed still takes its turn, and a line of text does not
                power = cells[str(group.power.at)].fill_null("")
                failed = power.str.contains(numbers.MISSING)
                if self._stamps and seconds is not None:
                    failed |= seconds.is_not_null() & ((power != "") | (not group.id_at))
                frame = frame.filter(pl.col("power_w").is_not_null() | failed)
            kept.append(frame)
        return kept


def _readings(cells: pl.DataFrame, group: Group) -> pl.DataFrame:
    shares = {name: part for name, part in (("util", group.util), ("mem_util", group.mem_util)) if part}
    wanted = {name: numbers.plain(pl.col(str(part.at)), "%") for name, part in shares.items()}
    wanted["power_w"] = numbers.plain(pl.col(str(group.power.at)), "W" if group.power.scale == 1 else "")
    ids = [pl.col(str(at)) for at in group.id_at] + ([pl.lit(group.id)] if group.id else [])
    if ids:
        wanted["gpu"] = pl.concat_str(ids, separator="/") if len(ids) > 1 else ids[0]
    if group.name_at is not None:
        wanted["name"] = pl.col(str(group.name_at))
    quick = cells.select(**wanted)
    return quick.with_columns(
        power_w=numbers.mended(quick["power_w"], cells[str(group.power.at)], group.power.scale, numbers.WATTS),
        **{name: numbers.mended(quick[name], cells[str(q.at)], q.scale, {"%": 1}) for name, q in shares.items()},
    )
