"""Whether the nodes can be steered as one, and with which settings and objective.

It is all of them or none. A node that is left at full speed waits for the rest, and spends what they save.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from wattsmith.core.objective import Objective
from wattsmith.core.setting import SupportedSettings
from wattsmith.nodes.messages import NodeProfile


@dataclass(frozen=True)
class Agreement:
    supported: SupportedSettings
    objective: Objective
    leased: tuple[tuple[str, ...], ...]  # by node


@dataclass(frozen=True)
class Obstacle:
    reason: str
    lasting: bool = False  # it will not go away while the job runs


def expected_nodes(profiles: Iterable[NodeProfile], size: int, elastic: bool) -> int:
    """How many wrappers the job has. Only its ranks know how many nodes an elastic job has just now."""
    told = max((profile.job_nodes or 0 for profile in profiles), default=0)
    return told if told and elastic else max(told, size)


def agree(
    profiles: Sequence[NodeProfile], size: int, elastic: bool, note: Callable[[str], None]
) -> Agreement | Obstacle:
    for profile in profiles:
        if profile.refusal or not profile.objective:
            return Obstacle(f"on {profile.host}, {profile.refusal or 'no budget was given.'}", lasting=True)
    if len(profiles) != (count := expected_nodes(profiles, size, elastic)):
        remedy = "Each needs a `wattsmith run` of its own, and the same key."
        return Obstacle(f"{len(profiles)} of the job's {count} nodes take part. {remedy}")

    # With one wrapper a rank, a GPU is steered by whichever of them leased it first.
    leased = {(profile.machine, gpu) for profile in profiles for gpu in profile.leased}
    for profile in profiles:
        refused = [f"{gpu}: {why}" for gpu, why in profile.refused if (profile.machine, gpu) not in leased]
        if not any((profile.machine, gpu) in leased for gpu in profile.gpus):
            cause = "no GPU can be steered" if profile.barred else "the job is not at work on any GPU"
            detail = f" ({refused[0]})" if refused else ""
            return Obstacle(f"on {profile.host}, {cause}{detail}. Give each wrapper a GPU that is the job's alone.")
    leasing = [profile for profile in profiles if profile.leased]
    if len(models := sorted({model for profile in leasing for model in profile.models})) > 1:
        cause = f"one setting cannot suit different GPUs, such as {models[0]} and {models[1]}."
        return Obstacle(f"{cause} Give the job GPUs of one model.", lasting=True)
    supported = reduce(SupportedSettings.shared_with, {profile.supported for profile in leasing})
    if not supported.knobs:
        return Obstacle("the nodes have no clock or power limit in common. Compare their --knobs.", lasting=True)
    return Agreement(supported, _objective(profiles, note), tuple(profile.leased for profile in profiles))


def unsteered(profiles: Sequence[NodeProfile]) -> list[str]:
    """Notes on the job's GPUs that no wrapper could lease."""
    leased = {(profile.machine, gpu) for profile in profiles for gpu in profile.leased}
    return [
        f"On {profile.host}, {gpu} is only measured: {why}."
        for profile in profiles
        for gpu, why in profile.refused
        if (profile.machine, gpu) not in leased
    ]


def _objective(profiles: Sequence[NodeProfile], note: Callable[[str], None]) -> Objective:
    """The one that slows the job least, so that it keeps every node's budget."""
    asked = [(profile.machine, profile.objective) for profile in profiles if profile.objective]
    budgets, metrics = {one.max_slowdown for _, one in asked}, {one.metric for _, one in asked}
    budget, metric = min(budgets), max(metrics, key=lambda metric: metric.time_exponent)
    if len(budgets) > 1:
        note(f"The nodes were given different budgets, so the smallest holds: {100 * budget:g}%.")
    if len(metrics) > 1:
        note(f"The nodes were given different objectives, so the one that values time most holds: {metric}.")
    return Objective(metric, budget, sum({machine: one.host_w for machine, one in asked}.values()))
