"""Another array library, as far as DLPack goes. It uses the driver itself, and none of the package's structs."""

import ctypes
import os
import struct
from ctypes import byref, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

driver = ctypes.CDLL(os.environ["DEVBOUND_DRIVER"])
python = ctypes.PyDLL(None)
python.PyCapsule_New.restype, python.PyCapsule_GetPointer.restype = ctypes.py_object, c_void_p
NAME, USED_NAME = b"dltensor", b"used_dltensor"
MANAGED_TENSOR = struct.Struct("PiiiBBHPPQPP")
KINDS = {"i": 0, "u": 1, "f": 2, "b": 6}
NON_BLOCKING = 1
VERSIONED_NAME = b"dltensor_versioned"
READ_ONLY = 1


def cu(name: str, *arguments: object) -> None:
    assert getattr(driver, name)(*arguments) == 0, name


def new_stream(gpu: int) -> c_void_p:
    context, stream = c_void_p(), c_void_p()
    cu("cuInit", 0)
    cu("cuDevicePrimaryCtxRetain", byref(context), gpu)
    cu("cuCtxSetCurrent", context)
    cu("cuStreamCreate", byref(stream), NON_BLOCKING)
    return stream


class Produced:
    """Its values are still queued on its own stream. The simulator runs them only for work that waits for it."""

    def __init__(self, values: Any, gpu: int, orders_streams: bool = True) -> None:
        self.values, self.gpu, self.orders_streams = values, gpu, orders_streams
        self.stream, self.pointer, pinned, size = new_stream(gpu), c_uint64(), c_void_p(), c_size_t(values.nbytes or 1)
        cu("cuMemAlloc_v2", byref(self.pointer), size)
        cu("cuMemHostAlloc", byref(pinned), size, 0)
        ctypes.memmove(pinned, values.tobytes(), values.nbytes)
        cu("cuMemcpyHtoDAsync_v2", self.pointer, pinned, size, self.stream)
        self.shape = np.array(values.shape, np.int64)
        dtype = KINDS[values.dtype.kind], 8 * values.itemsize, 1
        fields = self.pointer.value, 2, gpu, values.ndim, *dtype, self.shape.ctypes.data, 0, 0, 0, 0
        self.managed = ctypes.create_string_buffer(MANAGED_TENSOR.pack(*fields))

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, self.gpu

    def __dlpack__(self, *, stream: int) -> object:
        if self.orders_streams:
            event = c_void_p()
            cu("cuEventCreate", byref(event), 2)
            cu("cuEventRecord", event, self.stream)
            cu("cuStreamWaitEvent", c_void_p(stream), event, 0)
            cu("cuEventDestroy_v2", event)
        return python.PyCapsule_New(self.managed, NAME, None)

    def read(self) -> Any:
        return read(self.pointer.value, self.values.shape, self.values.dtype, self.stream)


class ReadOnly(Produced):
    """It says so only to a consumer that asks for version 1."""

    def __dlpack__(self, *, stream: int, max_version: tuple[int, int] | None = None) -> object:
        unversioned = super().__dlpack__(stream=stream)
        if max_version is None:
            return unversioned
        self.versioned = ctypes.create_string_buffer(struct.pack("IIPPQ", 1, 0, 0, 0, READ_ONLY) + self.managed.raw)
        return python.PyCapsule_New(self.versioned, VERSIONED_NAME, None)


def read(pointer: int, shape: Any, dtype: Any, stream: c_void_p) -> Any:
    values = np.empty(shape, dtype)
    cu("cuMemcpyDtoHAsync_v2", c_void_p(values.ctypes.data), c_uint64(pointer), c_size_t(values.nbytes), stream)
    cu("cuStreamSynchronize", stream)
    return values


class Consumed:
    """Takes over a float32 array, for a stream of its own."""

    def __init__(self, array: Any) -> None:
        self.stream = new_stream(array.__dlpack_device__()[1])
        capsule = ctypes.py_object(array.__dlpack__(stream=self.stream.value, max_version=(1, 0)))
        self.managed = python.PyCapsule_GetPointer(capsule, NAME)
        python.PyCapsule_SetName(capsule, USED_NAME)
        fields = MANAGED_TENSOR.unpack(ctypes.string_at(self.managed, MANAGED_TENSOR.size))
        self.pointer, kind, self.gpu, ndim, code, bits, lanes, shape, strides, offset, _, self.deleter = fields
        assert (kind, code, bits, lanes, offset) == (2, 2, 32, 1, 0)
        self.shape, self.strides = (tuple((ctypes.c_int64 * ndim).from_address(at)) for at in (shape, strides))

    def read(self) -> Any:
        return read(self.pointer, self.shape, np.float32, self.stream)

    def delete(self) -> None:
        ctypes.CFUNCTYPE(None, c_void_p)(self.deleter)(self.managed)
