"""A period shows only while the setting stays put, so a phase that has none yet holds still now and then."""

from wattsmith.governor.phase import Phase
from wattsmith.progress.reading import Sign

FIRST_S = 22.0
SECOND_AT_S, GROWTH = 180.0, 2.5  # ages of the phase. Later spells are longer, for longer periods.
SHARE, MAX_S = 0.2, 150.0


class Listening:
    """Over one phase."""

    def __init__(self) -> None:
        self._due_s = self._until_s = 0.0

    def begins(self, phase: Phase) -> bool:
        if phase.age_s < self._due_s:
            return False
        if self._due_s:
            self._until_s = phase.age_s + min(SHARE * phase.age_s, MAX_S)
        elif not phase.lesson or Sign.PACE in phase.lesson.looks:  # else it is known to have none
            self._until_s = phase.age_s + FIRST_S
        self._due_s = max(GROWTH * phase.age_s, SECOND_AT_S)
        return self.goes_on(phase)

    def goes_on(self, phase: Phase) -> bool:
        return phase.age_s < self._until_s
