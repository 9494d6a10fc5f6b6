"""What a result says of a server's requests."""

from typing import Annotated, TypedDict

from wattsmith.results.base import Interval


class Serving(TypedDict):
    """From the server's own metrics, up to their last scrape. A figure that its engine does not publish is null."""

    engine: Annotated[str, "`vLLM`, `SGLang`, `TGI`, `TensorRT-LLM`, `Triton` or `llama.cpp`."]
    requests: Annotated[int | None, "That have finished."]
    prompt_tokens: Annotated[int | None, "Cached ones included."]
    output_tokens: Annotated[int | None, "Generated."]
    energy_per_token_j: Annotated[
        float | None, "GPU energy over output tokens, idle time included, since the first scrape."
    ]
    mean_latency_s: Annotated[float | None, "From a request's arrival to its last token."]
    mean_ttft_s: Annotated[float | None, "The time to a request's first token."]
    mean_tpot_s: Annotated[float | None, "The time for each later token."]
    max_ttft_s: Annotated[float | None, "The target of `--max-ttft`."]
    max_tpot_s: Annotated[float | None, "The target of `--max-tpot`."]
    missed_pct: Annotated[float | None, "The requests that missed a target: the middle of the next."]
    missed_interval_pct: Annotated[Interval | None, "The least and the most that the server's histograms allow."]
    added_missed_pct: Annotated[float | None, "Estimated: the requests that would not have missed one as found."]
    added_missed_interval_pct: Annotated[Interval | None, "At 90%."]
