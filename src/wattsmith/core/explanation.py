"""The words of an explanation of power, which the terminal and the page share."""

from wattsmith.core import words

MODELS = {
    "blend": "blend, led by physics",
    "forest": "random forest",
    "ridge": "ridge regression",
    "linear": "linear regression",
    "tree": "one tree",
    "mean": "the mean",
}


def quantity(value: float, unit: str | None) -> str:
    """A counter may be of any size, so this takes an exponent where it must."""
    figure = words.figure(value) if 1e-4 <= abs(value) < 1e7 or not value else f"{value:.3g}"
    return f"{figure}{'' if unit in ('%', '/s', None) else ' '}{unit or ''}"


def held_out(programs: float, folds: float) -> str:
    return "one program at a time" if folds == programs else f"whole programs, in {folds:.0f} folds"
