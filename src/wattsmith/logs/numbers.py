"""Cells as numbers, however a tool or a spreadsheet spelled them."""

import re

import polars as pl

from wattsmith.store.columns import JOULES, WATTS

SCALES = WATTS | JOULES
MISSING = r"(?i)^\s*(?:-+|\[.*\]|#?n/?a\b.*|nan|none|null|err!|not supported|unsupported|unknown)\s*$"
NUMBER = r"^\s*([-+]?[.,]?\d(?:[\d.,']| \d)*(?:[eE][-+]?\d+)?)\s{0,9}([a-zA-Zµμ°%/]*)\s*$"
PREFIXES = {"": 1.0, "milli": 1e-3, "micro": 1e-6}
MAX_UNLABELLED_W = 3000  # no GPU draws more
MAX_WATTS = 20_000  # beyond it lie wrong units, and the values that drivers give for "no reading"


def guessed_prefix(power: float) -> str:
    """Of the unit in which this is a GPU's power."""
    return "" if power < MAX_UNLABELLED_W else "milli" if power < 1000 * MAX_UNLABELLED_W else "micro"


def is_number(cell: str) -> bool:
    return bool(re.match(NUMBER, cell))


def is_filled(cell: str) -> bool:
    return bool(cell) and (cell[0].isdigit() or not re.match(MISSING, cell))


def unit_of(cell: str) -> str:
    match = re.match(NUMBER, cell)
    return re.sub("[µμ]", "u", match[2].lower()) if match else ""


def groups_with_dots(cells: list[str]) -> bool:
    """Whether 1.250 is a thousand and more in this column. Only its other cells can tell."""
    dotted = [cell for cell in cells if "." in cell]
    if not dotted or not all(re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+(,\d+)? ?[^\W\d]*", cell) for cell in dotted):
        return False
    return any("," in cell or cell.count(".") > 1 for cell in cells)


def spelled(cells: pl.Series, scale: float = 1.0, units: dict[str, float] | None = None) -> pl.Series:
    """Any cell: with a decimal comma, grouped digits or a unit of its own, which overrules `scale`."""
    parts = cells.str.extract_groups(NUMBER).struct.rename_fields(["digits", "unit"]).struct.unnest()
    digits = pl.col("digits").str.replace_all("[' ]", "")
    unit = pl.col("unit").str.to_lowercase().str.replace("[µμ]", "u")
    factors = {name: float(factor) for name, factor in {"": scale, **(units or {})}.items()}
    factor = unit.replace_strict(factors, default=None, return_dtype=pl.Float64)
    # 28,873 is a whole number of milliwatts or milliseconds, and a fraction of anything larger.
    whole = (factor < 0.01) & digits.str.contains(r"^[1-9]\d{0,2},\d{3}$")
    number = (
        pl.when(whole | digits.str.contains(r",.*[.,]"))
        .then(digits.str.replace_all(",", ""))
        .when(digits.str.contains(r"\..*[.,]"))
        .then(digits.str.replace_all(r"\.", "").str.replace(",", "."))
        .otherwise(digits.str.replace(",", "."))
    )
    return parts.select(number.cast(pl.Float64, strict=False) * factor).to_series()


def read(cells: pl.Series, scale: float, units: dict[str, float], usual_unit: str = "") -> pl.Series:
    """As `spelled`, but quick for cells as tools write them."""
    if cells.dtype != pl.String:
        return cells * scale if scale != 1 else cells
    plain = cells.str.strip_chars(" " + usual_unit * (scale == 1))
    if scale >= 0.01 and "," in str(cells.last()):
        plain = plain.str.replace(",", ".", literal=True)
    values = plain.cast(pl.Float64, strict=False) * scale
    missed = values.is_null().arg_true()
    missed = missed.filter(cells.gather(missed).str.contains(r"\d"))
    return values.scatter(missed, spelled(cells.gather(missed), scale, units)) if len(missed) else values
