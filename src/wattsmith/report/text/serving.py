"""A server's requests, as rows of a summary."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wattsmith.core import words

if TYPE_CHECKING:  # the job would wait while it loads
    from wattsmith.results.serving import Serving


def rows(serving: Serving) -> list[tuple[str, str]]:
    counts = {
        "request": serving["requests"],
        "prompt token": serving["prompt_tokens"],
        "output token": serving["output_tokens"],
    }
    served = ", ".join(words.counted(count, noun) for noun, count in counts.items() if count is not None) or "nothing"
    if per_token_j := serving["energy_per_token_j"]:
        served += f"; {words.joules(per_token_j)} an output token"
    means = {
        "a request": serving["mean_latency_s"],
        "to the first token": serving["mean_ttft_s"],
        "a token": serving["mean_tpot_s"],
    }
    latencies = ", ".join(f"{words.latency(seconds)} {what}" for what, seconds in means.items() if seconds)
    found = {
        "served": f"{served} ({serving['engine']})",
        "latency": latencies and f"{latencies}, on average",
        "missed": missed(serving),
    }
    return [(label, text) for label, text in found.items() if text]


def missed(serving: Serving) -> str:
    if not (targets := targets_of(serving)):
        return ""
    if not serving["missed_interval_pct"]:
        return f"unknown (targets: {targets})"
    low, high = (f"{pct:.1f}" for pct in serving["missed_interval_pct"])
    text = f"{low if low == high else f'{low} to {high}'}% of requests (targets: {targets})"
    if serving["added_missed_pct"]:
        text += f"; {serving['added_missed_pct']:.1f} points more than as found (estimated)"
    return text


def targets_of(serving: Serving) -> str:
    targets = {"to the first token": serving["max_ttft_s"], "a token": serving["max_tpot_s"]}
    return " and ".join(f"{words.latency(seconds)} {what}" for what, seconds in targets.items() if seconds)
