"""The result of `landscape`."""

from typing import Annotated, TypedDict

from wattsmith.results.tune import Configuration, KernelResult, SpaceKeys


class CentralityShare(TypedDict):
    """The proportion of centrality at one distance from the optimum."""

    within_pct: Annotated[int, "The distance."]
    proportion: Annotated[float, "Roughly, the chance that a descent ends so near."]


class LocalMinimum(TypedDict):
    """A configuration with no better neighbour."""

    config: Configuration
    value: Annotated[float, "Of the objective."]
    gap_pct: Annotated[float, "From the optimum."]
    centrality: Annotated[float, "Its share of the minima's PageRank."]


class LandscapeRecord(TypedDict):
    """The fitness flow graph of one objective."""

    objective: Annotated[str, "Its name."]
    unit: Annotated[str, "Of its values."]
    knobs: Annotated[str | None, "`clocks` or `limits` where the space has both, or else null."]
    node_count: Annotated[int, "The configurations that worked."]
    edge_count: Annotated[int, "The steps to a neighbour that is no worse."]
    minimum_count: Annotated[int, "The local minima."]
    difficulty: Annotated[str, "`easy`, `moderate` or `hard`."]
    centrality: Annotated[list[CentralityShare], "For each percent from 0 to 15."]
    minima: Annotated[list[LocalMinimum], "The best and the most central, up to 500."]


class LandscapeResult(KernelResult, SpaceKeys):
    """From `landscape`."""

    failed_count: Annotated[int, "The configurations that failed, which are left out."]
    landscapes: Annotated[list[LandscapeRecord], "One for each objective and kind of knob."]


KINDS = {"landscape": LandscapeResult}
