"""Notice the rows of several machines in one GPU's trace, where no column tells them apart."""

import numpy as np

from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.logs import turns
from wattsmith.logs.trace import PowerTrace

TIMER_S = 0.016  # Windows' tick, to which a logger's steps are rounded
MIN_WANDERING = 200  # rows. Over fewer, an iteration that beats against the samples looks the same


def check_one_machine(trace: PowerTrace, gpus: int, note: Notes) -> None:
    """`trace` is in the order of time, and one of so many."""
    first = trace[: turns.LOOKED_AT]
    if first.counter_j is not None and np.all(np.diff(first.counter_j) >= 0):
        return
    remedy = f"Name their machines' column host in --columns or, if they are one GPU's, pass --gpus {gpus}"
    rows, pause_s = turns.find_rounds(first.time_s)
    if _differ_within(first, rows, fine=turns.tick_s(first.time_s) < 0.7 * pause_s):
        raise BadInput(f"GPU {first.id} has {rows} rows at each time, which differ. {remedy}.")
    if rows > 1 or len(first) < 2 * turns.MIN_ROUNDS:
        return
    (_, like), loggers = turns.likeness(first.power_w), _loggers(first)
    if not (turn := loggers or 2 * (like[:1] == [2])):
        return
    # A script that logs at a few points of each step leaves such rows too, but its step is no whole number of seconds.
    round_s = float(np.median(first.time_s[turn:] - first.time_s[:-turn]))
    polled = loggers in like and abs(round_s - round(round_s)) < 0.01 * round_s
    if polled or (len(first) >= MIN_WANDERING and turns.wander_apart(turns.rounds_of(first.power_w, turn))):
        raise BadInput(f"the rows of GPU {first.id} seem to come from several machines by turns. {remedy}.")
    note(f"The rows of GPU {first.id} repeat a pattern of {turn}. If several machines wrote them, log each one's name.")


def _differ_within(trace: PowerTrace, rows: int, fine: bool) -> bool:
    """Under a coarse stamp, one GPU may have been read often."""
    rounds = turns.rounds_of(trace.power_w, rows)
    apart = (rounds[:, 0] - rounds[:, -1]) / (rounds.mean() + 1)
    return bool(np.abs(apart).mean() > 0.02 if fine else max(np.mean(apart > 0.1), np.mean(apart < -0.1)) > 0.9)


def _loggers(trace: PowerTrace) -> int:
    """Loggers out of step leave uneven steps, of which so many add up to an even one. 0 if there is no such number."""
    time_s = trace.time_s

    def spread_s(lag: int) -> float:
        spans_s = time_s[lag:] - time_s[:-lag]
        return float(np.ptp(np.percentile(spans_s, [15, 85])))

    if (steps_s := spread_s(1)) <= max(1.5 * turns.tick_s(time_s), 1.5 * TIMER_S, 0.1 * trace.usual_step_s()):
        return 0
    lags = range(2, min(turns.MAX_GPUS, len(trace) // turns.MIN_ROUNDS) + 1)
    return next((lag for lag in lags if 4 * spread_s(lag) < steps_s), 0)
