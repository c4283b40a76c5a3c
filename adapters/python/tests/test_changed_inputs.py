"""Inputs that a model changes in place, and those that it must leave alone."""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
from peer import Consumed, Produced, ReadOnly
from support import GPU, assert_close, cases, load

import devbound

# Both give 2 * x.add_(y). Only a run shows that the second changes x.
each_model = pytest.mark.parametrize("name", ["pt2-inplace", "pt2default-cpu-inplace"])
ALIASES: dict[str, Callable[[Any], Any]] = {
    "reversed": lambda array: array[::-1],
    "other byte order": lambda array: array.view(">f4"),
    "read-only": lambda array: np.broadcast_to(array, array.shape),
}


def test_a_method_says_which_inputs_it_changes() -> None:
    assert [one.is_changed for one in load("pt2-inplace").forward.inputs] == [True, False]
    assert [one.is_changed for one in load("pt2default-cpu-inplace").forward.inputs] == [None, None]


@each_model
@pytest.mark.parametrize("alias", ALIASES)
@pytest.mark.parametrize("order", [1, -1])
def test_a_changed_input_that_shares_memory_with_another_is_refused(name: str, alias: str, order: int) -> None:
    # It is the same number in both byte orders.
    x = np.full((4, 16), 0x3F3F3F3F, np.uint32).view(np.float32)
    with pytest.raises(devbound.InvalidArgumentError, match="changes input 0 in place, but .*shares memory"):
        load(name)(*[x, ALIASES[alias](x)][::order])
    assert (x.view(np.uint32) == 0x3F3F3F3F).all()


@each_model
def test_a_copied_input_whose_elements_share_memory_is_not_changed(name: str) -> None:
    repeated = np.lib.stride_tricks.as_strided(np.ones(16, ">f4"), (4, 16), (0, 4))
    with pytest.raises(devbound.InvalidArgumentError, match="changes input 0 in place"):
        load(name)(repeated, np.ones((4, 16), np.float32))


@pytest.mark.parametrize("name", ["pt2-dynamic", "pt2default-cpu-scrambled"])
def test_a_write_during_the_call_to_an_input_that_is_only_read_stays(name: str) -> None:
    first, *others, last = cases(name)[0]["inputs"]
    first = first.astype(">f4")

    # Inputs are lent in order, so this stands for a thread that writes once the first has been copied.
    class Writing:
        __dlpack_device__ = last.__dlpack_device__

        def __dlpack__(self, **options: Any) -> object:
            first[...] = 7
            return last.__dlpack__(**options)

    orders = "input0.order = 2, 0, 1; input1.order = 1, 0, 2; input2.order = 1, 0, 2; input3.order = 0, 1, 2"
    load(name, declarations=orders if "scrambled" in name else None)(first, *others, Writing())
    assert (first == 7).all()


@each_model
@pytest.mark.parametrize("dtype", ["=f4", ">f4"])
def test_the_halves_of_a_matrix_are_separate_inputs(name: str, dtype: str) -> None:
    case = cases(name)[0]
    halves = np.hsplit(np.hstack(case["inputs"]).astype(dtype), 2)
    assert_close(load(name)(*halves), case["outputs"])
    assert_close([half.astype("=f4") for half in halves], case["inputs_after"])


@each_model
def test_dlpacks_read_only_flag_is_asked_for_and_kept(name: str) -> None:
    case, model = cases(name)[0], load(name)
    x, y = case["inputs"]
    frozen = ReadOnly(x, GPU)
    with pytest.raises(devbound.InvalidArgumentError, match="changes input 0 in place, but it is read-only"):
        model(frozen, Produced(y, GPU))
    assert_close(frozen.read(), x)
    assert_close(model(Produced(x, GPU), ReadOnly(y, GPU)), case["outputs"])


def test_an_array_of_jaxs_is_never_changed(monkeypatch: pytest.MonkeyPatch) -> None:
    for module in ("jax", "jax.numpy"):
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(Array=Produced, from_dlpack=Consumed))
    with pytest.raises(devbound.InvalidArgumentError, match="changes input 0 in place, but it is read-only"):
        load("pt2-inplace")(*(Produced(array, GPU) for array in cases("pt2-inplace")[0]["inputs"]))
