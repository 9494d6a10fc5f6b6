"""`wattsmith.tune` on Python functions."""

import array
import copy
import ctypes
import functools
import json
import os
import re
import sys
import time
from collections import deque
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import wattsmith
from tests.support.machine import manual_page
from wattsmith.core.errors import Unavailable
from wattsmith.core.outcome import Failed
from wattsmith.kernels.functions import answers
from wattsmith.kernels.functions.answers import copied, fault
from wattsmith.kernels.functions.arrays import LiveInputs, live
from wattsmith.kernels.functions.fingerprint import fingerprint
from wattsmith.kernels.functions.runner import FunctionRunner
from wattsmith.tuning.callbacks import Verifier
from wattsmith.tuning.search import gaussian_process

pytestmark = pytest.mark.usefixtures("in_machine")


def tune(function, parameters, **options):
    return wattsmith.tune(function, parameters, **{"repeats": 2, "quiet": True, "strategy": "exhaustive"} | options)


def failures(result):
    return [one["failure"] for one in result["evaluated"]]


def test_the_manuals_example_runs(machine):
    code = re.findall(r"```python\n(.*?)```", manual_page("functions").read_text(), re.DOTALL)[0]
    done = machine.run(sys.executable, "-c", code)
    assert done.returncode == 0 and "block" in done.stdout and "failed" not in done.stderr, done.stderr


def test_a_first_call_is_not_timed_and_flawed_variants_are_outcomes():
    compiled = set()

    def work(way):
        if way == "raises":
            raise MemoryError("no room")
        if way == "exits":
            sys.exit(3)
        time.sleep(1 if way == "quick" and way not in compiled else 0.3 if way == "slow" else 0)
        compiled.add(way)
        return 41 if way == "wrong" else 42

    result = tune(work, {"way": ["raises", "exits", "wrong", "slow", "quick"]}, answer=42, repeats=1)
    assert failures(result) == ["error", "error", "wrong", None, None]
    assert result["evaluated"][0]["reason"].startswith(f"MemoryError: no room\n  at {__file__}:")
    assert (result["best_parameters"], result["verified"], result["language"]) == ({"way": "quick"}, True, "python")


@pytest.mark.parametrize("where", ["argument", "list", "closure", "attribute"])
def test_each_call_sees_the_inputs_as_given_and_they_are_left_so(where):
    data = list(range(200, 0, -1)) if where == "list" else np.arange(200, 0, -1)
    holder, firsts = SimpleNamespace(data=data), []

    def sort(values=None, *, n):
        values = values if where == "argument" else holder.data if where == "attribute" else data
        firsts.append(int(values[0]))
        values.sort()

    function = (lambda values, n: (firsts.append(int(values[0])), values.sort())) if where == "argument" else sort
    tune(function, {"n": [1, 2]}, arguments=[data] if where == "argument" else [])
    assert firsts == [200] * 6 and data[0] == 200


@pytest.mark.parametrize(
    "given",
    [
        bytearray(b"ab"),
        array.array("i", [1, 2]),
        np.ma.array([1, 2]),
        np.array([1, 2], object),
        {0: 1},
        deque([1]),
        [1],
    ],
    ids=lambda one: type(one).__name__,
)
def test_other_arrays_and_nested_containers_are_put_back(given):
    def work(rows, log, n):
        rows[0][0] += 1
        log.append(n)
        return rows[0][0], len(log)

    data, log = copy.copy(given), []
    result = tune(functools.partial(work, [data]), {"n": [1, 2]}, arguments=[log], answer=(given[0] + 1, 1))
    assert failures(result) == [None, None] and (data[0], log) == (given[0], [])


SWAPS = """
import numpy as np
a, b = np.arange(4), np.zeros(4, int)
def swapped(a, b):
    b[:] = a + 1
    return b, a
def in_globals(n):
    global a, b
    a, b = swapped(a, b)
    return a
def enclosed(a, b):
    def work(n):
        nonlocal a, b
        a, b = swapped(a, b)
        return a
    return work
class Grid:
    def step(self, n):
        self.a, self.b = swapped(self.a, self.b)
        return self.a
class Slotted:
    __slots__ = ("a", "b")
    step = Grid.step
def in_list(n, both=[a, b]):
    both[:] = swapped(*both)
    return both[0]
grid, slotted = Grid(), Slotted()
grid.a, grid.b = slotted.a, slotted.b = a, b
in_closure, in_object, in_slots = enclosed(a, b), grid.step, slotted.step
"""


