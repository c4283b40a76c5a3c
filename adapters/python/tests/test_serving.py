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
from devbound import _native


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


@pytest.mark.parametrize("submits", [False, True])
def test_a_call_does_not_fail_for_output_shapes_from_before_a_replacement(
    submits: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    # No two test models differ so, and so the library's first answer is changed.
    (given, expected), model, answers = first_case("et16-mlp"), load("et16-mlp"), []
    output_shapes = _native.Program.output_shapes

    def wrong_at_first(*arguments: Any) -> Any:
        answers.append(output_shapes(*arguments))
        return answers[-1] if len(answers) > 1 else [((2, 32), (2, 4))]

    monkeypatch.setattr(_native.Program, "output_shapes", wrong_at_first)
    for _ in range(3):
        assert_close(model.submit(given).result() if submits else model(given), expected)
    assert len(answers) == 2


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
