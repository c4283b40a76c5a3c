"""Calls with NumPy arrays."""

import gc
import json
import re
import sys
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import make_dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
import pytest
from support import GPU, assert_close, cases, first_case, load, path_of

import devbound
from devbound import _call, _native, _nesting

MODELS = """et12-mlp et16-mlp et16-dynamic et16-methods et16-inplace et16-device-io pt2-dtypes pt2-dynamic
pt2-index pt2-inplace pt2-item pt2-views pt2-stateful pt2default-python-values pt2default-cpu"""


def unaligned_field(array: Any) -> Any:
    records = np.zeros(array.shape, [("padding", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


LAYOUTS: dict[str, Callable[[Any], Any]] = {
    "big-endian": lambda array: array.astype(">f4"),
    "column-major": np.asfortranarray,
    "reversed": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "with gaps": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "field of records": unaligned_field,
    "subclass": lambda array: array.view(np.recarray),
    "big-endian subclass": lambda array: array.astype(">f4").view(np.recarray),
}


@pytest.mark.parametrize("submits", [False, True])
@pytest.mark.parametrize("name", MODELS.split())
def test_results_match_pytorchs(name: str, submits: bool) -> None:
    with load(name) as model:
        for case in cases(name):
            method = model.methods[case["method"]] if "method" in case else model.forward
            assert_close(
                method.submit(*case["inputs"]).result() if submits else method(*case["inputs"]), case["outputs"]
            )


@pytest.mark.parametrize("submits", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_and_changed_in_place(layout: str, submits: bool) -> None:
    case, model = cases("pt2-inplace")[0], load("pt2-inplace")
    inputs = list(map(LAYOUTS[layout], case["inputs"]))
    assert_close(model.submit(*inputs).result() if submits else model(*inputs), case["outputs"])
    assert_close([np.asarray(array, "=f4") for array in inputs], case["inputs_after"])


def test_a_read_only_array_is_read_but_never_written() -> None:
    given, expected = first_case("et16-mlp")
    assert_close(load("et16-mlp")(np.broadcast_to(given, given.shape)), expected)
    inputs = cases("pt2-inplace")[0]["inputs"]
    with pytest.raises(devbound.InvalidArgumentError, match="changes input 0 in place, but it is read-only"):
        load("pt2-inplace")(*(np.broadcast_to(array, array.shape) for array in inputs))
    assert_close(inputs, cases("pt2-inplace")[0]["inputs"])


def test_arrays_may_be_empty() -> None:
    rows, values = np.zeros((0, 8), np.float32), np.zeros(0, np.float32)
    model = load("pt2-dynamic")
    assert_close(model(rows, rows, values), [rows, values])
    assert_close(model.submit(rows, rows, values).result(), [rows, values])


def test_keywords_are_matched_by_name() -> None:
    case, model = cases("pt2default-python-values")[0], load("pt2default-python-values")
    x, y, gain, shift = case["inputs"]
    assert_close(model(x, y, shift=shift, gain=gain), case["outputs"])
    with pytest.raises(TypeError, match="bias is no input of the model; it takes input0, input1, gain, shift"):
        model(x, y, gain=gain, bias=shift)
    with pytest.raises(TypeError, match="takes 4 arrays .* but was given 3"):
        model(x, y, gain=gain)
    with pytest.raises(TypeError, match="argument 1 is a Python int"):
        model(x, 3, y, gain=gain, shift=shift)


def described_as(name: str, paths: list[str], outline: object) -> devbound.Method:
    """A model's method, as if it had been exported with other nesting."""
    method = load(name).forward
    outputs = [one.path for one in method.outputs]
    method._caller = _call.Caller(method._program, dict.fromkeys(paths, False), outputs, outline)
    return method


def test_nested_arguments_are_matched_by_path() -> None:
    case = cases("pt2default-python-values")[0]
    a, b, c, d = case["inputs"]
    method = described_as("pt2default-python-values", ["0.ids", "input1", "input2", "past.0.key"], 0)
    past = [make_dataclass("Layer", ["key", "absent"])(d, None)]
    assert_close(method({"ids": a}, (b, [c]), past=past), case["outputs"][0])
    assert_close(method(MappingProxyType({"ids": a}), b, None, c, past={0: {"key": d}}), case["outputs"][0])
    with pytest.raises(TypeError, match="past.0.key was given twice"):
        method({"ids": a}, b, past=past, **{"past.0.key": d})
    endless: list[object] = []
    endless.append(endless)
    with pytest.raises(RecursionError):
        method(endless)


def test_results_are_nested_as_the_models_were() -> None:
    def node(kind: str | None, context: object, *children: object) -> object:
        return {"type": kind, "context": json.dumps(context), "children_spec": children}

    leaf = node(None, None)
    layer = node("model.Layer", [["key"], ["absent"]], leaf)
    spec = node(
        "builtins.dict", ["logits", "past"], node("builtins.tuple", None, leaf), node("builtins.list", None, layer)
    )
    case = cases("pt2-dynamic")[0]
    method = described_as("pt2-dynamic", ["a", "b", "c"], _nesting.outline(json.dumps([1, spec]), 2))
    match method(*case["inputs"]):
        case {"logits": tuple([logits]), "past": list([{"key": key}])}:
            assert_close([logits, key], case["outputs"])
        case other:
            pytest.fail(f"the results are {other}")


def test_calls_keep_no_reference_to_their_arrays() -> None:
    given, model = first_case("pt2default-token-lookup")[0], load("pt2default-token-lookup")
    for array in (given, given.astype(given.dtype.newbyteorder()), given + 10**6, given.astype(float)):
        references = sys.getrefcount(array)
        for submits in (False, True):
            with suppress(devbound.BadIndexError, devbound.TensorMismatchError):
                result = weakref.ref(model.submit(array).result() if submits else model(array))
                assert result() is None
        gc.collect()
        assert sys.getrefcount(array) == references


def test_the_default_precision_is_pytorchs() -> None:
    assert load("et16-mlp").statistics().precision == "pytorch"
    assert load("et16-mlp", precision="strict").statistics().precision == "strict"


def test_a_size_below_2_is_refused_until_the_caller_vouches_for_it() -> None:
    advice = (
        """declare "input0[0] >= 1" with load's declarations=, or allow all such sizes with allow_sizes_below_2=True"""
    )
    with pytest.raises(devbound.TensorMismatchError, match=re.escape(advice)):
        load("pt2default-single-row")(*cases("pt2default-single-row")[6]["inputs"])
    name = "pt2default-no-groups"
    one_group, no_groups = cases(name)[6], cases(name)[9]
    for model in (load(name), load(name, declarations="input1[0] >= 1")):
        with pytest.raises(devbound.TensorMismatchError, match=re.escape('declare "input1[0] >= 0"')):
            model(*no_groups["inputs"])
    for model in (load(name, allow_sizes_below_2=True), load(name, declarations="input1[0] >= 1")):
        assert_close(model(*one_group["inputs"]), one_group["outputs"])


def test_a_refusal_has_its_class_and_the_next_call_works() -> None:
    (given, expected), model = first_case("et16-mlp"), load("et16-mlp")
    with pytest.raises(devbound.TensorMismatchError, match="float64"):
        model(given.astype(float))
    with pytest.raises(devbound.TensorMismatchError, match="input0 has the type object"):
        model(given.astype(object))
    with pytest.raises(devbound.TensorMismatchError, match="input0 has 17 dimensions"):
        model(np.zeros([1] * 17, np.float32))
    with pytest.raises(TypeError, match="input0 is a masked array"):
        model(given.view(np.ma.MaskedArray))
    with pytest.raises(TypeError, match="input0 is a bytes, not a NumPy array"):
        model(given.tobytes())
    with pytest.raises(devbound.NoSuchDeviceError, match="there is no GPU 9"):
        devbound.load(path_of("et16-mlp"), 9)
    with pytest.raises(devbound.InvalidArgumentError, match="device is 4294967296"):
        devbound.load(path_of("et16-mlp"), 2**32)
    with pytest.raises(devbound.NotFoundError, match="absent.pte"):
        devbound.load("absent.pte", GPU)
    with pytest.raises(devbound.InvalidFileError, match="SHA-256"):
        load("et16-mlp", sha256="0" * 64)
    assert_close(model(given), expected)


def test_an_error_names_the_function_that_was_called() -> None:
    given, model = first_case("et16-mlp")[0].astype(float), load("et16-mlp")
    functions: dict[str, Callable[[Any], Any]] = {
        "Model.__call__": model,
        "Method.__call__": model.forward,
        "Model.submit": model.submit,
        "Model.prepare": model.prepare,
    }
    for name, function in functions.items():
        with pytest.raises(devbound.TensorMismatchError, match=f"^{name}: input ?0 .*float64"):
            function(given)
    with pytest.raises(devbound.InvalidArgumentError, match="^devbound.load: device is -1"):
        devbound.load(path_of("et16-mlp"), -1)


def test_advice_is_in_pythons_words() -> None:
    gc.collect()
    with pytest.raises(
        devbound.NotInitializedError, match="^devbound.trim: GPU 0 is not .*; load a model there first$"
    ):
        devbound.trim(0)


def test_trimming_gives_cached_memory_back() -> None:
    model = load("et16-mlp")
    _native.Block(model.forward._program.gpu, 1 << 28, 0, True)
    before = devbound.memory_stats(GPU).reserved_bytes
    devbound.trim(GPU)
    assert devbound.memory_stats(GPU).reserved_bytes <= before - (1 << 28)


@pytest.mark.parametrize("name", ["et16-mlp", "et16-inplace", "pt2-dynamic", "pt2-index", "pt2default-python-values"])
def test_results_are_written_into_out(name: str) -> None:
    case, model = cases(name)[0], load(name)
    arrays = [None if one is None else np.zeros_like(one, order="F") for one in case["outputs"]]
    results = model(*case["inputs"], out=arrays if len(arrays) > 1 else arrays[0])
    assert list(map(id, results if len(arrays) > 1 else [results])) == list(map(id, arrays))
    assert_close(results, case["outputs"])


def test_an_out_that_cannot_take_the_results_is_refused() -> None:
    (given, expected), model = first_case("et16-mlp"), load("et16-mlp")
    with pytest.raises(devbound.TensorMismatchError, match=r"output ?0 .*\[1, 5\]"):
        model(given, out=np.zeros((1, 5), np.float32))
    with pytest.raises(devbound.TensorMismatchError, match="output0 has another byte order"):
        model(given, out=expected.astype(">f4"))
    with pytest.raises(devbound.InvalidArgumentError, match="is read-only; pass an array that can be written"):
        model(given, out=np.broadcast_to(expected, expected.shape))
    with pytest.raises(TypeError, match=r"out must be nested as the results are, .* \(0, 1\)"):
        load("pt2-dynamic")(*cases("pt2-dynamic")[0]["inputs"], out=expected)


def test_an_input_may_be_called_out() -> None:
    given, expected = first_case("et16-mlp")
    assert_close(described_as("et16-mlp", ["out"], 0)(out=given), expected)


def test_a_bad_index_fails_only_its_own_call() -> None:
    (given, expected), model = first_case("pt2default-token-lookup"), load("pt2default-token-lookup")
    with pytest.raises(devbound.BadIndexError, match="index out of bounds"):
        model(given + 10**6)
    bad, good = model.submit(given + 10**6), model.submit(given)
    assert_close(good.result(), expected)
    for _ in range(2):
        with pytest.raises(devbound.BadIndexError, match="index out of bounds"):
            bad.result()
    assert_close(model.submit(given).result(), expected)
    model.submit(given + 10**6)
    assert_close(model.submit(given).result(), expected)


def test_every_thread_that_waits_for_a_call_hears_of_its_bad_index() -> None:
    given, model = first_case("pt2default-token-lookup")[0], load("pt2default-token-lookup")
    with ThreadPoolExecutor(4) as threads:
        for _ in range(10):
            pending = model.submit(given + 10**6)
            for waiter in [threads.submit(pending.result) for _ in range(4)]:
                with pytest.raises(devbound.BadIndexError, match="index out of bounds"):
                    waiter.result()


def test_a_wait_that_timed_out_can_be_repeated() -> None:
    given, expected = first_case("et16-mlp")
    model = load("et16-mlp")
    model.prepare(given)
    pending = model.submit(given)
    with pytest.raises(devbound.TimedOutError, match="still running"):
        pending.result(timeout=0)
    assert_close(pending.result(), expected)


def test_threads_call_one_model() -> None:
    model, calls = load("et16-mlp"), cases("et16-mlp") * 50
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda case: model(*case["inputs"]), calls))
    assert_close(results, [case["outputs"] for case in calls])


def test_a_closed_model_and_its_methods_say_so() -> None:
    with load("et16-mlp") as model:
        method = model.forward
    for closed in (model, method):
        with pytest.raises(devbound.InvalidHandleError, match="the model is closed"):
            closed(first_case("et16-mlp")[0])
