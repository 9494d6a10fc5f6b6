"""Rows of cells, lined up."""

from collections.abc import Collection, Sequence


def aligned(rows: Sequence[Sequence[str]], text: Collection[int] = (0,)) -> list[str]:
    """Figures line up on the right, and the columns in `text` on the left. One that no row fills is left out."""
    columns = [
        [cell.ljust(width) if at in text else cell.rjust(width) for cell in column]
        for at, column in enumerate(zip(*rows, strict=True))
        if any(column[1:]) and (width := max(map(len, column)))
    ]
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
