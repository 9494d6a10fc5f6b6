"""`wattsmith demo`."""

from argparse import ArgumentParser, Namespace

from wattsmith.cli import values
from wattsmith.cli.control_options import add_control_options, add_model_option, with_model
from wattsmith.report.text.run import summary, table
from wattsmith.store.result import Result

BLOCKS = "_.:-=+*#"
CHART_WIDTH = 64


def add_options(parser: ArgumentParser) -> None:
    add_control_options(parser)
    values.add_tariff_options(parser)
    add_model_option(parser)
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="of the simulated job's noise (default: 0)")


def perform(options: Namespace) -> tuple[Result, list[str]]:
    from wattsmith.commands.demo import demo

    result = demo(with_model(options), values.tariff_of(options), options.seed)
    return result, _lines(result)


def _lines(result: Result) -> list[str]:
    points = result["timeline"]
    charts = [
        ("clock", _chart([point["achieved_core_mhz"] for point in points], "MHz")),
        ("power", _chart([point["power_w"] for point in points], "W")),
    ]
    truth = (
        f"saved {result['true_saved_pct']:.1f}%, {result['true_slowdown_pct']:.1f}% slower (known only in simulation)"
    )
    return [
        "SIMULATED: the real governor on a made-up training job with two phases. No GPU was touched.",
        "",
        *table(charts),
        "",
        *summary(result),
        *table([("truth", truth)]),
        *result["notes"],
    ]


def _chart(values: list[float | None], unit: str) -> str:
    known = [value for value in values if value is not None]
    width = min(CHART_WIDTH, len(known))
    parts = (known[len(known) * at // width : len(known) * (at + 1) // width] for at in range(width))
    means = [sum(part) / len(part) for part in parts]
    low, high = min(means), max(means)
    marks = "".join(BLOCKS[round((mean - low) / (high - low or 1) * (len(BLOCKS) - 1))] for mean in means)
    return f"{marks}  {low:.0f}-{high:.0f} {unit}"
