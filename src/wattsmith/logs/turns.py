"""Split a log without GPU ids into one trace for each GPU. With N GPUs, every Nth row belongs to the same one."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.logs.trace import PowerTrace

MAX_GPUS = 32  # that are looked for
LOOKED_AT = 20_000  # rows
AGREE = 0.75
MIN_ROUNDS = 8
USUAL_GPUS = 8  # in a full machine


def split(rows: PowerTrace, timed: bool, gpus: int | None, names: list[str], note: Notes) -> list[PowerTrace]:
    first = rows[:LOOKED_AT]
    by_stamps, pause_s = find_rounds(first.time_s) if timed else (1, 0.0)
    fine = tick_s(first.time_s) < 0.7 * pause_s  # the pauses are no mere rounding of the stamps
    if gpus is None:
        gpus = _count(first, timed, by_stamps, fine, note)
    elif fine and by_stamps != gpus:
        note(f"The stamps suggest {by_stamps} GPUs, but --gpus {gpus} was followed.")
    starts = _restarts(rows, gpus, pause_s, note) if fine and gpus == by_stamps else [0]
    traces = []
    for gpu in range(gpus):
        spans = pairwise([*starts, len(rows)])
        parts = [rows[max(start + gpu, (start + gpu) % gpus) : end : gpus] for start, end in spans]
        joined: dict[str, Any] = {
            name: np.concatenate([part.arrays()[name] for part in parts]) for name in rows.arrays() if parts[1:]
        }
        traces.append(replace(parts[0], id=str(gpu), name=names[gpu] if gpu < len(names) else None, **joined))
    return traces


def _count(first: PowerTrace, timed: bool, by_stamps: int, fine: bool, note: Notes) -> int:
    settle = "If that is wrong, pass --gpus N."
    if fine:
        note(f"The log names no GPUs, but its stamps come in rounds of {by_stamps}, one row a GPU. {settle}")
        return by_stamps
    unlike, like = likeness(first.power_w)
    steps = np.abs(np.diff(first.time_s))
    if by_stamps > 1:  # rows that share a coarse stamp may be several GPUs, or one that was read often
        # GPUs that work in step are alike too, but then the power jumps where the stamp does.
        jumps_w = np.nan_to_num(np.abs(np.diff(first.power_w)))
        shared = steps == 0
        seamless = shared.any() and jumps_w[~shared].mean() <= 1.5 * jumps_w[shared].mean()
        smooth = seamless and by_stamps <= len(unlike) and unlike[0] < 0.8 * unlike[by_stamps - 1]
        # Two GPUs seldom agree to a fraction of a watt, and one that is read often repeats itself.
        repeats = np.sum(shared & (jumps_w == 0) & (first.power_w[1:] % 1 > 0)) > shared.sum() / 2
        like_a_rate = by_stamps % 5 == 0 or by_stamps > 16
        gpus = next((lag for lag in like if by_stamps % lag == 0), 1 if smooth or repeats or like_a_rate else by_stamps)
    elif steps.any() and np.mean(steps <= 0.1 * np.percentile(steps, 90)) > 0.4:
        gpus = next(iter(like), 1)
    else:
        return _count_even(first.power_w, like[0], timed, note) if like else 1
    read_as = "one GPU" if gpus == 1 else f"{gpus} GPUs that take turns"
    note(f"The log names no GPUs, and its stamps leave their number in doubt. It was read as {read_as}. {settle}")
    return gpus


def likeness(power_w: NDArray[np.float32]) -> tuple[list[float], list[int]]:
    """How far rows differ at each lag, and the lags at which a GPU is more like itself than like its neighbour."""
    unlike = [_unlike(power_w, lag) for lag in range(1, MAX_GPUS + 1) if lag * 3 <= len(power_w)]
    near = min(unlike[0] / 2, 1.5 * min(unlike) + unlike[0] / 20) if unlike else 0
    return unlike, [lag for lag, far in enumerate(unlike, 1) if far < near]


def _count_even(power_w: NDArray[np.float32], turn: int, timed: bool, note: Notes) -> int:
    """Rows that come evenly, and whose power repeats after `turn` of them, are that many GPUs or one job's rhythm."""
    rounds = rounds_of(power_w, turn)
    apart = [_unlike(power_w, lag) for lag in range(1, turn)]
    levels = rounds.mean(axis=0)
    steps_w = np.abs(levels - np.roll(levels, 1))
    in_step = steps_w.mean() > 0.6 * apart[0]  # a job's rhythm mostly drifts against the rows
    # An iteration that is read so few times rises and falls once, unless it is too short to show a shape.
    rough = turn <= USUAL_GPUS or apart[0] >= 0.7 * np.mean(apart)
    jagged = turn <= 4 or (rough and steps_w.sum() > 2.5 * np.ptp(levels))
    like_gpus = wander_apart(rounds) or (in_step and jagged)
    repeats = f"log names no GPUs, and its power repeats every {turn} rows"
    # The tools print a round at once, so even stamps speak for one GPU. Without stamps, nothing does.
    if like_gpus and not timed and len(rounds) >= MIN_ROUNDS:
        note(f"The {repeats}, so it was read as with --gpus {turn}. If it is of one GPU, pass --gpus 1.")
        return turn
    full_machines = turn == USUAL_GPUS if timed else turn % USUAL_GPUS == 0
    if like_gpus or (in_step and full_machines):
        raise BadInput(f"the {repeats}. Pass --gpus {turn} if those are GPUs, or else --gpus 1.")
    if in_step:
        note(f"The {repeats}, as an iteration does, so it was read as one. If those are GPUs, pass --gpus {turn}.")
    return 1


