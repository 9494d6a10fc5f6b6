"""Replay recent requests through a queueing model of continuous batching, under any schedule of settings.

Prompts are read first come, first served (Lindley's recursion). The time that they leave makes forward passes, and a
request ends a number of passes after its first token. Lengths of output are not known, so each request is replayed
with several.
"""

from typing import NamedTuple

import numpy as np

from wattsmith.governor.knots import Array

FAR_S = 1e6


class Requests(NamedTuple):
    arrivals_s: Array  # rising
    prefills_s: Array  # what each prompt takes as found
    chunks: Array  # the passes over which each prompt is read
    outputs: Array  # lengths that any request may have, in passes after its first token
    weights: Array  # their probabilities


class Schedule(NamedTuple):
    """Each array but the first holds a value for the stretch that begins at each time."""

    times_s: Array  # one more than the others
    prefill_ratio: Array  # to its time as found
    pass_s: Array  # of a pass without a prompt


class Replayed(NamedTuple):
    began_s: Array  # when each prompt's reading began
    first_token_s: Array
    ttft_s: Array
    ended_s: Array  # a column for each length of output


def replay(requests: Requests, schedule: Schedule) -> Replayed:
    arrivals_s = requests.arrivals_s
    times_s, prefill_clock = _integral(schedule.times_s, 1 / schedule.prefill_ratio)
    _, pass_clock = _integral(schedule.times_s, 1 / schedule.pass_s)

    # On a clock that runs at the speed of prefill, each prompt takes a fixed time.
    passes_s = np.interp(arrivals_s, schedule.times_s[:-1], schedule.pass_s / schedule.prefill_ratio)
    work = requests.prefills_s + requests.chunks * passes_s
    before = np.cumsum(work) - work
    began = before + np.maximum.accumulate(np.interp(arrivals_s, times_s, prefill_clock) - before)
    edges_s = np.interp(np.column_stack([began, began + work]).ravel(), prefill_clock, times_s)

    # On a clock that counts passes without prompts, each prompt takes the place of some.
    edges = np.interp(edges_s, times_s, pass_clock)
    displaced = np.diff(edges, prepend=edges[0])
    displaced[::2] = 0
    displaced[1::2] -= requests.chunks
    made = edges - np.cumsum(displaced)
    now = max(pass_clock[-2], edges[-1])
    made_now = made[-1] + now - edges[-1]
    pace = (made_now - made[0]) / (now - edges[0])  # the future is like the past
    ends = np.interp(
        made[1::2, None] + requests.outputs + 1,
        np.append(made, (made_now, made_now + pace * FAR_S)),
        np.append(edges, (now, now + FAR_S)),
    )
    ttft_s = edges_s[1::2] - arrivals_s + np.interp(arrivals_s, schedule.times_s[:-1], schedule.pass_s)
    return Replayed(edges_s[::2], edges_s[1::2], ttft_s, np.interp(ends, pass_clock, times_s))


def time_lost(requests: Requests, schedule: Schedule, found_pass_s: Array, replayed: Replayed) -> Array:
    """What each request lost directly, by being served more slowly, apart from what that did to the queue."""
    times_s, in_passes = _integral(schedule.times_s, 1 - found_pass_s / schedule.pass_s)
    _, in_prefill = _integral(schedule.times_s, 1 - 1 / schedule.prefill_ratio)
    edges_s = np.column_stack([replayed.began_s, replayed.first_token_s]).ravel()
    more = np.diff(np.interp(edges_s, times_s, in_prefill - in_passes), prepend=0)
    more[::2] = 0
    more = np.cumsum(more)
    now_s = max(times_s[-2], edges_s[-1])
    edges_s = np.append(edges_s, (now_s, now_s + FAR_S))
    more = np.append(more, (more[-1], more[-1] * (1 + FAR_S / (now_s - edges_s[0]))))

    def by(time_s: Array) -> Array:
        lost_s: Array = np.interp(time_s, times_s, in_passes) + np.interp(time_s, edges_s, more)
        return lost_s

    lost_s: Array = by(replayed.ended_s) @ requests.weights - by(requests.arrivals_s)
    return lost_s


def _integral(times_s: Array, rates: Array) -> tuple[Array, Array]:
    """Of a step function, which goes on at its mean."""
    totals = np.zeros(len(times_s) + 1)
    np.cumsum(rates * np.diff(times_s), out=totals[1:-1])
    totals[-1] = totals[-2] * (1 + FAR_S / (times_s[-1] - times_s[0]))
    return np.append(times_s, times_s[-1] + FAR_S), totals
