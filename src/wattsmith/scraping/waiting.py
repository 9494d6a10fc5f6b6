"""Tell a job that waits for work from one that pauses within its work. The caller gives the time."""

MIN_GAP_S = 1.0  # a shorter one is part of a step
WAIT_S = 3.0  # a gap this long is a wait, in a job that counts no steps
LONG_WAIT_S = 60.0  # and one this long in any job
WAITING_SHARE = 0.25  # so are shorter gaps that fill this share of the time


class WaitTimer:
    """A gap is time in which the job holds its GPUs, leaves them idle, and does nothing else either."""

    def __init__(self) -> None:
        self.waited_s = 0.0
        self._began_s: float | None = None
        self._gap_began_s: float | None = None
        self._gaps_s = self._gap_s = self._counted_s = 0.0  # earlier gaps, this one, and its part in `waited_s`

    def add(self, now_s: float, asleep: bool, has_steps: bool) -> None:
        """Call it from when the job has opened a GPU."""
        if self._began_s is None:
            self._began_s = now_s
        if not asleep:
            if self._gap_s >= MIN_GAP_S:
                self._gaps_s += self._gap_s
            self._gap_began_s, self._gap_s, self._counted_s = None, 0.0, 0.0
            return
        if self._gap_began_s is None:
            self._gap_began_s = now_s
        self._gap_s = now_s - self._gap_began_s
        often = self._gaps_s + self._gap_s >= max(WAIT_S, WAITING_SHARE * (now_s - self._began_s))
        if self._gap_s >= (MIN_GAP_S if often else LONG_WAIT_S if has_steps else WAIT_S):
            self.waited_s += self._gap_s - self._counted_s
            self._counted_s = self._gap_s
