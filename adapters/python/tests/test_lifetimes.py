"""Copies, pickles, Ctrl-C and the collector."""

import copy
import gc
import itertools
import pickle
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import pytest
from peer import Produced
from support import GPU, assert_close, cases, first_case, load, path_of

import devbound

PACKAGE = str(Path(devbound.__file__).parent)


def ctrl_c_at_each_point() -> Iterator[Callable[[Callable[[], object]], None]]:
    """Each function runs some work and interrupts it, one point later than the last, until the work gets to its end."""
    for target in itertools.count():
        points = itertools.count()
        yield partial(interrupt, points, target)
        if next(points) <= target:
            assert target > 3
            return


def interrupt(points: Iterator[int], target: int, work: Callable[[], object]) -> None:
    # Python looks for signals as a function starts, and after one has returned.
    def profile(frame: FrameType, event: str, function: Any) -> None:
        is_point = event in ("call", "return") or (event == "c_return" and function.__name__ != "__exit__")
        # It would only print an exception in a generator that is dropped.
        is_lost = frame.f_code.co_name == "<genexpr>"
        if is_point and not is_lost and frame.f_code.co_filename.startswith(PACKAGE) and next(points) == target:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        with suppress(KeyboardInterrupt):
            work()
    finally:
        sys.setprofile(None)


def with_zero_weights(model: devbound.Model) -> None:
    model.update_weights({"0.weight": np.zeros((16, 8), np.float32)})


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_has_the_models_state_and_then_its_own(duplicate: Callable[[Any], Any]) -> None:
    first, second, *_ = cases("pt2-stateful")
    model = load("pt2-stateful")
    model(*first["inputs"])
    for one in (duplicate(model), duplicate(duplicate(model)), duplicate(model.fork()), model):
        assert_close(one(*second["inputs"]), second["outputs"])


def test_a_deep_copy_has_updated_weights() -> None:
    given, model = first_case("et16-mlp")[0], load("et16-mlp")
    with_zero_weights(model)
    assert_close(copy.deepcopy({"model": model})["model"](given), model(given))


def test_a_state_on_the_cpu_is_not_silently_left_out_of_a_copy() -> None:
    model = load("pt2default-cpu-stateful")
    model(first_case("pt2default-cpu-stateful")[0])
    for duplicate in (copy.deepcopy, pickle.dumps):
        with pytest.raises(devbound.UnsupportedError, match="weights on the CPU"):
            duplicate(model)


def test_a_pickle_from_the_first_release_of_the_package_loads() -> None:
    source = pickle.dumps((bytes(path_of("et16-mlp")), {"precision": 2, "flags": 128}), protocol=3)[2:-1]
    # Model(Source(path, options), GPU), with both classes under the names that they had.
    pickled = b"\x80\x03cdevbound._model\nModel\ncdevbound._model\nSource\n%b\x81K%c\x86R." % (source, GPU)
    given = first_case("et16-mlp")[0]
    assert_close(pickle.loads(pickled)(given), load("et16-mlp")(given))


def test_a_pickle_is_refused_once_its_file_holds_another_model(tmp_path: Path) -> None:
    file = shutil.copy(path_of("pt2default-single-row"), tmp_path)
    model = devbound.load(file, GPU)
    pickled = pickle.dumps(model)
    shutil.copy(path_of("pt2default-single-row"), file)
    assert len(pickle.loads(pickled).forward.inputs) == 2
    shutil.copy(path_of("pt2-inplace"), file)
    for use in (lambda: pickle.loads(pickled).forward, lambda: model.load_on(0)):
        with pytest.raises(devbound.InvalidFileError, match="no longer holds the model that was loaded"):
            use()


@pytest.mark.parametrize("name", ["et12-mlp", "et15-mlp"])
def test_a_pickle_is_refused_once_weights_without_a_digest_are_replaced(tmp_path: Path, name: str) -> None:
    folder = Path(shutil.copytree(path_of(name).parent, tmp_path / name))
    pickled = pickle.dumps(devbound.load(folder / "model.pte", GPU))
    [weights] = folder.glob("*.ptd")
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(devbound.InvalidFileError, match="no longer holds the model that was loaded"):
        pickle.loads(pickled)(first_case(name)[0])


