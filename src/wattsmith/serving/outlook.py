"""What each candidate would cost in power and in latency over the next seconds, in a given state of the load."""

from typing import NamedTuple

import numpy as np

from wattsmith.governor.knots import Array
from wattsmith.serving.params import TrafficParams
from wattsmith.serving.power import DECODING, IDLING, PREFILLING
from wattsmith.serving.timing import PASS, SEQUENCE, TOKEN


class LoadState(NamedTuple):
    running: float  # requests; none for an idle server
    token_rate: float  # of the prompts that are expected while it is busy
    wake_rate: float  # how often work is expected to begin, if it is idle


class Outlook(NamedTuple):
    """A row for each state, and a column for each candidate."""

    power_w: Array
    added_rate: Array  # the latency added each second, summed over the requests. It is infinite under overload.
    wake_delay_s: Array  # what the request that wakes an idle server loses


def outlook(
    states: Array, times: Array, powers: Array, prompt_tokens: Array, lone_share: float, params: TrafficParams
) -> Outlook:
    """`states` has a LoadState in each row, and `lone_share` of the requests find the server idle."""
    running, token_rate, wake_rate = (column[:, None] for column in states.T)
    wake_rate = np.minimum(wake_rate, 1 / params.reaction_s)
    load = token_rate * times[TOKEN]
    overloaded = load > params.max_load
    load = np.minimum(load, params.max_load)
    prefill_lost = 1 - times[TOKEN, 0] / times[TOKEN]
    pass_s = times[PASS] + np.maximum(running, 1) * times[SEQUENCE]
    pass_lost = 1 - pass_s[:, :1] / pass_s

    # A request that is served for longer meets more prompts, and makes the others' passes longer.
    amplification = 1 / (1 - load) * pass_s / (times[PASS] + times[SEQUENCE])
    lost = load * prefill_lost + (1 - load) * pass_lost
    busy_rate = amplification * (running * lost + load * prefill_lost)
    busy_w = load * powers[PREFILLING] + (1 - load) * powers[DECODING]

    # An idle server's setting slows the start of its next request, until the governor has reacted.
    reading_s = np.minimum(prompt_tokens[:, None] * times[TOKEN], params.reaction_s).mean(axis=0)
    lost_s = reading_s * prefill_lost + (params.reaction_s - reading_s) * pass_lost
    idle_rate = wake_rate * lost_s * amplification[:, :1] ** 2
    waking_w = wake_rate * params.reaction_s * (powers[DECODING] - powers[DECODING, 0])

    # Slower work also keeps the server busy for longer, where no other request would have.
    working_w = powers[DECODING, 0] - powers[IDLING, 0]
    busy_w += working_w * np.minimum(lone_share * busy_rate, lost)
    idle_w = powers[IDLING] + waking_w + working_w * wake_rate * lost_s
    added_rate, power_w = np.where(running > 0, busy_rate, idle_rate), np.where(running > 0, busy_w, idle_w)
    added_rate[:, 1:] = np.where(overloaded[:, 1:] & (running > 0), np.inf, added_rate[:, 1:])
    return Outlook(power_w, added_rate, lost_s)
