"""Exchanges with another library's arrays."""

import gc
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
from peer import Consumed, Produced
from support import GPU, assert_close, cases, first_case, in_new_process, load

import devbound


@pytest.mark.parametrize(
    "name", ["et16-mlp", "pt2-dynamic", "pt2-index", "pt2-item", "pt2-stateful", "pt2default-python-values"]
)
def test_a_call_waits_for_work_on_the_producers_stream(name: str) -> None:
    model = load(name)
    for case in cases(name):
        assert_close(model(*(Produced(array, GPU) for array in case["inputs"])), case["outputs"])


def test_the_simulator_would_notice_a_missing_wait() -> None:
    code = """
import numpy, peer, support
given, expected = support.first_case("et16-mlp")
result = support.load("et16-mlp")(peer.Produced(given, 1, orders_streams=False))
print(numpy.allclose(result.numpy(), expected, atol=1e-4))"""
    assert in_new_process(code) == "False\n"


def test_an_input_is_shared_and_not_copied() -> None:
    case = cases("pt2-inplace")[0]
    inputs = [Produced(array, GPU) for array in case["inputs"]]
    load("pt2-inplace")(*inputs)
    assert_close([array.read() for array in inputs], case["inputs_after"])


def test_a_result_is_written_into_another_librarys_out() -> None:
    given, expected = first_case("et16-mlp")
    out = Produced(np.zeros_like(expected), GPU)
    assert load("et16-mlp")(given, out=out) is out
    assert_close(out.read(), expected)


def test_a_consumer_keeps_a_result_past_its_model_until_it_calls_the_deleter() -> None:
    (given, expected), keeps_gpu_open = first_case("et16-mlp"), load("et16-mlp")
    with load("et16-mlp") as model:
        consumed = Consumed(model.submit(Produced(given, GPU)).result())
    gc.collect()
    assert (consumed.gpu, consumed.strides) == (GPU, (4, 1))
    assert_close(consumed.read(), expected)
    blocks = devbound.memory_stats(keeps_gpu_open.device).blocks_in_use
    consumed.delete()
    assert devbound.memory_stats(GPU).blocks_in_use == blocks - 1


@pytest.mark.parametrize("name", ["et16-mlp", "pt2-index"])
def test_calls_and_unused_capsules_leak_nothing(name: str) -> None:
    model, inputs = load(name), cases(name)[0]["inputs"]

    def blocks_after_calls() -> int:
        for _ in range(10):
            model(*(Produced(array, GPU) for array in inputs)).__dlpack__()
            model.submit(*inputs)
            model(*inputs)
        gc.collect()
        return devbound.memory_stats(GPU).blocks_in_use

    assert blocks_after_calls() == blocks_after_calls()


def test_results_are_of_the_producers_kind() -> None:
    class WithNamespace(Produced):
        from_dlpack = Consumed

        def __array_namespace__(self) -> Any:
            return WithNamespace

    given, expected = first_case("et16-mlp")
    assert_close(load("et16-mlp")(WithNamespace(given, GPU)).read(), expected)


def test_a_stand_in_for_cupy_is_asked_on_the_models_gpu(monkeypatch: pytest.MonkeyPatch) -> None:
    made_current: list[int] = []

    def device(ordinal: int) -> nullcontext[None]:
        made_current.append(ordinal)
        return nullcontext()

    stream = SimpleNamespace(is_capturing=lambda: False)
    cuda = SimpleNamespace(Device=device, get_current_stream=lambda: stream)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Produced, from_dlpack=Consumed, cuda=cuda))
    given, expected = first_case("et16-mlp")
    assert_close(load("et16-mlp")(Produced(given, GPU)).read(), expected)
    assert made_current == [GPU, GPU]
    stream.is_capturing = lambda: True
    with pytest.raises(devbound.CaptureError, match="cannot be captured"):
        load("et16-mlp")(Produced(given, GPU))


def test_a_stand_in_for_jax_may_not_narrow_a_result(monkeypatch: pytest.MonkeyPatch) -> None:
    class Converted(Consumed):
        dtype = np.dtype("float32")

    for module in ("jax", "jax.numpy"):
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(Array=Produced, from_dlpack=Converted))
    given, expected = first_case("et16-mlp")
    assert_close(load("et16-mlp")(Produced(given, GPU)).read(), expected)
    monkeypatch.setattr(Converted, "dtype", np.dtype("float16"))
    with pytest.raises(devbound.UnsupportedError, match="float32, which JAX cuts to float16"):
        load("et16-mlp")(Produced(given, GPU))


def test_a_producer_on_the_host_gets_numpy() -> None:
    given, expected = first_case("et16-mlp")

    class OnHost:
        __dlpack__, __dlpack_device__ = given.__dlpack__, given.__dlpack_device__

    result = load("et16-mlp")(OnHost())
    assert isinstance(result, np.ndarray)
    assert_close(result, expected)


def test_a_tensor_of_another_gpu_is_refused() -> None:
    with pytest.raises(devbound.WrongDeviceError, match="input0 is in the memory of GPU 0, but the model is on GPU 1"):
        load("et16-mlp")(Produced(first_case("et16-mlp")[0], 0))


def test_a_bad_index_gives_no_device_result() -> None:
    (given, expected), model = first_case("pt2default-token-lookup"), load("pt2default-token-lookup")
    with pytest.raises(devbound.BadIndexError, match="index out of bounds"):
        model(Produced(given + 10**6, GPU))
    assert_close(model(Produced(given, GPU)), expected)