@pytest.mark.parametrize("name", ["in_globals", "in_closure", "in_object", "in_slots", "in_list"])
def test_an_array_that_is_replaced_is_put_back(name):
    exec(SWAPS, names := {})
    assert failures(tune(names[name], {"n": [1, 2, 3]}, answer=[1, 2, 3, 4])) == [None] * 3
    assert names[name](1).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("framework", ["numpy", "torch"])
@pytest.mark.parametrize("size", [10, 100, 3_000, 100_000])
def test_a_variant_does_not_pass_on_the_freed_result_of_the_last(framework, size):
    arrays = pytest.importorskip(framework)
    values = arrays.arange(1.0, size + 1)

    def double(turn, missed):
        doubled, out = 2 * values, arrays.empty_like(values)
        out[: size - missed] = doubled[: size - missed]
        return out

    assert failures(tune(double, {"turn": [1, 2], "missed": [0, 1]}, answer=2 * values)) == [None, "wrong"] * 2


def double_all_but(x, out, missed):
    out[: len(x) - missed] = 2 * x[: len(x) - missed]


@pytest.mark.parametrize("restore", [True, False])
@pytest.mark.parametrize("start", [0, 2, 2 + 1e-12])
@pytest.mark.parametrize("returned", [False, True])
def test_a_variant_does_not_pass_on_an_output_that_was_right_before_it(restore, start, returned):
    x, out = np.ones(8), np.full(8, float(start))

    def as_a_view(missed):
        double_all_but(x, out, missed)
        return out[:].reshape(2, 4)

    call = {"answer": np.full((2, 4), 2.0)} if returned else {"arguments": [x, out], "answer": [None, 2 * x]}
    result = tune(as_a_view if returned else double_all_but, {"missed": [0, 1, 8]}, restore=restore, **call)
    assert failures(result) == [None, "wrong", "wrong"] and x.tolist() == [1] * 8
    assert out.tolist() == [start] * 8


def test_an_output_is_known_whichever_variant_comes_first_and_however_it_is_returned():
    x, out = np.ones(8), np.full(8, 2.0)
    result = tune(
        lambda done: (double_all_but(x, out, 8 - done), out.copy(), 8), {"done": [7, 8]}, answer=[None, 2 * x, 8]
    )
    assert failures(result) == ["wrong", None]


def test_an_array_that_the_variants_read_is_not_overwritten():
    x = np.arange(1.0, 9)
    assert failures(tune(lambda copies: x.copy() if copies else x, {"copies": [1, 0, None]}, answer=x)) == [None] * 3
    result = tune(lambda x, n: x.sort(), {"n": [1, 2]}, arguments=[x], answer=[x])
    assert failures(result) == [None] * 2 and "does nothing passes" in result["notes"][0]


@pytest.mark.parametrize(("start", "verified"), [(0, True), (2, False)])
def test_a_function_is_not_verified_by_a_check_that_its_inputs_pass(start, verified):
    call = {"arguments": [np.ones(4), np.full(4, start)], "verify": lambda _, given: given[1] == 2}
    assert tune(double_all_but, {"missed": [0]}, **call)["verified"] == verified


def test_an_input_that_only_some_variants_read_and_a_cached_result_are_left_alone():
    rows = np.arange(1.0, 7).reshape(2, 3)
    sources, table = {"C": rows, "F": np.asfortranarray(rows)}, functools.cache(np.ones)
    assert failures(tune(lambda order: sources[order].copy(), {"order": ["C", "F"]}, answer=rows)) == [None] * 2
    assert failures(tune(lambda n: table(3), {"n": [1, 2, 3]}, answer=np.ones(3))) == [None] * 3


@pytest.mark.parametrize("restore", [True, False])
def test_a_variant_may_leave_a_border_alone(restore):
    options = {"arguments": [np.ones(4), np.full(4, 7.0)], "answer": [None, [2, 2, 2, 7]], "restore": restore}
    assert failures(tune(double_all_but, {"missed": [1, 2]}, **options)) == [None, "wrong"]


def test_a_variant_does_not_pass_on_a_small_temporary_or_a_buffer_that_an_earlier_one_made():
    def total(missed):
        double_all_but(np.ones(64), parts := np.empty(64), missed)
        return parts.sum()

    def cached(missed):
        double_all_but(np.ones(64), out := buffers.setdefault("out", np.zeros(64)), missed)
        return out

    buffers = {}
    assert failures(tune(total, {"missed": [0, 1]}, answer=128)) == [None, "wrong"]
    assert failures(tune(cached, {"missed": [0, 1, 2]}, answer=np.full(64, 2))) == [None, "wrong", "wrong"]


