"""Naming a GPU, the load options, the memory limit, state as bytes, and pending calls."""

import asyncio
import pickle
import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import GPU, assert_close, cases, first_case, load, path_of

import devbound

ROOT = Path(__file__).parents[3]


def test_the_version_is_the_librarys() -> None:
    assert subprocess.check_output(["devbound", "--version"], text=True).split() == ["devbound", devbound.__version__]


def test_a_gpu_is_named_by_ordinal_as_in_pytorch_or_by_uuid() -> None:
    uuid = re.findall(r"GPU-[0-9a-f-]{36}", subprocess.check_output(["devbound", "devices"], text=True))[1]
    for name in (np.int64(1), "1", "cuda:1", uuid, uuid.removeprefix("GPU-").upper()):
        assert devbound.load(path_of("et16-mlp"), name).load_on(name).device == 1  # type: ignore[arg-type]
    for wrong in ("cuda", "cpu", "cuda:-1", None):
        with pytest.raises(devbound.InvalidArgumentError, match="devbound.load: device is .*, but must name one GPU"):
            devbound.load(path_of("et16-mlp"), wrong)  # type: ignore[arg-type]
    with pytest.raises(devbound.NoSuchDeviceError):
        devbound.trim("cuda:7")


def test_every_flag_of_the_header_is_a_load_option() -> None:
    flags = re.findall(r"#define DEVBOUND_(LOAD_\w+)", (ROOT / "include/devbound.h").read_text())
    source = Path(devbound.__file__).with_name("_model.py").read_text()
    assert flags and [flag for flag in flags if f"_native.{flag}" not in source] == []


def test_load_options_reach_the_library_and_survive_a_pickle() -> None:
    given, expected = first_case("et16-mlp")
    direct = pickle.loads(pickle.dumps(load("et16-mlp", replay=False, check_weights=False, progress=lambda *_: None)))
    assert_close(direct(given), expected)
    assert direct.statistics().why_not_replayed and direct.statistics().replays == 0
    model = load("pt2-dynamic", max_plans=1, optimize=False, max_concurrency=1, max_scratch_bytes=1 << 20)
    for case in cases("pt2-dynamic"):
        assert_close(model(*case["inputs"]), case["outputs"])
    assert model.statistics().plans == 1 and model.statistics().evictions > 0
    with pytest.raises(devbound.InvalidArgumentError, match="max_plans is 0"):
        load("et16-mlp", max_plans=0)


def test_progress_ends_at_the_total_and_its_exception_fails_the_load() -> None:
    seen: list[tuple[int, int]] = []
    load("et16-mlp", progress=lambda *counts: seen.append(counts))
    assert seen[-1][0] == seen[-1][1] > 0
    with pytest.raises(ZeroDivisionError):
        load("et16-mlp", progress=lambda *_: 1 / 0)


def test_a_memory_limit_holds_before_any_load_until_it_is_lifted() -> None:
    devbound.set_memory_limit("cuda:0", 8 << 20)
    try:
        with pytest.raises(devbound.OutOfMemoryError, match="limit"):
            devbound.empty([16 << 20], "uint8", 0)
    finally:
        devbound.set_memory_limit(0, None)
    assert devbound.empty([16 << 20], "uint8", 0).nbytes == 16 << 20


def test_a_state_moves_as_bytes() -> None:
    first, second, *_ = cases("pt2-stateful")
    model, other = load("pt2-stateful"), load("pt2-stateful")
    model(*first["inputs"])
    other.restore_state_bytes(bytearray(model.save_state_bytes()))
    assert_close(pickle.loads(pickle.dumps(other))(*second["inputs"]), second["outputs"])
    with pytest.raises(devbound.InvalidFileError, match="Model.restore_state_bytes"):
        other.restore_state_bytes(b"no state")


def test_submit_writes_into_arrays_on_the_cpu_and_on_the_gpu() -> None:
    model, (given, expected) = load("et16-mlp"), first_case("et16-mlp")
    with_gaps = np.zeros((*expected.shape, 2), np.float32)[..., 0]
    for out in (with_gaps, devbound.empty(expected.shape, "float32", GPU)):
        assert model.submit(given, out=out).result() is out
        assert_close(out, expected)
    with pytest.raises(devbound.TensorMismatchError, match="output 0"):
        model.submit(given, out=np.zeros(3, np.float32))


def test_a_pending_call_is_awaited_and_says_when_it_is_done() -> None:
    model, (ids, expected) = load("pt2default-token-lookup"), first_case("pt2default-token-lookup")
    good, bad = model.submit(ids), model.submit(ids + 1000)

    async def both() -> Any:
        return await asyncio.gather(good, bad, return_exceptions=True)

    result, failure = asyncio.run(both())
    assert_close(result, expected)
    assert isinstance(failure, devbound.BadIndexError) and good.done() and bad.done()


def test_many_pending_calls_share_a_few_streams_and_keep_their_own_verdicts() -> None:
    model, (ids, expected) = load("pt2default-token-lookup"), first_case("pt2default-token-lookup")
    pending = [model.submit(ids + 1000 * (index % 7 == 0)) for index in range(100)]
    for index, call in reversed(list(enumerate(pending))):
        if index % 7:
            assert_close(call.result(), expected)
        else:
            pytest.raises(devbound.BadIndexError, call.result)
    gpu = devbound._native.Gpu(GPU)
    assert len({lease.stream for lease in [devbound._native.Lease(gpu, True) for _ in range(100)]}) == 32
