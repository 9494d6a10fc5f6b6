"""`demo` as text: two small charts, and the summary of a run."""

from wattsmith.report.text.run import rows, table
from wattsmith.results.run import DemoResult

BLOCKS = "_.:-=+*#"
CHART_WIDTH = 64


def lines(result: DemoResult) -> list[str]:
    points = result["timeline"]
    charts = [
        ("clock", _chart([point["achieved_core_mhz"] for point in points], "MHz")),
        ("power", _chart([point["power_w"] for point in points], "W")),
    ]
    truth = (
        f"saved {result['true_saved_pct']:.1f}%, {result['true_slowdown_pct']:.1f}% slower (known only in simulation)"
    )
    job = "inference server whose load rises and falls" if result["serving"] else "training job with two phases"
    return [
        f"SIMULATED: the real governor on a made-up {job}. No GPU was touched.",
        "",
        *table(charts),
        "",
        *table([*rows(result, result), ("truth", truth)]),
        *result["notes"],
    ]


def _chart(values: list[float | None], unit: str) -> str:
    known = [value for value in values if value is not None]
    width = min(CHART_WIDTH, len(known))
    parts = (known[len(known) * at // width : len(known) * (at + 1) // width] for at in range(width))
    means = [sum(part) / len(part) for part in parts]
    low, high = min(means), max(means)
    bars = "".join(BLOCKS[round((mean - low) / (high - low or 1) * (len(BLOCKS) - 1))] for mean in means)
    return f"{bars}  {low:.0f}-{high:.0f} {unit}"
