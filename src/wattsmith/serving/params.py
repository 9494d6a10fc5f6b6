"""Every number that the server governor's decisions depend on, marked as in governor/params.py.

A log ratio is ln(value as found / value) of the knob in use, and a slope is a change of logarithm for one of that.
"""

from typing import NamedTuple

from wattsmith.governor.params import Measured, Pair, Tuned


class SlopePrior(NamedTuple):
    top: float  # the mean slope near the setting as found
    bottom: float  # and at the lowest setting
    std: float


class CurvePriors(NamedTuple):
    """Slopes for one knob."""

    times: tuple[SlopePrior, SlopePrior, SlopePrior]  # of a pass, a sequence in a pass, and a prompt's token
    powers: tuple[SlopePrior, SlopePrior, SlopePrior]  # idle, decoding and prefilling


class ModelParams(NamedTuple):
    by_clock: Tuned[CurvePriors] = CurvePriors(
        (SlopePrior(0.25, 0.8, 0.3), SlopePrior(0.7, 0.9, 0.25), SlopePrior(0.85, 1.0, 0.15)),
        (SlopePrior(-0.5, -0.1, 0.4), SlopePrior(-0.9, -0.4, 0.35), SlopePrior(-1.1, -0.7, 0.35)),
    )
    by_limit: Tuned[CurvePriors] = CurvePriors(
        (SlopePrior(0.1, 0.8, 0.25), SlopePrior(0.3, 1.0, 0.3), SlopePrior(0.5, 1.3, 0.3)),
        (SlopePrior(0.0, 0.0, 0.02), SlopePrior(-0.5, -1.0, 0.4), SlopePrior(-0.9, -1.0, 0.2)),
    )
    knots: Tuned[tuple[float, ...]] = 0, 0.08, 0.18, 0.3, 0.44, 0.6, 0.8, 1.05, 1.4  # slopes change at these log ratios
    correlation: Tuned[float] = 0.5  # the log ratio over which slopes are alike
    forget_s: Tuned[float] = 7200  # the busy time over which a curve returns to its prior
    level_std: Tuned[float] = 0.7  # of a first guess's logarithm
    time_walks: Tuned[tuple[float, ...]] = 0.0006, 0.004, 0.002  # of each part's logarithm, over a second
    power_walks: Tuned[tuple[float, ...]] = 0.002, 0.002, 0.002
    max_over_bound: Tuned[float] = 1.5  # a part that alone exceeds a reading so many times is learnt afresh
    sequence_share: Tuned[float] = 0.01  # the first guess at a sequence's cost, as a share of a pass
    time_noise: Tuned[float] = 0.01  # of an interval's mean token time, at first
    power_noise: Tuned[float] = 0.02
    noise_memory: Tuned[int] = 40  # the readings from which the true noise is estimated
    outlier_z: Tuned[float] = 2.5  # beyond it a reading's weight falls, as in Huber's estimator
    chunk_tokens: Measured[int] = 2048  # that a pass reads at most: vLLM's usual value
    prolonged_std: Tuned[float] = 0.4  # of the energy that work costs by lasting longer
    slot_queue_load: Tuned[float] = 0.2  # a queue that leaves prompts less of the time than this waits for free slots
    length_spread: Tuned[float] = 0.9  # the standard deviation of the logarithm of a request's tokens


class TrafficParams(NamedTuple):
    max_requests: Tuned[int] = 1500  # that are kept for replay
    min_requests: Tuned[int] = 400
    span_s: Tuned[Pair] = 120, 1800  # they are kept for at least and at most this long
    memory_s: Tuned[Pair] = 6, 60  # the busy time of the short and the long mean of the load
    short_weight: Tuned[float] = 0.4  # of the short mean, where it is the higher
    reaction_s: Tuned[float] = 0.4  # from a request's arrival at an idle server until the governor switches
    min_lag_s: Tuned[float] = 0.05  # of a switch, and of the utilisation
    replay_every_s: Tuned[float] = 9  # while the server is busy. It is most of what a decision costs.
    bin_s: Tuned[float] = 10  # in which arrivals are counted, to tell how bursty they are
    max_burstiness: Tuned[float] = 1.5
    max_silent_s: Tuned[float] = 2.0  # of work for which no counter moves, before the metrics count as stalled
    max_silent_answer: Tuned[Pair] = 30, 4  # (seconds, mean latencies): the same while an answer is yet to be counted
    overload: Tuned[float] = 0.7  # the share of an interval, spent on prompts, at which to go back as found
    max_load: Tuned[float] = 0.85  # no setting may raise the expected share above this