@pytest.mark.parametrize("has_gradients", [False, True])
def test_gradients_are_put_back_and_tensors_stay_resizable(has_gradients):
    torch = pytest.importorskip("torch")
    model, x = torch.nn.Linear(2, 1), torch.ones(2)
    if has_gradients:
        model(x).backward()

    def gradient(dtype):
        model.to(dtype)(x.to(dtype)).backward()
        return model.weight.grad

    result = tune(gradient, {"dtype": [torch.float32, torch.float64]}, answer=(1 + has_gradients) * x[None])
    assert failures(result) == [None] * 2 and model.weight.dtype == torch.float32 and len(x.resize_(64)) == 64
    assert torch.equal(model.weight.grad, torch.ones(1, 2)) if has_gradients else model.weight.grad is None


def test_an_input_may_be_among_the_answers_or_equal_to_one():
    x, out = np.ones(8), np.zeros(8)
    for options in ({"answer": [x, 2 * x]}, {"verify": lambda _, given: given[1] == 2 * given[0]}):
        out[:] = 0
        result = tune(double_all_but, {"missed": [0, 1]}, arguments=[x, out], restore=False, **options)
        assert failures(result) == [None, "wrong"]
    assert failures(tune(lambda n: x.copy(), {"n": [1]}, answer=x)) == [None]


def test_a_call_that_reshapes_an_input_or_replaces_its_data_is_undone():
    torch = pytest.importorskip("torch")
    weights, rows, flat = torch.ones(3, requires_grad=True), torch.ones(2, 3), np.ones(6)

    def step(n):
        weights.data = weights.data * 2
        rows.t_()
        flat.resize((1, *flat.shape), refcheck=False)
        return weights.sum().item(), rows.shape[0], flat.ndim

    assert failures(tune(step, {"n": [1, 2]}, answer=[6.0, 3, 2])) == [None, None]
    assert (weights.tolist(), rows.shape, flat.shape) == ([1] * 3, (2, 3), (6,))


@pytest.mark.parametrize(
    "load", [lambda n: np.load(os.environ["DATA"]), lambda n: np.load(n), lambda n: os.listdir("data")]
)
def test_a_data_file_may_be_named_by_a_variable_a_parameter_or_its_folder(load, monkeypatch):
    monkeypatch.setenv("DATA", "data/x.npy")
    Path("data").mkdir()
    np.save("data/x.npy", [1])
    counts = [tune(load, {"n": ["data/x.npy"]}, journal="journal")["resumed_count"] for _ in range(2)]
    np.save("data/x.npy", [1, 2])
    assert [*counts, tune(load, {"n": ["data/x.npy"]}, journal="journal")["resumed_count"]] == [0, 1, 0]


def test_trials_are_not_reused_where_a_data_files_path_is_put_together():
    np.save("data1.npy", [1])
    for _ in range(2):
        result = tune(lambda n: np.load(f"data{n}.npy"), {"n": [1]}, journal="journal")
    assert result["resumed_count"] == 0 and "put together" in " ".join(result["notes"])


def test_an_answer_that_is_the_functions_own_output_does_not_follow_it():
    out = np.zeros(3)

    def fill(value):
        out[:] = value
        return out

    result = tune(fill, {"value": [1, 2]}, answer=fill(1), verify=np.array_equal)
    assert failures(result) == [None, "wrong"]


def test_a_result_that_cannot_be_compared_is_an_outcome():
    trial = tune(lambda n: SimpleNamespace(x=np.ones(2)), {"n": [1]}, answer=SimpleNamespace(x=np.ones(2)))["evaluated"]
    assert trial[0]["failure"] == "error" and "cannot be compared with the answer" in trial[0]["reason"]


def test_other_data_in_a_file_or_other_threads_are_measured_again(monkeypatch):
    def resumed(*values):
        np.save("data.npy", values)
        return tune(lambda n: np.load("data.npy"), {"n": [1]}, journal="journal")["resumed_count"]

    assert [resumed(1), resumed(1), resumed(2)] == [0, 1, 0]
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert resumed(2) == 0


