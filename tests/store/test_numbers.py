"""Sweeps and logs have a grammar of numbers each, since logs are read with polars. They must agree on these cells."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattsmith.logs import numbers
from wattsmith.store.columns import column_of
from wattsmith.store.numbers import read_numbers
from wattsmith.store.table import Row, SweepTable

WATTS = {
    250: ["250", "+250", "250.", "250.00", "250,00", "250 W", "250W", "250 w", "2.5e2", "2,5E+2", "0.25 kW"],
    0.5: ["0.5", "0,5", ".5", "500 mW"],
    1250.5: ["1250.5", "1,250.5", "1.250,5", "1 250,5", "1'250.5", "1,250,500 mW", "1.250.500 mW"],
    None: ["", "-", "N/A", "[N/A]", "#N/A", "none", "null", "[Not Supported]"],
}


def from_a_sweep(cell):
    table = SweepTable("sweep.csv", ["power_w"], [Row(2, [cell])], ";", "utf_8")
    return read_numbers(table, table.rows, {0: column_of("power_w")})["power_w"][0]


def from_a_log(cell):
    return numbers.read(pl.Series([cell]), 1, numbers.WATTS, "W")[0]


@pytest.mark.parametrize("read", [from_a_sweep, from_a_log])
@pytest.mark.parametrize("watts", WATTS)
def test_every_spelling_of_a_power(read, watts):
    assert {cell: read(cell) for cell in WATTS[watts]} == pytest.approx(dict.fromkeys(WATTS[watts], watts))


@given(st.integers(0, 10**8), st.sampled_from([",.", ".,", " ,", "'."]), st.sampled_from(["", " W", "W"]))
def test_numbers_as_any_country_writes_them(hundredths, marks, unit):
    cell = f"{hundredths / 100:,.2f}".translate(str.maketrans(",.", marks)) + unit
    assert from_a_log(cell) == pytest.approx(hundredths / 100)
    if hundredths:  # a sweep refuses a power of 0
        assert from_a_sweep(cell) == pytest.approx(hundredths / 100)
