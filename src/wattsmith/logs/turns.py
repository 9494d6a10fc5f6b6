"""Tell GPUs apart in a log that names none. They take turns, a row each."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from wattsmith.logs.trace import Trace

MOST_GPUS = 32  # that are looked for
LOOKED_AT = 20_000  # rows
AGREE = 0.75


def split(rows: Trace, timed: bool, gpus: int | None, names: list[str], notes: list[str]) -> list[Trace]:
    first = rows[:LOOKED_AT]
    by_stamps, pause_s = _rounds(first.time_s) if timed else (1, 0.0)
    fine = timed and _tick_s(first.time_s) < 0.02 * pause_s
    if gpus is None:
        gpus = _count(first, by_stamps, fine, notes)
    elif fine and by_stamps != gpus:
        notes.append(f"The stamps suggest {by_stamps} GPUs, but --gpus {gpus} was followed.")
    starts = _restarts(rows, gpus, pause_s) if fine and gpus == by_stamps > 1 else [0]
    if len(starts) > 1:
        notes.append(f"{len(starts) - 1:,} rounds lack rows. Within them, a row may have gone to the wrong GPU.")
    traces = []
    for gpu in range(gpus):
        parts = [rows[start + gpu : end : gpus] for start, end in zip(starts, [*starts[1:], len(rows)], strict=True)]
        joined = {name: np.concatenate([part.arrays()[name] for part in parts]) for name in rows.arrays() if parts[1:]}
        traces.append(replace(parts[0], id=str(gpu), name=names[gpu] if gpu < len(names) else None, **joined))
    return traces


def _count(first: Trace, by_stamps: int, fine: bool, notes: list[str]) -> int:
    unlike = [_unlike(first.power_w, lag) for lag in range(1, MOST_GPUS + 1) if lag * 3 <= len(first)]
    settle = "If that is wrong, pass --gpus N."
    if by_stamps > 1 and fine:
        notes.append(f"The log names no GPUs, but its stamps come in rounds of {by_stamps}, one row a GPU. {settle}")
        return by_stamps
    # Rows that share a coarse stamp may be several GPUs, or one that was read often. A GPU is most like itself.
    like = [lag for lag, far in enumerate(unlike, 1) if far < 0.5 * unlike[0] and far <= 1.5 * min(unlike)]
    if by_stamps > 1:
        gpus = next((lag for lag in like if by_stamps % lag == 0), None)
        if gpus is None:
            gpus = 1 if by_stamps <= len(unlike) and unlike[0] < 0.8 * unlike[by_stamps - 1] else by_stamps
        notes.append(
            f"The log names no GPUs, and {by_stamps} rows share a stamp. It was read as {_gpus(gpus)}. {settle}"
        )
        return gpus
    if like and _tick_s(first.time_s) > 0 and np.mean(np.diff(first.time_s) == 0) > 0.3:
        notes.append(f"The log names no GPUs, but its rows repeat in rounds of {like[0]}, one row a GPU. {settle}")
        return like[0]
    if like and unlike[like[0] - 1] < 0.25 * unlike[0] and like[0] <= 16:
        notes.append(
            f"The log names no GPUs, and was read as one. Its power repeats every {like[0]} rows: if those are "
            f"{like[0]} GPUs, pass --gpus {like[0]}."
        )
    return 1


def _gpus(count: int) -> str:
    return "one GPU" if count == 1 else f"{count} GPUs"


def _unlike(power_w: NDArray[np.float32], lag: int) -> float:
    differences = np.abs(power_w[lag:] - power_w[:-lag])
    return float(np.nansum(differences) / max(1, np.count_nonzero(~np.isnan(differences))))


def _tick_s(time_s: NDArray[np.float64]) -> float:
    """How finely the stamps are written."""
    ticks = (tick for tick in (1, 0.1, 0.01) if np.allclose(time_s / tick, np.round(time_s / tick), rtol=0, atol=1e-3))
    return next(ticks, 0.0)


def _rounds(time_s: NDArray[np.float64]) -> tuple[int, float]:
    """The rows in a round, and the least step that is a pause between rounds. Or 1, if the rows come evenly."""
    steps = np.abs(np.diff(time_s))
    ordered = np.sort(steps)
    for gpus in range(min(MOST_GPUS, (len(time_s) + 1) // 2), 1, -1):
        # Were there this many, one step in so many would be a pause.
        pauses = len(steps) // gpus
        if not pauses:
            continue
        within, between = np.median(ordered[:-pauses]), ordered[-(pauses + 1) // 2]
        if between <= 2.5 * within:
            continue
        pause_s = float(within + between) / 2
        sizes = np.diff(np.flatnonzero(steps > pause_s), prepend=-1)
        if np.mean(sizes == gpus) >= AGREE:
            return gpus, pause_s
    return 1, 0.0


def _restarts(rows: Trace, gpus: int, pause_s: float) -> list[int]:
    """Where the count begins anew, because a logger was stopped in mid-round or a row was lost."""
    starts, offset = [0], 0
    for piece in rows.pieces():
        begins = np.flatnonzero(np.abs(np.diff(piece.time_s)) > pause_s) + 1 + offset
        whole = np.diff(begins) == gpus
        sure = begins[:-2][whole[:-1] & whole[1:]]  # one slow answer is not a new round
        starts += sure[np.diff(sure % gpus, prepend=starts[-1] % gpus) != 0].tolist()
        offset += len(piece) - 1
    return starts