def test_outputs_among_the_arguments_are_checked():
    def fill(out, value):
        out[:] = value

    result = tune(fill, {"value": [1, 2]}, arguments={"out": np.zeros(3)}, answer={"out": np.ones(3)})
    assert failures(result) == [None, "wrong"] and "arguments['out'] is 2.0" in result["evaluated"][1]["reason"]
    result = tune(fill, {"value": [1, 2]}, arguments=[np.zeros(3)], verify=lambda _, outputs: outputs[0] == 2)
    assert failures(result) == ["wrong", None]


@pytest.mark.parametrize(
    ("output", "answer", "same"),
    [
        (1.00001, 1, True),
        (np.float32([1, 2]), [1, 2.00001], True),
        ([1, 2], np.array([1, 2]), True),
        ([1, 2], [1, 2, 3], False),
        (np.ones((2, 3)), np.ones((3, 2)), False),
        (np.ones(3), 1, False),
        ((np.ones(2), "log"), (np.ones(2), None), True),
        ({"loss": 0.5, "steps": 3}, {"loss": 0.6}, False),
        ("text", "text", True),
        (None, 0, False),
        (None, np.zeros(2), False),
        (2**70, 2**70 + 1, False),
        (np.zeros(0), np.zeros(0), True),
    ],
)
def test_any_result_is_compared_with_its_answer(output, answer, same):
    assert (fault(output, copied(answer), None, "it") is None) == same


def test_values_may_be_any_objects():
    seen = []
    parameters = {"kind": [np.float32, None, (2, 3), lambda: 1, lambda: 2], "size": iter([4])}
    result = tune(lambda kind, size: seen.append(kind), parameters, constraints=lambda kind: kind is not None, json="r")
    assert result["parameters"][0]["values"] == ["float32", "None", "(2, 3)", "<lambda>", "<lambda> (5)"]
    assert set(seen) == set(parameters["kind"]) - {None} and result["best_parameters"]["kind"] in seen
    with open("r") as file:
        assert json.load(file)["best"] == result["best"]


MODULE = """
import enum, functools, os, numpy as np
class Way(enum.Enum): ONLY = 1
SCALE, TABLE, UNUSED = 2, np.arange(4), 0
class Model:
    size = 5
    def __init__(self): self.weights = {Way.ONLY: 1.5}
    @property
    def twice(self): return 2 * self.size
MODEL = Model()
@functools.lru_cache
def helper(x): return x + 10
def decorated(function):
    @functools.wraps(function)
    def wrapper(**keywords): return function(**keywords) + 100
    return wrapper
@decorated
def work(n, offset=7):
    import beside
    with open("kernel.cu"), open("run.log"):
        return [helper(n) * SCALE for _ in TABLE][0] + MODEL.twice + offset + beside.value() + len(os.getenv("WAY", ""))
"""


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ("* SCALE", "+ SCALE", True),
        ("= 2,", "= 3,", True),
        ("np.arange(4)", "np.arange(1, 5)", True),
        ("size = 5", "size = 6", True),
        ("1.5", "2.5", True),
        ("ONLY = 1", "ONLY = 2", True),
        ("2 * self", "3 * self", True),
        ("x + 10", "x + 11", True),
        ("+ 100", "+ 101", True),
        ("offset=7", "offset=8", True),
        ("return 1", "return 2", True),
        ("__global__", "__device__", True),
        ("this way", "that way", True),
        (", 0\n", ", 1\n", False),
        ("a line", "two lines", False),
        ("@decorated", "# a comment\n\n@decorated", False),
    ],
)
def test_whatever_a_function_is_made_of_is_in_its_fingerprint(old, new, differs, tmp_path, monkeypatch):
    def digest(edit):
        for name, text in {
            "beside.py": "def value(): return 1",
            "kernel.cu": "__global__",
            "run.log": "a line",
        }.items():
            (tmp_path / name).write_text(edit(text))
        monkeypatch.setenv("WAY", edit("this way"))
        exec(edit(MODULE), names := {})  # its classes then claim to be of builtins
        found = fingerprint(names["work"])
        del sys.modules["beside"]
        assert not found.unseen
        return found.digest

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert (digest(lambda text: text) != digest(lambda text: text.replace(old, new))) == differs


def test_another_process_resumes_the_same_function_and_not_an_edited_one(machine):
    script = """
import json, wattsmith
NAMES = {"a", "b", "c", "d"}
def helper(): return 1
result = wattsmith.tune(lambda n: helper() + len(NAMES), {"n": [1, 2]}, answer=5, repeats=1, journal="journal")
print(json.dumps([result["resumed_count"], bool(result["best"])]))
"""
    runs = [machine.python(one) for one in (script, script, script.replace("return 1", "return 2"))]
    assert runs == [[0, True], [2, True], [0, False]]


