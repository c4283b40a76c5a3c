"""The package on models whose operators PyTorch runs. Those exported for a GPU cannot run on simulated_runtime.c."""

import gc
import json
import pickle
import sys
import tempfile
import zipfile
from typing import Any
from unittest import mock

import numpy as np
import torch
from harness import IS_SIMULATED, STAGE, assert_close, model_file, read_cases, run_functions
from package_torch import DEVICE, GPU, arriving_late, assert_results, raises

import devbound

CUSTOM = "pt2default-cpu-custom"
FOR_CPU = [f"pt2default-cpu-{name}" for name in ("custom", "inverse", "statistics", "algebra", "options")]
FOR_GPU = [f"pt2default-{name}" for name in ("custom", "scaled", "inverse", "algebra")]


def load(name: str) -> devbound.Model:
    return devbound.load(model_file(name), GPU, libtorch=True)


def check_on_numpy(model: devbound.Model, name: str) -> None:
    for case in read_cases(name):
        results = model(*case["inputs"])
        for result, expected in zip(results if len(case["outputs"]) > 1 else [results], case["outputs"], strict=True):
            assert_close(result, expected)


def in_place_of_scale(function: Any) -> Any:
    return mock.patch.dict(sys.modules["foreign"].scale._backend_fns, {None: function})


def an_operator_that_pytorch_lacks_is_named() -> None:
    with raises(devbound.UnsupportedError, "example::add_to, example::first.*define them in PyTorch"):
        load(CUSTOM)
    import foreign  # noqa: F401 (It defines them.)


def check_all(names: list[str]) -> None:
    for name in names:
        model = load(name)
        check_on_numpy(model, name)
        for stream in (torch.cuda.default_stream(DEVICE), torch.cuda.Stream(DEVICE)):
            for case in read_cases(name):
                with torch.cuda.stream(stream), torch.autocast("cpu"), torch.autocast("cuda"):
                    results = model(*arriving_late(case["inputs"]))
                stream.synchronize()
                assert_results(results, case["outputs"])
    assert torch.cuda.current_device() == 0


def models_for_the_cpu_match_pytorch() -> None:
    check_all(FOR_CPU)


def models_for_the_gpu_match_pytorch() -> None:
    if IS_SIMULATED:
        print("skipped: the models for the GPU need a real one")
    else:
        check_all(FOR_GPU)


def operators_take_change_and_give_tensors_on_the_gpu() -> None:
    """The model is tests/libraries/foreign.cpp. Its operators only copy on the GPU, so they need no kernel."""

    @torch.library.custom_op("example::add", mutates_args=())
    def add(x: torch.Tensor, addend: int) -> torch.Tensor:
        assert x.device == DEVICE
        return (x.cpu() + addend).repeat_interleave(2).to(DEVICE)[::2]

    @torch.library.custom_op("example::count", mutates_args=("total",))
    def count(total: torch.Tensor) -> None:
        total.copy_(total.cpu() + 1)

    def node(target: str, outputs: int, **inputs: object) -> object:
        named = [{"name": name, "arg": value} for name, value in inputs.items()]
        return {"node": {"target": f"example::{target}", "inputs": named, "outputs": [tensor] * outputs}}

    tensor = {"as_tensor": {"name": "buffer"}}
    size, hundred = {"as_sym_int": {"as_name": "s0"}}, {"as_int": 100}
    nodes = (
        node("add", 1, x=tensor, addend=size),
        node("count", 0, total=tensor),
        node("add", 1, x=tensor, addend=hundred),
    )
    with tempfile.NamedTemporaryFile() as file:
        with zipfile.ZipFile(file.name, "w") as package:
            package.write(STAGE / "lib/model_foreign.so", "data/aotinductor/model/model.so")
            package.writestr("data/aotinductor/model/model_weights.blob", np.int64(5).tobytes())
            package.writestr("data/aotinductor/model/model.wrapper.json", json.dumps({"nodes": nodes}))
        model = devbound.load(file.name, GPU, libtorch=True)
    x = np.arange(3)
    assert [result.tolist() for result in model(x)] == [[3, 4, 5], [106]]
    with torch.cuda.stream(torch.cuda.Stream(DEVICE)):
        assert_results(model(*arriving_late([x])), [x + 3, np.array([107])])
    model.reset()
    assert model(x)[1].tolist() == [106]


def only_a_load_that_asks_for_it_gets_pytorchs_operators() -> None:
    check_on_numpy(pickle.loads(pickle.dumps(load(CUSTOM))), CUSTOM)
    with raises(devbound.UnsupportedError, "libtorch=True"):
        devbound.load(model_file(CUSTOM), GPU)
    with raises(devbound.NotFoundError, "absent"):
        devbound.load("absent.pt2", GPU, libtorch=True)


def an_operator_runs_on_the_models_gpu_and_the_calls_stream() -> None:
    seen, stream, case = [], torch.cuda.Stream(DEVICE), read_cases(CUSTOM)[0]

    def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
        seen.append((torch.cuda.current_device(), torch.cuda.current_stream().cuda_stream))
        return x * factor

    with in_place_of_scale(scale), torch.cuda.stream(stream), torch.cuda.device(0):
        assert_results(load(CUSTOM)(torch.from_numpy(case["inputs"][0])), case["outputs"])
    assert seen == [(GPU, stream.cuda_stream)]


def an_exception_fails_only_its_call() -> None:
    model = load(CUSTOM)
    with in_place_of_scale(lambda *_: 1 / 0), raises(devbound.ModelError, "example::scale: ZeroDivisionError"):
        model(np.zeros((6, 4), np.float32))
    check_on_numpy(model, CUSTOM)


def a_model_that_is_collected_inside_an_operator_is_freed() -> None:
    def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
        others.clear()
        return x * factor

    model = load(CUSTOM)
    gc.collect()
    before = devbound.memory_stats(GPU).in_use_bytes
    others = [devbound.load(model_file("et16-mlp"), GPU)]
    with in_place_of_scale(scale):
        check_on_numpy(model, CUSTOM)
    assert devbound.memory_stats(GPU).in_use_bytes == before


if __name__ == "__main__":
    if "shared-pool" in sys.argv:
        devbound.share_pool_with_torch()
    run_functions(
        an_operator_that_pytorch_lacks_is_named,
        models_for_the_cpu_match_pytorch,
        models_for_the_gpu_match_pytorch,
        operators_take_change_and_give_tensors_on_the_gpu,
        only_a_load_that_asks_for_it_gets_pytorchs_operators,
        an_operator_runs_on_the_models_gpu_and_the_calls_stream,
        an_exception_fails_only_its_call,
        a_model_that_is_collected_inside_an_operator_is_freed,
    )
