"""The package on PyTorch's tensors. It needs none of PyTorch's kernels, so it also runs on simulated_runtime.c."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any
from unittest import TestCase

import numpy as np
import torch
from harness import IS_SIMULATED, assert_close, model_file, read_cases, run_functions

import devbound

# The last, so that where there are several it is not PyTorch's current one.
GPU = devbound.device_count() - 1
DEVICE = torch.device("cuda", GPU)
MODELS = "et16-mlp", "pt2-dynamic", "pt2-index", "pt2-item", "pt2default-python-values"
raises = TestCase().assertRaisesRegex


@cache
def load(name: str) -> devbound.Model:
    return devbound.load(model_file(name), GPU, precision="strict")


def first_case(name: str) -> tuple[Any, Any]:
    case = read_cases(name)[0]
    return torch.from_numpy(case["inputs"][0]), case["outputs"][0]


def delay() -> None:
    """About 50 ms on the current stream. The simulator puts off all work anyway."""
    with torch.cuda.device(DEVICE):
        torch.cuda._sleep(100_000_000)


def arriving_late(arrays: list[Any]) -> list[torch.Tensor]:
    ready = [torch.from_numpy(array).to(DEVICE) for array in arrays]
    late = [torch.from_numpy(np.zeros_like(array)).to(DEVICE) for array in arrays]
    delay()
    return [tensor.copy_(values) for tensor, values in zip(late, ready, strict=True)]


def assert_results(results: Any, expected: list[Any]) -> None:
    for result, values in zip(results if len(expected) > 1 else [results], expected, strict=True):
        if values is None:
            assert result is None
        else:
            assert (type(result), result.device, result.shape) == (torch.Tensor, DEVICE, values.shape)
            assert result.dtype == torch.from_numpy(values).dtype
            assert_close(result.cpu().numpy(), values)


def a_call_follows_the_current_stream() -> None:
    for stream in (torch.cuda.default_stream(DEVICE), torch.cuda.Stream(DEVICE)):
        for name in MODELS:
            # The second time, no first call's waiting can hide a missing order.
            for case in read_cases(name)[:1] * 2:
                with torch.cuda.stream(stream):
                    results = load(name)(*arriving_late(case["inputs"]))
                    pending = load(name).submit(*arriving_late(case["inputs"]))
                    assert_results(results, case["outputs"])
                assert_results(pending.result(), case["outputs"])


def a_call_leaves_its_work_queued_and_its_inputs_may_be_dropped() -> None:
    (given, expected), model = first_case("et16-mlp"), load("et16-mlp")
    with torch.cuda.stream(stream := torch.cuda.Stream(DEVICE)):
        assert_results(model(given.to(DEVICE)), [expected])
        result = model(*arriving_late([given.numpy()]))
        assert IS_SIMULATED or not stream.query()
        # It takes the input's memory.
        torch.zeros_like(given).to(DEVICE)
        assert_results(result, [expected])


def tensors_on_the_host_and_numpy_may_be_mixed_in() -> None:
    case = read_cases("pt2default-python-values")[0]
    x, y, gain, shift = case["inputs"]
    results = load("pt2default-python-values")(x.astype(">f4"), y, gain=torch.from_numpy(gain), shift=shift)
    assert_results(results, case["outputs"])
    assert torch.cuda.current_device() == 0


def a_pinned_tensor_is_read_on_the_current_stream() -> None:
    given, expected = first_case("et16-mlp")
    pinned = torch.empty(given.shape, pin_memory=True).zero_()
    with torch.cuda.stream(torch.cuda.Stream(DEVICE)):
        pinned.copy_(arriving_late([given.numpy()])[0], non_blocking=True)
        assert_results(load("et16-mlp")(pinned), [expected])


def another_librarys_array_is_ordered_before_the_current_stream() -> None:
    class Other:
        def __init__(self, values: Any) -> None:
            self.stream = torch.cuda.Stream(DEVICE)
            with torch.cuda.stream(self.stream):
                [self.tensor] = arriving_late([values])
            self.__dlpack_device__ = self.tensor.__dlpack_device__

        def __dlpack__(self, stream: int) -> Any:
            with torch.cuda.stream(self.stream):
                return self.tensor.__dlpack__(stream=stream)

    case, model = read_cases("pt2-dynamic")[0], load("pt2-dynamic")
    x, y, values = case["inputs"]
    assert_results(model(torch.from_numpy(x).to(DEVICE), Other(y), values), case["outputs"])
    first, _ = model(Other(x), torch.from_numpy(y).to(DEVICE), values)
    assert_close(first.numpy(), case["outputs"][0])


def views_and_parameters_are_shared_and_changed_in_place() -> None:
    case = read_cases("pt2-inplace")[0]
    # Each is transposed, and starts inside its storage.
    wholes = [torch.from_numpy(np.stack([array.T * 0, array.T]).copy()).to(DEVICE) for array in case["inputs"]]
    views = [torch.nn.Parameter(whole[1].t()) for whole in wholes]
    assert_results(load("pt2-inplace")(*views), case["outputs"])
    for whole, expected in zip(wholes, case["inputs_after"], strict=True):
        assert_close(whole.cpu().numpy(), np.stack([expected.T * 0, expected.T]))


def every_type_of_a_model_makes_the_round_trip() -> None:
    model, generator = load("pt2-dtypes"), torch.Generator().manual_seed(0)
    given = [
        torch.randint(2, one.min_shape or (), generator=generator).to(getattr(torch, one.dtype or ""))
        for one in model.forward.inputs
    ]
    results = model(*(tensor.to(DEVICE) for tensor in given))
    assert [str(result.dtype) for result in results] == [f"torch.{one.dtype}" for one in model.forward.outputs]
    for result, from_host in zip(results, model(*given), strict=True):
        assert torch.equal(result.cpu(), from_host.cpu())


def tensors_may_be_empty() -> None:
    rows, values = np.zeros((0, 8), np.float32), np.zeros(0, np.float32)
    for current in (0, GPU):
        with torch.cuda.device(current):
            assert_results(load("pt2-dynamic")(*arriving_late([rows, rows, values])), [rows, values])


def what_dlpack_cannot_say_is_refused() -> None:
    (given, expected), model = first_case("et16-mlp"), load("et16-mlp")
    for tensor, cause in (
        (torch.complex(given, given).conj().imag, "is negated lazily"),
        (torch.complex(given, given).conj(), "is conjugated lazily"),
        (given.to_sparse(), "has no plain memory"),
        (given.to("meta"), "has no plain memory"),
    ):
        with raises(devbound.InvalidArgumentError, f"input0 {cause}"):
            model(tensor)
    if GPU > 0:
        with raises(devbound.WrongDeviceError, f"input0 is in the memory of GPU 0, but the model is on GPU {GPU}"):
            model(given.to("cuda:0"))
    assert_results(model(given), [expected])


def in_new_process(code: str) -> None:
    """For what the package looks up only once."""
    start = "import torch, package_torch as checks"
    subprocess.run([sys.executable, "-c", start + code], cwd=Path(__file__).parent, check=True)


def pytorchs_functions_may_be_wrapped_in_python() -> None:
    in_new_process("""
