"""A column of a table's first rows, from which the layout is learned."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from wattsmith.core.arrays import Array
from wattsmith.core.text import excerpt
from wattsmith.logs import numbers
from wattsmith.logs.headings import Heading
from wattsmith.store.columns import WATTS


@dataclass(eq=False)
class Column(Heading):
    at: int = 0
    cells: list[str] = field(default_factory=list)  # one for each row
    asked: bool = False  # in --columns
    scale: float | None = None  # to watts, joules or percent, if it is read as numbers

    @property
    def name(self) -> str:
        return excerpt(self.text) or f"column {self.at + 1}"

    @property
    def expr(self) -> pl.Expr:
        return pl.col(str(self.at))

    @cached_property
    def filled(self) -> list[str]:
        return list(filter(numbers.is_filled, self.cells))

    @cached_property
    def cell_unit(self) -> str:
        return next(filter(None, map(numbers.unit_of, self.filled[:20])), "")

    @cached_property
    def values(self) -> Array:
        """As written, whatever their unit."""
        cells = pl.Series(self.filled, dtype=pl.String)
        return numbers.read(cells, 1, {self.cell_unit: 1}, "W%").drop_nulls().drop_nans().to_numpy()

    @property
    def level(self) -> float:
        """The median, in watts if it has a unit."""
        return float(np.median(self.values)) * WATTS.get(self.cell_unit or self.unit, 1) if self.numeric else 0

    @property
    def numeric(self) -> bool:
        return len(self.values) > 0

    @property
    def rises(self) -> bool:
        return bool(np.all(np.diff(self.values) >= 0) and np.diff(self.values).any())
