"""The allocator that CuPy is given, called as CuPy calls it. CuPy itself cannot run on the simulator."""

import gc
import sys
import weakref
from collections.abc import Iterator
from ctypes import c_size_t, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
from peer import cu, new_stream, read
from support import GPU

import devbound

BYTES = 1 << 16


class Stream:
    def __init__(self) -> None:
        self.ptr = new_stream(GPU).value


@pytest.fixture
def cuda(monkeypatch: pytest.MonkeyPatch) -> Iterator[Any]:
    cuda = SimpleNamespace(runtime=SimpleNamespace(getDevice=lambda: GPU), stream=Stream())
    cuda.get_current_stream = lambda: cuda.stream
    cuda.UnownedMemory = lambda ptr, size, owner, device_id: SimpleNamespace(ptr=ptr, owner=owner)
    cuda.MemoryPointer = lambda memory, offset: memory
    cuda.set_allocator = lambda allocator: setattr(cuda, "alloc", allocator)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    gc.collect()
    devbound.share_pool_with_cupy()
    yield cuda
    del cuda.alloc


def fill(pointer: int, value: int, stream: Stream) -> None:
    cu("cuMemsetD8Async", c_uint64(pointer), value, c_size_t(BYTES), c_void_p(stream.ptr))


def test_a_freed_block_goes_at_once_only_to_its_own_stream(cuda: Any) -> None:
    first, memory = cuda.stream, cuda.alloc(BYTES)
    address, in_use = memory.ptr, devbound.memory_stats(GPU).in_use_bytes
    fill(address, 1, first)
    cuda.stream = Stream()
    del memory
    assert devbound.memory_stats(GPU).in_use_bytes == in_use - BYTES
    other = cuda.alloc(BYTES)
    fill(other.ptr, 2, cuda.stream)
    assert (read(other.ptr, BYTES, np.uint8, c_void_p(cuda.stream.ptr)) == 2).all()
    # The simulator would report a race here.
    cu("cuStreamSynchronize", c_void_p(first.ptr))
    address = other.ptr
    del other
    assert cuda.alloc(BYTES).ptr == address


def test_a_block_keeps_its_stream_alive(cuda: Any) -> None:
    memory, stream = cuda.alloc(BYTES), weakref.ref(cuda.stream)
    cuda.stream = None
    assert stream() is not None
    del memory
    assert stream() is None


def test_nothing_is_a_null_pointer(cuda: Any) -> None:
    assert cuda.alloc(0).ptr == 0


def test_cycles_are_collected_before_memory_runs_out(cuda: Any) -> None:
    most = 3 << 30
    memory = cuda.alloc(most)
    with pytest.raises(devbound.OutOfMemoryError, match=f"GPU 1 is out of memory: {most} bytes requested"):
        cuda.alloc(most)
    memory.cycle = memory
    del memory
    assert cuda.alloc(most).ptr
