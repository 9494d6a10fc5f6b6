"""Pages of metrics, as each engine's source or documentation names them."""

import math
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattsmith.core.serving import Histogram, ServerCounts
from wattsmith.scraping.engines import engine_of
from wattsmith.scraping.page import Malformed, read_page


def page_of(prefix, lines):
    return "".join(f"# HELP {prefix}x y\n{prefix}{line.strip()}\n" for line in lines.strip().splitlines())


def read(prefix, lines):
    return read_page(page_of(prefix, lines), buckets=True)


def figures(page):
    counts, _ = page.since(None)
    known = {name: value for name, value in vars(counts).items() if isinstance(value, float)}
    return known | {name: page.value(name) for name in ("running", "waiting")}


REQUESTS = """
e2e_request_latency_seconds_count{model_name="m"} 4.0
e2e_request_latency_seconds_sum{model_name="m"} 10.0
time_to_first_token_seconds_count{model_name="m"} 4.0
time_to_first_token_seconds_sum{model_name="m"} 2.0
prompt_tokens_total{model_name="m"} 1000.0
prompt_tokens_created{model_name="m"} 1.7e9
generation_tokens_total{model_name="m"} 404.0
"""
GAUGES = 'num_requests_running{model_name="m"} 3.0\nnum_requests_waiting{model_name="m"} 1.0\n'
VLLM = f'{REQUESTS}{GAUGES}inter_token_latency_seconds_sum{{model_name="m"}} 8.0\n'
EXPECTED = {
    "requests": 4,
    "latency_s": 10,
    "prompt_tokens": 1000,
    "output_tokens": 404,
    "running": 3,
    "waiting": 1,
    "prefills": 4,
    "prefill_tokens": 1000,
    "prefill_s": 2,
    "decode_tokens": 400,
    "decode_s": 8,
}


@pytest.mark.parametrize(
    ("prefix", "lines", "engine"),
    [
        ("vllm:", VLLM, "vLLM"),
        ("vllm_", VLLM, "vLLM"),
        ("vllm:", VLLM.replace("inter_token_latency", "time_per_output_token"), "vLLM"),
        ("vllm:", f"{VLLM}time_per_output_token_seconds_sum 8.0", "vLLM"),  # both names, for the same samples
        ("trtllm_", REQUESTS + GAUGES, "TensorRT-LLM"),
        ("trtllm:", REQUESTS + GAUGES, "TensorRT-LLM"),
    ],
)
def test_renamed_series_give_the_same_figures(prefix, lines, engine):
    page = read(prefix, lines)
    assert (page.engine.name, page.can_steer, figures(page)) == (engine, True, EXPECTED)


def test_series_without_a_prefix_count_only_from_trtllm():
    text = page_of("", REQUESTS + GAUGES)
    assert read_page(text, buckets=False) is None
    assert figures(read_page(text, buckets=False, expected=engine_of(["trtllm-serve"]))) == EXPECTED


def test_line_ends_timestamps_and_odd_labels_make_no_difference():
    text = page_of("vllm:", VLLM).replace('"m"', r'"a} 7 \"b\",c"').replace(".0\n", ".0 1700000000\r\n")
    assert figures(read_page(text, buckets=False)) == EXPECTED


def test_engines_are_added_up_and_cached_tokens_are_not_computed():
    both = VLLM + VLLM.replace('"m"', '"m",engine="1"').strip() + "\nprompt_tokens_cached_total 300"
    assert figures(read("vllm:", both)) == {name: 2 * value for name, value in EXPECTED.items()} | {
        "prefill_tokens": 1700
    }


def test_sglang_repeats_its_scheduler_for_each_rank_and_begins_with_no_series():
    ranks = [f'{{dp_rank="{dp}",tp_rank="{tp}",pp_rank="{pp}"' for dp in (0, 1) for tp in (0, 1) for pp in (0, 1)]
    lines = "".join(
        f'num_running_reqs{rank}}} 5\nrealtime_tokens_total{rank},mode="prefill_compute"}} 70\n'
        f'realtime_tokens_total{rank},mode="decode"}} 9\n'
        for rank in ranks
    )
    found = figures(read("sglang:", lines))
    assert (found["running"], found["prefill_tokens"], found["waiting"], found["requests"]) == (10, 140, 0, 0)


