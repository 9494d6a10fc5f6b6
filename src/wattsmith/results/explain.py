"""The result of `model explain`."""

from typing import Annotated, Any, Literal, TypedDict

from wattsmith.results.base import Interval, SettingRecord
from wattsmith.results.from_sweep import FromSweep

Trust = Literal["none", "weak", "fair", "good"]


class PowerModelError(TypedDict):
    """How well one model predicts the power of held-out programs."""

    model: Annotated[str, "`blend`, `forest`, `ridge`, `linear`, `tree` or `mean`."]
    error_pct: Annotated[float, "Its mean absolute error."]
    error_interval_pct: Annotated[Interval, "At 90%, by bootstrapping programs."]
    rms_error_w: Annotated[float, "Its root-mean-square error."]


class CounterImportance(TypedDict):
    """How much power depends on one counter."""

    counter: Annotated[str, "Its name."]
    meaning: Annotated[str, "What it counts, in words."]
    unit: Annotated[str | None, "Of its values in this result."]
    driver: Annotated[bool, "Whether it is shown to drive power."]
    shuffle_rise_pct: Annotated[float, "The rise in the forest's squared error when it is shuffled."]
    shuffle_error_pct: Annotated[float, "The standard error of that."]
    split_importance: Annotated[float, "The squared error that its splits remove, with the largest as 100."]
    first_pct: Annotated[float, "How often it comes first, in forests grown on half of the programs."]
    top_three_pct: Annotated[float, "How often it is among their first three."]
    blend_swing_w: Annotated[float, "The change in the blend's power, from its least value to its greatest."]


class CounterGroup(TypedDict):
    """Counters that move together."""

    counters: Annotated[list[str], "Their names."]
    shuffle_rise_pct: Annotated[float, "The rise in squared error when they are shuffled as one."]


class DependenceCurve(TypedDict):
    """The partial dependence of power on one counter."""

    counter: Annotated[str, "Its name."]
    x: Annotated[list[float], "Its values, in its unit."]
    power_w: Annotated[list[float], "The power at each."]


class SurfaceRow(TypedDict):
    """A surface at one `y`."""

    power_w: Annotated[list[float], "The power at each `x`."]


class DependenceSurface(TypedDict):
    """The partial dependence of power on two counters."""

    counters: Annotated[tuple[str, str], "Their names."]
    x: Annotated[list[float], "The values of the first."]
    y: Annotated[list[float], "The values of the second."]
    rows: Annotated[list[SurfaceRow], "One for each `y`."]
    interaction_w: Annotated[float, "The root mean square of what two separate curves miss."]
    interacts: Annotated[bool, "Whether the effect of one is shown to depend on the other."]


class TreeNode(TypedDict):
    """A node of a regression tree. In a leaf, the last four keys are null."""

    power_w: Annotated[float, "The mean of its workloads."]
    workload_count: Annotated[int, "Their number."]
    counter: Annotated[str | None, "The counter that it splits on."]
    threshold: Annotated[float | None, "Where it splits, in the counter's unit."]
    # `store.schema` cannot follow a recursive type, so a reader checks each subtree as it reaches it.
    below: Annotated[Any, "The node for values up to the threshold."]
    above: Annotated[Any, "The node for values above it."]


class ExplainedWorkload(TypedDict):
    """One workload, and its place on the proximity map."""

    workload: Annotated[str, "Its name."]
    app: Annotated[str, "The program that it is a variant of."]
    power_w: Annotated[float, "From the sweep."]
    forest_w: Annotated[float, "As the forest predicts it, with its program held out."]
    blend_w: Annotated[float, "As the blend predicts it, with its program held out."]
    x: Annotated[float, "Its first coordinate on the map."]
    y: Annotated[float, "Its second."]
    nearest: Annotated[str | None, "The nearest workload of another program."]
    proximity: Annotated[float, "The share of trees in which the two reach the same leaf."]
    isolated: Annotated[bool, "Whether it is unlike any other program."]


class PowerStudy(TypedDict):
    """The figures of an explanation. A workload's `power_w` is from the sweep, and every other power is predicted."""

    program_count: Annotated[int, "The programs that were used."]
    fold_count: Annotated[int, "It equals `program_count` when one program is held out at a time."]
    models: Annotated[list[PowerModelError], "One for each model."]
    forest_gain_interval_pct: Annotated[Interval, "The mean's error less the forest's, in points, at 90%."]
    counters: Annotated[list[CounterImportance], "The most important first."]
    groups: Annotated[list[CounterGroup], "The counters that move together."]
    dependence: Annotated[list[DependenceCurve], "For the first six counters."]
    surfaces: Annotated[list[DependenceSurface], "The two pairs among the first five that interact most."]
    tree: Annotated[TreeNode, "One tree, small enough to read."]
    map_shows_pct: Annotated[float, "The share of the spread that the map's plane holds."]
    workloads: Annotated[list[ExplainedWorkload], "By name."]


class PowerFindings(TypedDict):
    """An explanation in words, as it is printed."""

    findings: Annotated[list[str], "What drives power."]
    trust: Annotated[Trust, "How far to trust that."]
    cautions: Annotated[list[str], "Why."]


class ExplainResult(FromSweep, PowerFindings, PowerStudy):
    """What drives power in a sweep."""

    default: Annotated[SettingRecord | None, "The setting that is explained. Null where the workloads' differ."]


KINDS = {"explain": ExplainResult}