def test_what_its_own_calls_changed_is_no_edit_and_an_exception_is_tried_again(tmp_path):
    calls = []

    def work(n):
        calls.append(n)
        return (tmp_path / "input").read_text() if n == 2 else None

    assert failures(tune(work, {"n": [1, 2]})) == [None, "error"]
    (tmp_path / "input").touch()
    again = tune(work, {"n": [1, 2]})
    assert (failures(again), again["resumed_count"], calls.count(1)) == ([None, None], 1, 3)


def test_a_function_that_cannot_be_seen_into_is_never_resumed():
    absolute = ctypes.CDLL(None).abs
    first, second = (tune(lambda n: absolute(n), {"n": [1]}, journal="journal") for _ in range(2))
    assert first["best"] and (second["resumed_count"], second["journal"]) == (0, None)
    assert "a change could not be noticed" in second["notes"][-1]


def test_the_search_has_one_thread_and_the_function_the_callers(monkeypatch):
    def threads():
        return max(one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas")

    in_function, in_search, predict = set(), set(), gaussian_process.GaussianProcess.predict
    monkeypatch.setattr(
        gaussian_process.GaussianProcess, "predict", lambda *given: in_search.add(threads()) or predict(*given)
    )
    with threadpool_limits(2, "blas"):
        tune(lambda n: in_function.add(threads()), {"n": range(50)}, strategy="surrogate", budget=13, repeats=1)
        assert (in_function, in_search, threads()) == ({2}, {1}, 2)


def test_a_timeout_interrupts_a_function():
    def work(seconds):
        while seconds:
            try:
                time.sleep(seconds)
            except Exception:
                continue

    assert failures(tune(work, {"seconds": [0, 99]}, timeout_s=1)) == [None, "hang"]


def test_a_timeout_is_for_one_call_and_not_for_a_batch():
    runner = FunctionRunner(lambda: time.sleep(0.01), print, None, [], True, [], timeout_s=0.5)
    runner.prepare({})
    assert runner._caller._launch_all(60) > 0.5


def test_queued_work_is_waited_for_and_a_broken_context_ends_the_search(monkeypatch):
    queue = []

    def synchronize(_):
        if "fault" in queue:
            raise RuntimeError("illegal memory access")
        while queue:
            time.sleep(queue.pop())

    cuda = SimpleNamespace(is_initialized=lambda: True, device_count=lambda: 1, memory_reserved=bool, synchronize=None)
    cuda.memory_reserved, cuda.synchronize = lambda _: 1, synchronize
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda, Tensor=type("Tensor", (), {})))
    launch = functools.partial(
        tune, lambda work: queue.append(work), {"work": [0.02, "fault", 0.01]}, journal="journal"
    )
    with pytest.raises(Unavailable, match="Start Python again"):
        launch()
    queue.clear()
    result = launch()
    assert failures(result) == [None, "crash", None] and result["resumed_count"] == 2
    assert result["evaluated"][0]["time_s"] >= 0.02


async def later(n):
    return n


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda m: m, {}, "cannot be called with its arguments and parameters"),
        (lambda n: (one for one in range(n)), {}, "after it returns"),
        (lambda n: map(abs, [n]), {}, "after it returns"),
        (later, {}, "after it returns"),
        (lambda n: n, {"arguments": {"n": 1}}, "both an argument and a parameter"),
        (lambda n: n, {"scheduler": "scheduler.json"}, "cannot be tuned with scheduler"),
        (lambda n: n, {"global_size": 8}, "global_size is not known"),
    ],
)
def test_a_mistake_is_named(function, options, cause):
    with pytest.raises(ValueError, match=cause):
        tune(function, {"n": [1]}, **options)


ON_THE_GPU = """
import ctypes, json, wattsmith
step = ctypes.CDLL("libnvidia-ml.so.1").standin_step
def work(milliseconds):
    step(2, ctypes.c_double(milliseconds / 1000))
print(json.dumps(wattsmith.tune(work, {"milliseconds": [20]}, strategy="exhaustive", %s)))
"""


def test_a_function_is_tuned_with_the_clocks_of_the_gpu_that_it_uses(machine):
    machine.fit(2, ridge_mhz=900)
    result = machine.python(ON_THE_GPU % 'objective="energy", core_clocks=[900, 1500]')
    assert [one["achieved"]["core_mhz"] for one in result["evaluated"]] == [900, 1500], result["evaluated"]
    assert [one["power_w"] for one in result["evaluated"]] == pytest.approx([140, 276], rel=0.15)
    assert (result["device"], result["best_parameters"]) == ("Stand-in 0", {"milliseconds": 20})
    assert machine.as_found and result["restored"] and machine.gpus[0].attempts == 0


