"""A server's requests on a page."""

from wattsmith.report.html import units
from wattsmith.report.html.parts import Basis, Block, Headline, Table
from wattsmith.report.text.serving import targets_of
from wattsmith.results.serving import Serving


def headlines(serving: Serving | None, basis: Basis) -> list[Headline]:
    if serving is None:
        return []
    found = []
    if serving["energy_per_token_j"] is not None:
        tokens = f"over {units.count(serving['output_tokens'])} output tokens"
        found.append(Headline("Energy a token", units.joules(serving["energy_per_token_j"]), basis, tokens))
    if serving["mean_latency_s"] is not None:
        requests = f"over {units.count(serving['requests'])} requests"
        found.append(Headline("Mean latency", units.seconds(serving["mean_latency_s"]), basis, requests))
    return found


def blocks(serving: Serving | None) -> list[Block]:
    if serving is None:
        return []
    rows = [
        ("Requests", units.count(serving["requests"])),
        ("Prompt tokens", units.count(serving["prompt_tokens"])),
        ("Output tokens", units.count(serving["output_tokens"])),
        ("Mean latency", units.seconds(serving["mean_latency_s"])),
        ("Mean time to the first token", units.seconds(serving["mean_ttft_s"])),
        ("Mean time for each later token", units.seconds(serving["mean_tpot_s"])),
    ]
    if targets := targets_of(serving):
        added = units.listed(units.pct_of(serving, "added_missed"), units.interval_of(serving, "added_missed"))
        rows += [
            ("Targets", targets),
            ("Requests that missed one", units.interval_of(serving, "missed") or units.pct_of(serving, "missed")),
            ("Those that would not have as found (estimated; 90% interval)", added or None),
        ]
    return [Block("Requests", f"From the metrics of {serving['engine']}.", Table(("Figure", "Value"), rows))]