def rounds_of(power_w: NDArray[np.float32], turn: int) -> NDArray[np.float32]:
    return np.nan_to_num(power_w[: len(power_w) // turn * turn]).reshape(-1, turn)


def wander_apart(rounds: NDArray[np.float32]) -> bool:
    """Whether each place in a round is alike for rounds on end, and no more like the next place than any other."""
    rest, turn = (rounds - rounds.mean(axis=0)).ravel(), rounds.shape[1]
    by_chance = _unlike(np.random.default_rng(0).permutation(rest), 1)
    unrelated = all(0.8 * by_chance < _unlike(rest, lag) < 1.1 * by_chance for lag in range(1, turn))
    return turn <= USUAL_GPUS and unrelated and _unlike(rest, turn) < 0.5 * by_chance


def _unlike(power_w: NDArray[np.float32], lag: int) -> float:
    differences = np.abs(power_w[lag:] - power_w[:-lag])
    return float(np.nansum(differences) / max(1, np.count_nonzero(~np.isnan(differences))))


def tick_s(time_s: NDArray[np.float64]) -> float:
    """How finely the stamps are written."""
    ticks = (
        tick for tick in (60, 1, 0.1, 0.01) if np.allclose(time_s / tick, np.round(time_s / tick), rtol=0, atol=1e-4)
    )
    return next(ticks, 0.0)


def find_rounds(time_s: NDArray[np.float64]) -> tuple[int, float]:
    """The rows in a round, and the least step that is a pause between rounds. Or 1, if the rows come evenly."""
    steps = np.abs(np.diff(time_s))
    ordered = np.sort(steps)
    for gpus in range(min(MAX_GPUS, (len(time_s) + 1) // 2), 1, -1):
        # Were there this many, one step in so many would be a pause.
        pauses = len(steps) // gpus
        if not pauses:
            continue
        within, between = ordered[(len(steps) - pauses) // 2], ordered[-(pauses + 1) // 2]
        # A few pauses may be gaps, and so may long ones after more rows than a machine has GPUs.
        like_gaps = pauses <= 2 or (between >= 90 and gpus > 2 * USUAL_GPUS)
        if between <= 2.5 * within or (ordered[-pauses - 1] > 0.02 if like_gaps else within > 0.5):
            continue
        pause_s = float(within + between) / 2
        sizes = np.diff(np.flatnonzero(steps > pause_s), prepend=-1)
        if np.mean(sizes == gpus) >= AGREE:
            return gpus, pause_s
    return 1, 0.0


def _restarts(rows: PowerTrace, gpus: int, pause_s: float, note: Notes) -> list[int]:
    """Where the count begins anew, because a logger was stopped in mid-round or a row was lost."""
    begins = rows.steps_over(pause_s) + 1
    whole = np.diff(begins) == gpus
    sure = begins[:-2][whole[:-1] & whole[1:]]  # one slow answer is not a new round
    starts = [0, *sure[np.diff(sure % gpus, prepend=0) != 0].tolist()]
    if starts[1:] and starts[1] < gpus:  # the log begins in mid-round
        starts[:2] = [starts[1] - gpus]
    if (whole.sum() + 3) * gpus < 0.9 * len(rows):
        note(f"Many rounds do not have {gpus} rows, so GPUs may be mixed up. Add index to the query.")
    elif starts[1:]:
        note(f"{len(starts) - 1:,} round(s) lack a row. Within them, a row may have gone to the wrong GPU.")
    return starts
