"""Passes the memory and streams of PyTorch, CuPy and JAX, in one process: frameworks.py native|expandable|async"""

import importlib
import os
import sys
from collections.abc import Callable, Iterator
from ctypes import Structure, addressof, byref, c_int32, c_size_t, c_uint32, c_uint64, c_void_p, sizeof
from dataclasses import dataclass
from functools import partial
from typing import Any

import devbound
import numpy as np
from devbound import _native
from harness import assert_close, run_steps
from support import GPU, Array, Fixture, call_c

ALLOCATORS = {"native": "backend:native", "expandable": "expandable_segments:True", "async": "backend:cudaMallocAsync"}
ARG_VALUE, ARG_POINTER = 1, 2
THREADS = 256
# 48 MiB, so that with expandable segments one argument spans several mappings.
ELEMENTS = 12 << 20

PTX = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry scale(.param .u64 values, .param .u32 factor) {
    .reg .b32 %r<6>;
    .reg .b64 %place;
    mov.u32 %r0, %tid.x;
    mov.u32 %r1, %ctaid.x;
    mad.lo.u32 %r2, %r1, 256, %r0;
    ld.param.u64 %place, [values];
    mad.wide.u32 %place, %r2, 4, %place;
    ld.param.u32 %r3, [factor];
    ld.u32 %r4, [%place];
    mul.lo.u32 %r5, %r4, %r3;
    st.u32 [%place], %r5;
    ret;
}
"""


class LaunchConfig(Structure):
    _fields_ = (("size", c_size_t), ("grid", c_uint32 * 3), ("block", c_uint32 * 3), ("shared_bytes", c_size_t))


class Argument(Structure):
    _fields_ = (("kind", c_int32), ("value", c_void_p), ("size", c_size_t))


@dataclass
class Framework:
    name: str
    upload: Callable[[Array], Any]
    address: Callable[[Any], int]
    download: Callable[[Any], Array]
    stream: Callable[[], int]


def start_frameworks() -> list[Framework]:
    torch, cupy, jax = map(importlib.import_module, ("torch", "cupy", "jax"))
    torch_stream, cupy_stream = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    return [
        Framework(
            "PyTorch",
            upload=lambda array: torch.from_numpy(array).cuda(),
            address=lambda held: held.data_ptr(),
            download=lambda held: held.cpu().numpy(),
            stream=lambda: torch_stream.cuda_stream,
        ),
        Framework("CuPy", cupy.asarray, lambda held: held.data.ptr, cupy.asnumpy, lambda: cupy_stream.ptr),
        Framework(
            "JAX",
            upload=lambda array: jax.device_put(array, jax.devices("gpu")[GPU]).block_until_ready(),
            address=lambda held: held.unsafe_buffer_pointer(),
            # JAX takes its arrays to be constant, and may remember a value. A copy reads the memory.
            download=lambda held: np.asarray(held.copy()),
            stream=lambda: jax.devices("gpu")[GPU].get_stream_for_external_ready_events(),
        ),
    ]


def upload(owner: Framework, array: Array) -> Any:
    held = owner.upload(array)
    # PyTorch and CuPy copy on the default stream, which their other streams do not wait for.
    call_c("synchronize", GPU, None)
    return held


def launch(kernel: c_uint64, owner: Framework, streams: Framework) -> None:
    values, factor, stream = np.arange(ELEMENTS, dtype=np.int32), c_uint32(3), c_void_p(streams.stream())
    held = upload(owner, values)
    config = LaunchConfig(sizeof(LaunchConfig), (ELEMENTS // THREADS, 1, 1), (THREADS, 1, 1))
    arguments = (Argument * 2)(
        Argument(ARG_POINTER, owner.address(held), values.nbytes), Argument(ARG_VALUE, addressof(factor), 4)
    )
    call_c("launch", GPU, kernel, byref(config), arguments, c_size_t(2), stream)
    call_c("synchronize", GPU, stream)
    assert np.array_equal(owner.download(held), values * factor.value)


def described(held: Any) -> _native.Tensors:
    tensors = _native.Tensors(1)
    tensors.set_capsule(0, "the array", held.__dlpack__())
    return tensors


def execute(fixture: Fixture, model: devbound.Model, owner: Framework, streams: Framework) -> None:
    # JAX gives another of its streams each time that it is asked.
    stream = streams.stream()
    for given, expected in fixture.cases():
        inputs, outputs = upload(owner, given), upload(owner, np.full_like(expected, np.nan))
        # The package would choose the stream itself.
        model.forward._program.execute(described(inputs), described(outputs), stream)
        call_c("synchronize", GPU, c_void_p(stream))
        assert_close(owner.download(outputs), expected)


def steps(allocator: str) -> Iterator[tuple[str, Callable[[], None]]]:
    frameworks, fixture = start_frameworks(), Fixture("et16-convnet")
    model, module, kernel = fixture.load(), c_uint64(), c_uint64()
    call_c("module_load_bytes", GPU, PTX, c_size_t(len(PTX)), byref(module))
    call_c("module_get_kernel", GPU, module, b"scale", byref(kernel))
    for owner in frameworks:
        for streams in frameworks:
            pair = f"{owner.name}'s memory on {streams.name}'s stream"
            yield f"launch, {pair}", partial(launch, kernel, owner, streams)
            yield f"execute, {pair}", partial(execute, fixture, model, owner, streams)
    yield from importlib.import_module("pytorch_steps").steps(allocator, fixture)


def main(allocator: str) -> None:
    # The frameworks read these as they are imported.
    os.environ.update(PYTORCH_CUDA_ALLOC_CONF=ALLOCATORS[allocator], XLA_PYTHON_CLIENT_PREALLOCATE="false")
    run_steps(steps(allocator))


if __name__ == "__main__":
    main(*sys.argv[1:])
