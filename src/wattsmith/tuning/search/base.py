"""What every strategy is given, and what it must do."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from wattsmith.tuning.space import Rows, Space

Costs = NDArray[np.float64]

Seen = Callable[[], tuple[Rows, Costs]]
"""The rows answered so far, in order, and their costs. Lower is better, and NaN is a failure.

Costs may have any sign. Those of earlier rows may change between calls, as when the goal is a front.
"""

Strategy = Callable[[Space, np.random.Generator, Seen], Iterator[int]]
"""Yields every row once, unless it is stopped.

With several cards, the next row is asked for before the last are answered. The same seed and answers give the same
rows, which is how a search on one card resumes.
"""