def test_an_outside_meter_takes_the_place_of_the_gpus_own(machine):
    machine.fit(2, no_power=1, no_counter=1)
    best = machine.python(ON_THE_GPU % "core_clocks=900, power_meter=lambda: 55")["best"]
    assert (best["power_w"], best["achieved"]["core_mhz"]) == (55, 900) and machine.as_found


APART = Path(sys.prefix, "triton", "site-packages")
TRITON = """
import json, sys, time, torch, triton, triton.language as tl, wattsmith
from wattsmith.trials import meters
meters.MAX_MEAN_S, meters.BY_POWER_S = 0, 0.3
WATTS, now = {16: 1, 32: 0.001, 64: 1e6}, [1]

def draws(arguments):
    now[0] = WATTS[arguments["BLOCK"]]

configs = [triton.Config({"BLOCK": size}, num_warps=size // 16, pre_hook=draws) for size in WATTS]

@triton.autotune(configs, key=["count"])
@triton.heuristics({"EVEN": lambda arguments: arguments["count"] % arguments["BLOCK"] == 0})
@triton.jit
def grow(values, count, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(values + at, tl.load(values + at, at < count) + 1 + (BLOCK == 32), at < count)

def launch():
    values = torch.zeros(40)
    grow[lambda meta: (triton.cdiv(40, meta["BLOCK"]),)](values, count=40)
    return values.unique().tolist(), grow.best_config.kwargs["BLOCK"], len(grow.tuned)

def right(answer, arguments):
    return arguments["values"] == 1

def again(**options):
    grow.cache.clear()
    wattsmith.autotune(grow, max_slowdown_pct=None, verify=right, **options)
    return launch()

first = again(power_meter=lambda: now[0])
trials = sorted((*one["config"].values(), one["failure"]) for one in grow.tuned[0]["evaluated"])
later, kept = launch(), again(power_meter=lambda: now[0])
grow.fn.fn.fn.__defaults__ = (False,)
edited = again(power_meter=lambda: now[0])
grow.cache.clear()
wattsmith.autotune(grow).do_bench = lambda call, quantiles: [1]  # Triton's own needs a GPU
unmetered = launch()

half = torch.ones(3, 2, dtype=torch.bfloat16).T
doubled = wattsmith.tune(lambda by: half.mul_(by), {"by": [2, 3]}, answer=2 * half, repeats=2, strategy="exhaustive")
doubled = [one["failure"] for one in doubled["evaluated"]]
print(json.dumps([first, trials, later, kept, edited, unmetered, doubled, half.sum().item()]))
"""


@pytest.mark.skipif(not (APART.is_dir() and find_spec("torch")), reason="Triton or PyTorch is not installed")
def test_tritons_list_is_tuned_for_energy_and_the_winner_is_kept_until_an_edit(machine):
    machine.fit(0)
    (machine.folder / "script.py").write_text(TRITON)
    machine.env |= {"TRITON_INTERPRET": "1", "PYTHONPATH": str(APART)}
    done = machine.run(sys.executable, "script.py")
    assert done.returncode == 0, done.stderr
    first, trials, later, kept, edited, unmetered, doubled, left = json.loads(done.stdout)
    assert first == later == edited == [[1], 16, 1] and kept == [[1], 16, 0]
    assert [(*trial[:2], trial[-1]) for trial in trials] == [(16, 1, None), (32, 2, "wrong"), (64, 4, None)]
    assert unmetered == [[1], 16, 0] and "Triton tunes grow for time instead" in done.stderr
    assert (doubled, left) == ([None, "wrong"], 6)


def test_a_check_that_yields_is_run_and_nothing_is_not_an_empty_array():
    with pytest.raises(Failed):
        Verifier(lambda answer, output: (one == answer for one in output), 1).check([1, 2], None)
    assert answers.fault(None, np.empty(0), None, "it") and not answers.fault(np.empty(0), [], None, "it")


def test_an_input_that_a_function_makes_read_only_gets_its_contents_back():
    data = np.ones(4)
    inputs = LiveInputs([live(data)])
    data[:], data.flags.writeable = 7, False
    inputs.upload()
    assert data.tolist() == [1] * 4
