"""A real llama-server, on the CPU, beside a stand-in GPU that is busy while it works."""

import http.client
import json
import shutil
import socket
import sys
import time

import numpy as np
import pytest

from tests.commands.test_metrics import samples
from tests.support.machine import eventually

pytestmark = pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on PATH")

LAUNCHER = """
import ctypes, pathlib, subprocess, sys, time
server, library = subprocess.Popen(sys.argv[1:]), ctypes.CDLL("libnvidia-ml.so.1")
while not pathlib.Path("stop").exists():
    library.standin_step(1, ctypes.c_double(0.05)) if pathlib.Path("busy").exists() else time.sleep(0.05)
server.terminate()
server.wait()
pathlib.Path("finished").write_text("0")
"""


def write_model(path):
    """Two layers of random weights, and a vocabulary of bytes."""
    import gguf

    width, hidden, layers, heads = 64, 128, 2, 4
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(1024)
    writer.add_embedding_length(width)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256])
    layer = {f"attn_{name}": (width, width) for name in ("q", "k", "v", "output")}
    layer |= {"attn_norm": (width,), "ffn_norm": (width,), "ffn_down": (width, hidden)}
    layer |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width)}
    shapes = {"token_embd": (len(tokens), width), "output": (len(tokens), width), "output_norm": (width,)}
    shapes |= {f"blk.{at}.{name}": shape for at in range(layers) for name, shape in layer.items()}
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", rng.normal(0, 0.1, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def start(machine, *flags):
    write_model(machine.folder / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = ["llama-server", "-m", "model.gguf", "--port", str(port), "--threads", "1", *flags]
    machine.start("--metrics-file", "job.prom", job=server, program=[sys.executable, "-c", LAUNCHER])
    return port, [eventually(lambda: complete(port))]


def complete(port):
    request = {
        "prompt": "hello",
        "n_predict": 100,
        "ignore_eos": True,
        "cache_prompt": False,
        "grammar": "root ::= [a-z]+",
    }
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("POST", "/completion", json.dumps(request))
        response = connection.getresponse()
        return json.load(response) if response.status == 200 else None
    except ConnectionError:
        return None
    finally:
        connection.close()


def test_it_is_found_read_and_governed_and_our_counts_equal_its_replies(machine):
    port, replies = start(machine, "--metrics")
    (machine.folder / "busy").touch()

    def is_governed():
        replies.append(complete(port))
        time.sleep(0.2)
        return "output_tokens_total" in samples(machine.folder / "job.prom") and not machine.as_found

    eventually(is_governed)
    (machine.folder / "busy").unlink()
    output_tokens = sum(reply["tokens_predicted"] for reply in replies)
    eventually(lambda: samples(machine.folder / "job.prom")["output_tokens_total"].value >= output_tokens)
    result = machine.finish()
    serving = result["serving"]
    assert (serving["engine"], serving["output_tokens"]) == ("llama.cpp", output_tokens)
    assert serving["prompt_tokens"] == sum(reply["tokens_evaluated"] for reply in replies)
    assert result["steered"] and result["slowdown_basis"] == "latency" and machine.as_found


def test_without_metrics_the_note_names_the_flag(machine):
    start(machine)
    (machine.folder / "busy").touch()
    eventually(lambda: "Start it with --metrics." in machine.said())
    assert machine.finish()["serving"] is None