@pytest.mark.parametrize("change", ["update", "replace"])
def test_after_ctrl_c_in_a_change_a_pickle_is_refused_or_right(change: str) -> None:
    given = first_case("et16-mlp")[0]
    for run in ctrl_c_at_each_point():
        model, other = load("et16-mlp"), load("et16-mlp")
        with_zero_weights(other)
        work = {"update": partial(with_zero_weights, model), "replace": partial(model.replace, other)}[change]
        run(work)
        try:
            unpickled = pickle.loads(pickle.dumps(model))
        except pickle.PicklingError as error:
            assert "weights were updated" in str(error)
        else:
            assert_close(unpickled(given), model(given))


@pytest.mark.parametrize("making", ["load", "clone", "fork"])
def test_ctrl_c_leaks_no_model(making: str) -> None:
    model = load("pt2-stateful")
    work = partial(load, "pt2-stateful") if making == "load" else getattr(model, making)

    def blocks_in_use() -> int:
        # A call gives back what the last one has retired.
        model.reset()
        model(first_case("pt2-stateful")[0])
        return devbound.memory_stats(GPU).blocks_in_use

    gc.collect()
    blocks_in_use()
    before = blocks_in_use()
    for run in ctrl_c_at_each_point():
        run(work)
    gc.collect()
    assert blocks_in_use() == before


@pytest.mark.parametrize("is_bad", [False, True])
def test_a_pending_call_gives_its_own_outcome_after_ctrl_c(is_bad: bool) -> None:
    (given, expected), model = first_case("pt2default-token-lookup"), load("pt2default-token-lookup")
    for run in ctrl_c_at_each_point():
        pending = model.submit(given + is_bad * 10**6)
        with suppress(devbound.BadIndexError):
            run(pending.result)
        if is_bad:
            with pytest.raises(devbound.BadIndexError, match="index out of bounds"):
                pending.result(timeout=5)
        else:
            assert_close(pending.result(timeout=5), expected)


def test_an_owner_in_a_cycle_can_use_its_model_and_results_as_it_ends() -> None:
    (given, expected), seen = first_case("et16-mlp"), []

    class Owner:
        def __init__(self) -> None:
            self.itself = self
            self.model = load("et16-mlp")
            self.result = self.model(Produced(given, GPU))

        def __del__(self) -> None:
            seen.extend([self.model(given), self.result.numpy()])

    keeps_gpu_open = load("et16-mlp")
    gc.collect()
    before = devbound.memory_stats(keeps_gpu_open.device).blocks_in_use
    Owner()
    gc.collect()
    assert_close(seen, [expected, expected])
    keeps_gpu_open.clone().close()
    assert devbound.memory_stats(GPU).blocks_in_use == before


def test_methods_with_a_buffer_of_one_name_load_once_the_caller_says_how(tmp_path: Path) -> None:
    file = tmp_path / "twice.pt2"
    with zipfile.ZipFile(path_of("pt2-stateful")) as once, zipfile.ZipFile(file, "w") as twice:
        for name, method in itertools.product(once.namelist(), ("one", "other")):
            if "aotinductor/model/" in name:
                twice.writestr(name.replace("aotinductor/model/", f"aotinductor/{method}/"), once.read(name))
    with pytest.raises(
        devbound.InvalidArgumentError, match='state="shared" or state="separate", or name one with method='
    ):
        devbound.load(file, GPU)
    first, second, *_ = cases("pt2-stateful")
    for model, following in (
        (devbound.load(file, GPU, state="shared"), second),
        (devbound.load(file, GPU, state="separate"), first),
    ):
        model.methods["one"](*first["inputs"])
        assert_close(model.methods["other"](*following["inputs"]), following["outputs"])
    alone = devbound.load(file, GPU, method="other")
    assert list(alone.methods) == ["other"]
    assert_close(alone(*first["inputs"]), first["outputs"])