class LatencyParams(NamedTuple):
    pacing_z: Tuned[float] = 2.3  # the margin that spending aims at, in standard deviations of the latency added
    limit_z: Tuned[float] = 1.5  # the margin that no choice may spend
    cost_margins: Tuned[Pair] = 1.5, 3  # (busy, idle): a choice must be affordable at so many times its expected cost
    max_passed_on: Tuned[float] = 1.2  # times a request's budget: the most that a burst may inherit from its start
    horizon_s: Tuned[Pair] = 20, 600  # (at first, at most): unused budget is spent over this long
    horizon_share: Tuned[float] = 0.08  # of the time served, by which that grows
    max_pace: Tuned[float] = 2.0  # spend at most so many times as fast as the budget is earned
    states: Tuned[int] = 150  # past states of the load, over which the multiplier is set
    sure_share: Tuned[float] = 0.62  # of the time lost directly, the part that no chance or model touches
    queue_std: Tuned[float] = 0.14  # of the rest of the added latency, for the errors of the queueing model
    burst_std: Tuned[float] = 0.2  # of the added latency, times the coefficient of variation of the rate of arrivals
    late_std: Tuned[Pair] = 0.08, 0.35  # (alone, batched): of it too, where tokens are counted at their request's end
    batch_s: Tuned[float] = 10  # requests within this long are delayed together
    full_share: Tuned[float] = 0.8  # of the most requests ever running: with so many, a queue waits for free slots
    inherited_std: Tuned[float] = 0.4  # of the delay that such a queue passes on


class MissParams(NamedTuple):
    risk: Tuned[float] = 0.005  # the accepted chance of being over at the horizon, by a replay that errs high
    horizon_s: Tuned[Pair] = 420, 1200  # (beyond its age, at most): how much longer a server is taken to run
    max_pace: Tuned[float] = 0.9  # spend at most so many times as fast as misses are earned
    reserve: Tuned[float] = 4  # clusters of misses in hand, at which they are spent as fast as they are earned
    overdraft: Tuned[float] = 0.2  # of what the horizon will earn: with a larger debt, nothing is risked
    risk_z: Tuned[float] = 1.4  # the margin on the misses caused so far
    caused_std: Tuned[float] = 0.4  # of those, for the errors of the replay
    cluster_growth: Tuned[float] = 0.05  # so many more miss together, for each request that is running
    slot_limit_chance: Tuned[float] = 0.5  # that a server admits one request at a time, while no more have been seen
    width: Tuned[float] = 0.03  # of the logistic kernel on log latency that smooths a miss
    early_width: Tuned[float] = 0.6  # added in quadrature, over the root of the requests seen
    prior_misses: Tuned[Pair] = 2, 0.05  # (for risks, for the account): the replay's weight against the server's count
    min_calibration: Tuned[float] = 0.7  # of the replay's risks, by the server's count
    memory_s: Tuned[float] = 120  # of the recent requests
    recent_weight: Tuned[float] = 0.5  # of those, against all that are kept
    full_pass_share: Tuned[float] = 0.5  # of the requests that meet overload, those that decode only in full passes
    probed: Tuned[tuple[float, ...]] = 0.06, 0.14, 0.25, 0.4, 0.65, 1.4  # the log ratios at which risks are replayed
    min_mode_share: Tuned[float] = 0.02  # of the time: a mode that is rarer is left as found


class ChoiceParams(NamedTuple):
    spacing: Tuned[Pair] = 0.022, 0.16  # (at the top, growth): between the candidates' log ratios
    warm_up: Tuned[int] = 2  # intervals of work as found, before any change
    stride: Tuned[float] = 0.25  # the log ratio by which to go below the lowest setting that has been timed
    revisit: Tuned[Pair] = 6, 30  # (at first, at most): busy intervals between visits to the settings as found
    revisit_growth: Tuned[float] = 0.08  # for each busy interval
    idle_revisit: Tuned[int] = 200  # idle intervals between such visits, which show the idle power as found
    found_share: Tuned[float] = 0.7  # of an interval, for it to count as such a visit
    min_gain: Tuned[float] = 0.005  # of the power, to leave the setting in force
    min_latency_s: Tuned[float] = 0.8  # with shorter requests, one setting serves whether busy or idle
    min_idle_share: Tuned[float] = 0.1  # of the time, for the idle choice to limit that setting
    min_idle_s: Tuned[float] = 1.5  # the expected gap that is worth a setting of its own


class BurstParams(NamedTuple):
    memory_s: Tuned[Pair] = 10, 90  # (short, long): of the share of time that the job is busy
    short_weight: Tuned[float] = 0.5  # of the short share, which counts where it is then the higher
    queue_exponent: Tuned[float] = 1.5  # a delay is amplified by the idle share to minus this. It is 1 for M/M/1.
    ratio_margin: Tuned[float] = 1.02  # a few jobs slow slightly more than their clock
    aim: Tuned[float] = 0.93  # of the slowdown that is allowed
    hold_s: Tuned[float] = 10  # before the setting is lowered again
    clock_power_slope: Tuned[Pair] = 1.3, 0.6  # (mean, std): of power over clock, near the top
    limit_power_slope: Tuned[Pair] = 0.4, 0.35  # (mean, std): a limit that is not reached changes nothing


class ServingParams(NamedTuple):
    model: ModelParams = ModelParams()
    traffic: TrafficParams = TrafficParams()
    latency: LatencyParams = LatencyParams()
    misses: MissParams = MissParams()
    choice: ChoiceParams = ChoiceParams()
    bursts: BurstParams = BurstParams()


DEFAULTS = ServingParams()
