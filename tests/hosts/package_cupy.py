"""The package on CuPy's arrays, and then CuPy on devbound's pool. It has CuPy compile nothing."""

from typing import Any
from unittest import TestCase

import cupy
import numpy as np
from harness import assert_close, model_file, read_cases, run_functions

import devbound

GPU = 0
BUSY_BYTES = 1 << 30
raises = TestCase().assertRaisesRegex


def copy(to: Any, source: Any, stream: Any) -> None:
    to.data.copy_from_device_async(source.data, source.nbytes, stream)


def delay(busy: Any, stream: Any) -> None:
    """About 100 ms."""
    for _ in range(300):
        busy.data.memset_async(0, BUSY_BYTES, stream)


def round_trip(name: str, stream: Any) -> bool:
    """Says whether the inputs were still on their way at the call."""
    case, busy = read_cases(name)[0], cupy.empty(BUSY_BYTES, np.uint8)
    with devbound.load(model_file(name), GPU, precision="strict") as model, stream:
        ready = [cupy.asarray(array) for array in case["inputs"]]
        late = [cupy.asarray(np.zeros_like(array)) for array in case["inputs"]]
        # A first call waits for much, which could hide a missing order.
        model(*ready)
        stream.synchronize()
        delay(busy, stream)
        for to, source in zip(late, ready, strict=True):
            copy(to, source, stream)
        was_queued = not stream.done
        results = model(*late)
    # The results outlive their model.
    for result, expected in zip(results if len(case["outputs"]) > 1 else [results], case["outputs"], strict=True):
        assert (type(result), result.device.id, result.dtype) == (cupy.ndarray, GPU, expected.dtype)
        assert_close(result.get(), expected)
    return was_queued


def arrays_make_the_round_trip_behind_queued_work() -> None:
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)):
        for name in ("et16-mlp", "pt2-dynamic", "pt2-index"):
            assert any(round_trip(name, stream) for _ in range(5)), "the work was never still queued"


def a_capture_is_refused_and_stays_valid() -> None:
    values, stream = read_cases("et16-mlp")[0]["inputs"][0], cupy.cuda.Stream(non_blocking=True)
    with devbound.load(model_file("et16-mlp"), GPU) as model, stream:
        given, copied = cupy.asarray(values), cupy.asarray(values * 0)
        stream.synchronize()
        stream.begin_capture()
        with raises(devbound.CaptureError, "cannot be captured"):
            model(given)
        copy(copied, given, stream)
        graph = stream.end_capture()
        graph.launch(stream)
        stream.synchronize()
        assert_close(copied.get(), values)


def arrays_are_in_the_pool() -> None:
    devbound.share_pool_with_cupy()
    first = cupy.asarray(np.arange(1024, dtype=np.int32))
    before = devbound.memory_stats(GPU).in_use_bytes
    assert first.get()[-1] == 1023 and cupy.empty(0).get().size == 0
    del first
    assert devbound.memory_stats(GPU).in_use_bytes == before - 4096
    with raises(devbound.OutOfMemoryError, f"{1 << 42} bytes requested"):
        cupy.empty(1 << 42, np.uint8)
    arrays_make_the_round_trip_behind_queued_work()


def another_stream_does_not_overwrite_a_freed_array_that_is_being_read() -> None:
    ones, busy = np.ones(1 << 16, np.int32), cupy.empty(BUSY_BYTES, np.uint8)
    with cupy.cuda.Stream(non_blocking=True) as reader:
        freed, result = cupy.asarray(ones), cupy.asarray(ones * 0)
        delay(busy, reader)
        copy(result, freed, reader)
    del freed
    with cupy.cuda.Stream(non_blocking=True):
        others = [cupy.asarray(ones * 2) for _ in range(8)]
    cupy.cuda.Device(GPU).synchronize()
    assert (result.get() == 1).all() and all((other.get() == 2).all() for other in others)


if __name__ == "__main__":
    run_functions(
        arrays_make_the_round_trip_behind_queued_work,
        a_capture_is_refused_and_stays_valid,
        arrays_are_in_the_pool,
        another_stream_does_not_overwrite_a_freed_array_that_is_being_read,
    )