for name in "is_neg", "is_conj":
    setattr(torch.Tensor, name, lambda tensor, wrapped=getattr(torch.Tensor, name): wrapped(tensor))
checks.what_dlpack_cannot_say_is_refused()""")


def results_are_written_into_out() -> None:
    for name in MODELS:
        case = read_cases(name)[0]
        out = [None if one is None else torch.from_numpy(np.zeros_like(one)).to(DEVICE) for one in case["outputs"]]
        torch.cuda.synchronize(DEVICE)
        with torch.cuda.stream(torch.cuda.Stream(DEVICE)):
            results = load(name)(*arriving_late(case["inputs"]), out=out if len(out) > 1 else out[0])
            assert_results(results, case["outputs"])
        assert list(map(id, results if len(out) > 1 else [results])) == list(map(id, out))
    with raises(devbound.TensorMismatchError, r"output ?0 .*\[7\]"):
        load("et16-mlp")(first_case("et16-mlp")[0].to(DEVICE), out=torch.empty(7, device=DEVICE))


def a_call_that_cannot_be_captured_is_refused_and_the_capture_stays_valid() -> None:
    (given, _), graph = first_case("et16-mlp"), torch.cuda.CUDAGraph()
    model, on_gpu = load("et16-mlp"), given.to(DEVICE)
    with torch.cuda.device(DEVICE), torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        for attempt in (lambda: model.submit(on_gpu), lambda: model(given)):
            with raises(devbound.CaptureError, "capture"):
                attempt()
        copy = on_gpu.clone()
    graph.replay()
    assert torch.equal(copy.cpu(), given)


def a_captured_call_replays_and_check_tells_of_its_bad_index() -> None:
    name, graph = "pt2default-token-lookup", torch.cuda.CUDAGraph()
    (given, expected), model = first_case(name), devbound.load(model_file(name), GPU, check_captured_calls=True)
    tokens = given.to(DEVICE)
    with torch.cuda.device(DEVICE):
        with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
            result = model(tokens)
        tokens.copy_(given + 10**6)
        graph.replay()
        assert result.cpu().isnan().all()
        with raises(devbound.BadIndexError, "index out of bounds"):
            model.check()
        tokens.copy_(given)
        graph.replay()
        assert_results(result, [expected])
        model.check()


def threads_on_one_stream_hear_only_of_their_own_bad_index() -> None:
    (given, expected), model = first_case("pt2default-token-lookup"), load("pt2default-token-lookup")
    good, bad = given.to(DEVICE), (given + 10**6).to(DEVICE)
    failing, following = model.submit(bad), model.submit(good)
    assert_results(following.result(), [expected])
    with raises(devbound.BadIndexError, "index out of bounds"):
        failing.result()

    def call(is_bad: int) -> None:
        if is_bad:
            with raises(devbound.BadIndexError, "index out of bounds"):
                model(bad)
        else:
            assert_results(model(good), [expected])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(call, [0, 1] * 20))


def weights_follow_the_current_stream() -> None:
    given, _ = first_case("et16-mlp")
    with devbound.load(model_file("et16-mlp"), GPU) as model:
        ones = np.ones((16, 8), np.float32)
        model.prepare(given.to(DEVICE))
        model.update_weights({"0.weight": torch.from_numpy(ones * 2)})
        expected = model(given.numpy() / 2)
        with torch.cuda.stream(torch.cuda.Stream(DEVICE)):
            model.update_weights({"0.weight": arriving_late([ones])[0]})
        assert_results(model(given), [expected])


def results_are_pytorchs_own_and_are_freed() -> None:
    def in_use() -> int:
        return devbound.memory_stats(GPU).in_use_bytes + torch.cuda.memory_allocated(DEVICE)

    for name in ("et16-mlp", "pt2-index"):
        model, given = load(name), arriving_late(read_cases(name)[0]["inputs"])
        assert model(*given).untyped_storage().resizable()
        model.submit(*given)
        before = in_use()
        for _ in range(10):
            model(*given)
            model.submit(*given)
        assert in_use() == before


def a_failed_calls_results_are_freed() -> None:
    (given, _), model = first_case("pt2default-token-lookup"), load("pt2default-token-lookup")
    bad = (given + 10**6).to(DEVICE)
    before = torch.cuda.memory_allocated(DEVICE)
    with raises(devbound.BadIndexError, "index out of bounds"):
        model(bad)
    assert torch.cuda.memory_allocated(DEVICE) == before


def results_follow_inference_mode() -> None:
    given, _ = first_case("et16-mlp")
    for is_on in (True, False):
        with torch.inference_mode(is_on):
            assert load("et16-mlp")(given).is_inference() == is_on


def pytorchs_own_exception_says_that_a_result_has_no_room() -> None:
    """Only the second model's run tells its results' sizes."""
    for name in ("et16-mlp", "pt2-index"):
        case = read_cases(name)[0]
        given = [torch.from_numpy(array) for array in case["inputs"]]
        # A new stream has no cached blocks.
        with torch.cuda.stream(torch.cuda.Stream(DEVICE)):
            torch.cuda.empty_cache()
            torch.cuda.set_per_process_memory_fraction(0.0, DEVICE)
            with raises(torch.OutOfMemoryError, "out of memory"):
                load(name)(*given)
            torch.cuda.set_per_process_memory_fraction(1.0, DEVICE)
            assert_results(load(name)(*given), case["outputs"])


if __name__ == "__main__":
    run_functions(
        a_call_follows_the_current_stream,
        a_call_leaves_its_work_queued_and_its_inputs_may_be_dropped,
        tensors_on_the_host_and_numpy_may_be_mixed_in,
        a_pinned_tensor_is_read_on_the_current_stream,
        another_librarys_array_is_ordered_before_the_current_stream,
        views_and_parameters_are_shared_and_changed_in_place,
        every_type_of_a_model_makes_the_round_trip,
        tensors_may_be_empty,
        what_dlpack_cannot_say_is_refused,
        pytorchs_functions_may_be_wrapped_in_python,
        results_are_written_into_out,
        a_call_that_cannot_be_captured_is_refused_and_the_capture_stays_valid,
        a_captured_call_replays_and_check_tells_of_its_bad_index,
        threads_on_one_stream_hear_only_of_their_own_bad_index,
        weights_follow_the_current_stream,
        results_are_pytorchs_own_and_are_freed,
        a_failed_calls_results_are_freed,
        results_follow_inference_mode,
        pytorchs_own_exception_says_that_a_result_has_no_room,
    )