def test_tgi():
    lines = """
        queue_size 2
        batch_current_size 3
        request_duration_sum 10
        request_duration_count 4
        request_queue_duration_sum 1
        request_input_length_sum 1000
        request_input_length_count 5
        request_generated_tokens_sum 400
        batch_inference_duration_sum{method="prefill"} 0.5
        batch_inference_duration_sum{method="decode"} 6
    """
    changed = {
        "waiting": 2,
        "output_tokens": 400,
        "prefills": 5,
        "prefill_s": 0.5,
        "decode_tokens": 396,
        "decode_s": 8.6,
    }
    assert figures(read("tgi_", lines)) == EXPECTED | changed


def test_triton_counts_in_microseconds_and_milliseconds():
    lines = """
        pending_request_count{model="m"} 0
        request_success{model="m"} 4
        count{model="m"} 8
        request_duration_us{model="m"} 2000000
        compute_infer_duration_us{model="m"} 500000
        first_response_histogram_ms_bucket{model="m",le="100"} 3
        first_response_histogram_ms_bucket{model="m",le="+Inf"} 4
        first_response_histogram_ms_count{model="m"} 4
        first_response_histogram_ms_sum{model="m"} 600
    """
    page = read("nv_inference_", lines)
    counts, _ = page.since(None)
    assert page.can_steer and (counts.latency_s, counts.prefill_s, counts.output_tokens) == (2, 0.5, None)
    assert counts.ttft == Histogram((0.1, math.inf), (3, 4), 0.6)


def test_a_page_without_gauges_is_counted_but_not_steered_by():
    page = read("trtllm_", REQUESTS)
    assert not page.can_steer and page.since(None)[0].requests == 4


def test_a_restart_counts_from_zero_and_spares_the_other_engines():
    other = VLLM.replace('"m"', '"other"').strip()
    counts, restarted = read("vllm:", VLLM.replace("404", "4") + other).since(read("vllm:", VLLM + other))
    assert restarted and (counts.output_tokens, counts.requests) == (4, 4)


def test_a_page_that_has_lost_series_is_not_taken_for_a_restart():
    with pytest.raises(Malformed):
        read("vllm:", GAUGES).since(read("vllm:", VLLM))


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-1", "ten", ""])
def test_a_value_that_is_no_count_spoils_the_page(value):
    with pytest.raises(Malformed):
        read("vllm:", VLLM.replace("404.0", value))


@pytest.mark.parametrize(
    "text", ["", "<html></html>", '"# HELP llamacpp:x\\nllamacpp:prompt_tokens_total 1"', "up 1\n"]
)
def test_other_pages_are_no_engines(text):
    assert read_page(text, buckets=True) is None


@given(st.data())
def test_damage_gives_figures_or_one_kind_of_error(data):
    text = page_of("vllm:", f'{VLLM}time_to_first_token_seconds_bucket{{le="0.5"}} 3')
    at, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 30))
    damaged = text[:at] + data.draw(st.text('{}",= \\\nle.9-', max_size=8)) + text[at + length :]
    with suppress(Malformed):
        counts = page.since(None)[0] if (page := read_page(damaged, buckets=True)) else ServerCounts()
        assert all(value >= 0 for value in vars(counts).values() if isinstance(value, float))


def test_a_share_over_a_target_is_exact_only_at_an_edge():
    histogram = Histogram((1, 2.5, math.inf), (90, 99, 100), 50)
    assert [histogram.over(target) for target in (0.5, 1, 2, 2.5, 9)] == [(10, 100), (10, 10), (1, 10), (1, 1), (0, 1)]
    assert [histogram.edge_below(target) for target in (0.5, 2, 2.5)] == [None, 1, 2.5]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/venv/bin/python /venv/bin/vllm serve m", "vLLM"),
        ("python -m vllm.entrypoints.openai.api_server", "vLLM"),
        ("python3 -m sglang.launch_server", "SGLang"),
        ("./build/bin/llama-server -m m.gguf", "llama.cpp"),
        ("python train_with_vllm.py", None),
        ("vllm bench serve", None),
        ("/opt/tritonserver/venv/bin/python train.py", None),
        ("tail -f llama-server.log", None),
        ("python eval.py --backend llama-server", None),
    ],
)
def test_an_engine_is_known_by_its_command(command, name):
    engine = engine_of(command.split())
    assert (engine and engine.name) == name
