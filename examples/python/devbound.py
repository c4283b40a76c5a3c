"""The part of devbound's C interface that the examples use, through ctypes. Importing it does not start CUDA."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

CPU, CUDA = 1, 2
DTYPE_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}

library = ctypes.CDLL("libdevbound.so.0")
library.devbound_last_error.restype = c_char_p


class Error(RuntimeError):
    pass


def call(name: str, *arguments: object) -> None:
    """Calls devbound_NAME. A Python int is passed as a C int, so wrap handles, pointers and sizes in their types."""
    if getattr(library, f"devbound_{name}")(*arguments) != 0:
        raise Error(library.devbound_last_error().decode())


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("dtype_code", c_uint8),
        ("dtype_bits", c_uint8),
        ("dtype_lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def tensor(address: int, shape: Sequence[int], dtype: DTypeLike, gpu: int | None = None) -> Tensor:
    """Describes row-major memory on that GPU, or else on the host."""
    element = np.dtype(dtype)
    code = next(code for code, kind in DTYPE_KINDS.items() if kind == element.kind)
    device = (CPU, 0) if gpu is None else (CUDA, gpu)
    return Tensor(address, *device, len(shape), code, 8 * element.itemsize, 1, (c_int64 * len(shape))(*shape))


def device_count() -> int:
    count = c_int32()
    call("device_count", byref(count))
    return count.value


@contextmanager
def initialized(gpu: int) -> Iterator[None]:
    call("init", gpu, None)
    try:
        yield
    finally:
        call("shutdown", gpu)


class Program:
    """A model on an initialized GPU. It ends with `destroy`, or with the GPU's shutdown."""

    def __init__(self, gpu: int, path: str | os.PathLike[str]) -> None:
        self.gpu, self.handle = gpu, c_uint64()
        call("load", gpu, os.fsencode(path), None, byref(self.handle))

    def execute(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], stream: int = 0) -> list[Tensor]:
        """Returns the outputs. Each that was given as an empty `Tensor()` has been allocated."""
        given, results = (Tensor * len(inputs))(*inputs), (Tensor * len(outputs))(*outputs)
        tensors = given, c_size_t(len(inputs)), results, c_size_t(len(outputs))
        call("execute", self.gpu, self.handle, *tensors, c_void_p(stream))
        return list(results)

    def __call__(self, *inputs: Array) -> Array:
        """Runs a model that has one output, from NumPy to NumPy."""
        arrays = [np.asarray(array, np.asarray(array).dtype.newbyteorder("="), order="C") for array in inputs]
        [output] = self.execute([tensor(array.ctypes.data, array.shape, array.dtype) for array in arrays], [Tensor()])
        try:
            result = np.empty(output.shape[: output.ndim], f"{DTYPE_KINDS[output.dtype_code]}{output.dtype_bits // 8}")
            call("copy", self.gpu, c_void_p(result.ctypes.data), c_void_p(output.data), c_size_t(result.nbytes), None)
            return result
        finally:
            call("tensor_release", self.gpu, byref(output), None)

    def destroy(self) -> None:
        call("destroy", self.gpu, self.handle)


@cache
def driver() -> ctypes.CDLL:
    """The CUDA driver that devbound uses."""
    return ctypes.CDLL(os.environ.get("DEVBOUND_DRIVER") or "libcuda.so.1")


def gpus_with_a_context() -> list[int]:
    """Where this process has a primary context, and so takes up memory, by the driver's own account."""

    def has_context(gpu: int) -> bool:
        flags, is_active = c_int32(), c_int32()
        if status := driver().cuDevicePrimaryCtxGetState(gpu, byref(flags), byref(is_active)):
            raise Error(f"cuDevicePrimaryCtxGetState gave the status {status} for GPU {gpu}")
        return bool(is_active.value)

    return list(filter(has_context, range(device_count())))
