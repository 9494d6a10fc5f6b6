"""The configurations that are one change away."""

import numpy as np

from wattsmith.tuning.space import Rows, Space

ALL_WITHIN = 16  # steps of a parameter; further off, only the powers of two


class Moves:
    """Each move takes one parameter some steps up or down its values."""

    def __init__(self, space: Space) -> None:
        lengths = np.r_[1:ALL_WITHIN, ALL_WITHIN << np.arange(int(space.sizes.max()).bit_length())]
        at, which = np.nonzero(lengths < space.sizes[:, None])
        self.space = space
        self.parameters = np.r_[at, at]
        self.steps = np.r_[lengths[which], -lengths[which]]

    def targets(self, rows: Rows) -> Rows:
        """For each row, where each move leads, and -1 where that is outside the space."""
        space = self.space
        codes = space.codes_of(rows)[:, self.parameters] + self.steps
        found = space.find(space.keys[rows, None] + self.steps * space.strides[self.parameters])
        return np.where((codes >= 0) & (codes < space.sizes[self.parameters]), found, -1)

    def around(self, rows: Rows) -> Rows:
        found = self.targets(rows)
        return np.asarray(found[found >= 0])
