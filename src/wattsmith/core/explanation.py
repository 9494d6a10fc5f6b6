"""A counter's value in words, for an explanation's findings and for its tree."""

from wattsmith.core import words


def quantity(value: float, unit: str | None) -> str:
    """A counter may be of any size, so this takes an exponent where it must."""
    figure = words.figure(value) if 1e-4 <= abs(value) < 1e7 or not value else f"{value:.3g}"
    return f"{figure}{'' if unit in ('%', '/s', None) else ' '}{unit or ''}"
