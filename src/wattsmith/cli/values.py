"""Options' values, as users type them."""

import argparse
import math
from collections.abc import Callable


def number(unit: str, highest: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text.strip().removesuffix(unit))
        except ValueError:
            value = math.nan
        if not 0 <= value <= highest:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {highest:,.0f}, written like 2.5")
        return value

    return parse
