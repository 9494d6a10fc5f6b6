"""A period shows only while the setting stays put, so a phase that has none yet holds still now and then."""

from wattsmith.governor.phase import Phase
from wattsmith.progress.reading import Sign

FIRST_S = 20.0
SECOND_AT_S, GROWTH = 180.0, 2.5  # ages of the phase. Later spells are longer, for longer periods.
SHARE, LONGEST_S = 0.2, 150.0


class Listening:
    """Over one phase."""

    def __init__(self) -> None:
        self._due_s = 0.0

    def begin(self, phase: Phase) -> float:
        """For how long to hold still from now, if at all."""
        if phase.age_s < self._due_s:
            return 0.0
        first, self._due_s = not self._due_s, max(GROWTH * phase.age_s, SECOND_AT_S)
        if not first:
            return min(SHARE * phase.age_s, LONGEST_S)
        return 0.0 if phase.lesson and Sign.PACE not in phase.lesson.looks else FIRST_S
