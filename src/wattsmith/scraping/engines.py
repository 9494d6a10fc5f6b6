"""The inference engines whose metrics are understood. To add one, add a row to ENGINES.

A quantity is a sum of series, named without the engine's prefix. A minus sign subtracts one, and `{label=value}`
selects. The first series must be on the page, and the others need not. `|` separates names that have changed between
releases: the first that is on the page is read.
"""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from wattsmith.core.serving import Reporting

GAUGES = ("running", "waiting")
HISTOGRAMS = ("ttft", "tpot")


class Engine(NamedTuple):
    name: str
    prefixes: tuple[str, ...]
    command: str  # a pattern of the program that starts it, and perhaps of its first argument
    ports: tuple[int, ...]  # on which it listens by default
    remedy: str  # for metrics that are off
    quantities: Mapping[str, str]  # by the fields of ServerCounts, and GAUGES
    reporting: Reporting = Reporting()
    decode_includes_prefill: bool = False  # `decode_s` runs from the start of a request's prefill
    lazy: bool = False  # a series appears when it is first used, so one that is missing is zero
    idle_scrapes: bool = True  # it may be scraped while it has no work


_REQUESTS = {
    "requests": "e2e_request_latency_seconds_count",
    "latency_s": "e2e_request_latency_seconds_sum",
    "prompt_tokens": "prompt_tokens_total",
    "output_tokens": "generation_tokens_total",
    "prefills": "time_to_first_token_seconds_count",
    "prefill_s": "time_to_first_token_seconds_sum",
    "ttft": "time_to_first_token_seconds",
}
_VLLM_GAUGES = {"running": "num_requests_running", "waiting": "num_requests_waiting"}

ENGINES = (
    Engine(
        "vLLM",
        ("vllm:", "vllm_"),
        r"vllm serve|vllm\.entrypoints\.\S*api_server",
        (8000,),
        "Start it without --disable-log-stats.",
        {
            **_REQUESTS,
            **_VLLM_GAUGES,
            "prefill_tokens": "prompt_tokens_total -prompt_tokens_cached_total",
            # The count of gaps is one of engine steps, and a step may give several tokens.
            "decode_tokens": "generation_tokens_total -time_to_first_token_seconds_count",
            "decode_s": "inter_token_latency_seconds_sum | time_per_output_token_seconds_sum",
            "tpot": "request_time_per_output_token_seconds",
        },
    ),
    Engine(
        "SGLang",
        ("sglang:", "sglang_"),
        r"sglang\.launch_server|sglang serve",
        (30000,),
        "Start it with --enable-metrics.",
        {
            **_REQUESTS,
            "running": "num_running_reqs",
            "waiting": "num_queue_reqs",
            "prefill_tokens": "realtime_tokens_total{mode=prefill_compute} | prompt_tokens_total -cached_tokens_total",
            "decode_tokens": "inter_token_latency_seconds_count | time_per_output_token_seconds_count",
            "decode_s": "inter_token_latency_seconds_sum | time_per_output_token_seconds_sum",
            "tpot": "request_time_per_output_token_seconds",
        },
        lazy=True,
    ),
    Engine(
        "TGI",
        ("tgi_",),
        "text-generation-(launcher|router)",
        (80, 3000),
        "Its metrics appear with its first request.",
        {
            "running": "batch_current_size",
            "waiting": "queue_size",
            "requests": "request_duration_count",
            "latency_s": "request_duration_sum",
            "prompt_tokens": "request_input_length_sum",
            "output_tokens": "request_generated_tokens_sum",
            "prefills": "request_input_length_count",
            "prefill_tokens": "request_input_length_sum",
            "prefill_s": "batch_inference_duration_sum{method=prefill}",
            "decode_tokens": "request_generated_tokens_sum -request_duration_count",
            "decode_s": "request_duration_sum -request_queue_duration_sum",
        },
        Reporting(live_decode=False, prefill_includes_wait=False),
        decode_includes_prefill=True,
        lazy=True,
    ),
    # It counts no tokens, so each inference is taken as a prompt of one, with nothing to decode.
    Engine(
        "Triton",
        ("nv_inference_",),
        "tritonserver",
        (8002,),
        "Start it without --allow-metrics=false.",
        {
            "waiting": "pending_request_count",
            "requests": "request_success",
            "latency_s": "request_duration_us",
            "prefills": "request_success",
            "prefill_tokens": "count",
            "prefill_s": "compute_infer_duration_us",
            "ttft": "first_response_histogram_ms",
        },
        Reporting(prefill_includes_wait=False),
    ),
    # A scrape restarts its timer for unloading an idle model.
    Engine(
        "llama.cpp",
        ("llamacpp:", "llamacpp_"),
        "llama-server",
        (8080,),
        "Start it with --metrics.",
        {
            "running": "requests_processing",
            "waiting": "requests_deferred",
            "prompt_tokens": "prompt_tokens_total",
            "output_tokens": "tokens_predicted_total",
            "prefill_tokens": "prompt_tokens_total",
            "prefill_s": "prompt_seconds_total",
            "decode_tokens": "tokens_predicted_total",
            "decode_s": "tokens_predicted_seconds_total",
        },
        Reporting(live_decode=False, prefill_includes_wait=False),
        idle_scrapes=False,
    ),
    # Its first releases had no prefix. Anybody's series could look like those, so they count only from its own process.
    Engine(
        "TensorRT-LLM",
        ("trtllm_", "trtllm:", ""),
        "trtllm-serve",
        (8000,),
        "Put `return_perf_metrics: true` and `enable_iter_perf_stats: true` in its YAML options.",
        {
            **_REQUESTS,
            **_VLLM_GAUGES,
            "prefill_tokens": "prompt_tokens_total -prompt_cached_tokens_total",
            "decode_tokens": "generation_tokens_total -e2e_request_latency_seconds_count",
            "decode_s": "e2e_request_latency_seconds_sum -time_to_first_token_seconds_sum",
            "tpot": "time_per_output_token_seconds",
        },
        Reporting(live_prefill=False, live_decode=False),
    ),
)


def engine_of(command: Sequence[str]) -> Engine | None:
    words = [os.path.basename(word) for word in command]
    if words and words[0].startswith("python"):
        words = [word for word in words[1:] if not word.startswith("-")]  # its script or module comes first
    start = f"{' '.join(words[:2])} "
    return next((engine for engine in ENGINES if re.match(f"(?:{engine.command}) ", start)), None)
