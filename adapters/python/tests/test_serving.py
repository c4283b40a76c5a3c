"""State, weights, replacement, and sending a model to another process."""

import pickle
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pytest
from peer import Produced
from support import GPU, assert_close, cases, first_case, in_new_process, load

import devbound


def test_state_is_cloned_forked_reset_and_moved_to_another_gpu(tmp_path: Path) -> None:
    first, second, *_ = cases("pt2-stateful")
    model = load("pt2-stateful")
    model(*first["inputs"])
    model.save_state(tmp_path / "state")
    restored = model.load_on(0)
    restored.restore_state(tmp_path / "state")
    assert_close(model.clone()(*first["inputs"]), first["outputs"])
    for one in (model.fork(), restored, model):
        assert_close(one(*second["inputs"]), second["outputs"])
    model.reset()
    assert_close(model(*first["inputs"]), first["outputs"])


def test_a_seed_repeats_random_numbers() -> None:
    model, draws = load("pt2-random"), []
    for seed in (5, 5, 6):
        model.seed(seed)
        draws.append(model(first_case("pt2-random")[0])[0].tobytes())
    assert draws[0] == draws[1] != draws[2]


def test_a_prepared_model_counts_its_calls() -> None:
    given, model = first_case("et16-mlp")[0], load("et16-mlp")
    assert model.forward.inputs == (devbound.TensorInfo("input0", "float32", (1, 8), (1, 8)),)
    model.prepare(given, concurrency=2)
    assert (model.statistics().plans, model.statistics().calls) == (1, 0)
    model(given)
    assert model.statistics().replays == 1


@pytest.mark.parametrize("on_gpu", [False, True])
def test_new_weights_change_the_results_and_stop_pickling(on_gpu: bool) -> None:
    given, model = first_case("et16-mlp")[0], load("et16-mlp")
    assert model.weights()["0.weight"] == devbound.Weight("float32", (16, 8), is_state=False, why_fixed=None)
    without_input, zeros = model(given * 0), np.zeros((16, 8), np.float32)
    assert not np.allclose(model(given), without_input)
    model.update_weights({"0.weight": Produced(zeros, GPU) if on_gpu else zeros})
    assert_close(model(given), without_input)
    with pytest.raises(devbound.NotFoundError, match="absent"):
        model.update_weights({"absent": given})
    with pytest.raises(devbound.NotFoundError, match="absent.safetensors"):
        model.update_weights("absent.safetensors")
    with pytest.raises(pickle.PicklingError, match="weights were updated"):
        pickle.dumps(model.clone())


def test_a_replacement_takes_over() -> None:
    (given, expected), model, replacement = first_case("et16-mlp"), load("et16-mlp"), load("et16-mlp")
    model.update_weights({name: np.zeros(weight.shape, weight.dtype) for name, weight in model.weights().items()})
    method = model.forward
    assert not np.allclose(model(given), expected, atol=1e-2)
    assert_close(replacement(given), expected)
    model.replace(replacement)
    assert_close(method(given), expected)
    assert_close(model(given), expected)
    with pytest.raises(devbound.InvalidHandleError, match="closed"):
        replacement(given)


def test_a_call_does_not_fail_for_output_shapes_from_before_a_replacement() -> None:
    # No two test models differ so, and so the library's first answer is changed.
    code = """
import ctypes, support
from ctypes import CFUNCTYPE, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from devbound import _call, _library, _native
real = CFUNCTYPE(c_void_p, c_uint32)(_library.GET_API)(2)
size = c_size_t.from_address(real).value
table = (c_void_p * (size // 8)).from_buffer_copy(ctypes.string_at(real, size))
address = ctypes.cast(_library._library.devbound_program_output_shapes, c_void_p).value
Function, answers = CFUNCTYPE(c_int32, c_int32, c_uint64, c_void_p, c_size_t, c_void_p, c_size_t), []
@Function
def output_shapes(*arguments):
    answers.append(Function(address)(*arguments))
    c_int64.from_address(arguments[4] + 8).value += len(answers) == 1
    return answers[-1]
table[list(table).index(address)] = ctypes.cast(output_shapes, c_void_p)
get_api = CFUNCTYPE(c_void_p, c_uint32)(lambda version: ctypes.addressof(table))
_native.bind(ctypes.cast(get_api, c_void_p).value, _call.HELPERS)
(given, expected), model = support.first_case("et16-mlp"), support.load("et16-mlp")
for _ in range(3):
    support.assert_close(model(given), expected)
print(len(answers))"""
    assert in_new_process(code) == "2\n"


def run_on(model: devbound.Model, gpu: int, given: Any) -> Any:
    with model.load_on(gpu) as here:
        return here(given)


def test_joblib_workers_load_a_model_that_they_are_sent() -> None:
    (given, expected), model = first_case("et16-mlp"), load("et16-mlp")
    results = joblib.Parallel(n_jobs=2)(joblib.delayed(run_on)(model, gpu, given) for gpu in (0, 1))
    assert_close(results, [expected, expected])
    assert_close(pickle.loads(pickle.dumps(model))(given), expected)


@pytest.mark.parametrize("ending", ["model.close()", "del model"])
def test_a_worker_has_a_context_only_on_the_gpu_that_it_names_and_until_the_models_end(ending: str) -> None:
    code = f"""
import ctypes, pickle, peer, support
def print_contexts():
    for gpu in (0, 1):
        flags, is_active = ctypes.c_int(), ctypes.c_int()
        peer.cu("cuDevicePrimaryCtxGetState", gpu, ctypes.byref(flags), ctypes.byref(is_active))
        print(is_active.value)
model = pickle.loads({pickle.dumps(load("et16-mlp"))!r}).load_on(0)
model(support.first_case("et16-mlp")[0])
print_contexts()
{ending}
print_contexts()"""
    assert in_new_process(code).split() == ["1", "0", "0", "0"]
