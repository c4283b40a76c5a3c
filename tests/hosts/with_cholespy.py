"""Interleaves devbound with cholespy's CUDA solver in one process: with_cholespy.py devbound|cholespy (which starts)

cholespy retains GPU 0's primary context and makes it current for itself. Its arrays come straight from the driver here,
so that no third library has a hand in the thread's context.
"""

import ctypes
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_size_t, c_void_p

import cholespy
import numpy as np
from harness import assert_close
from support import GPU, Array, Fixture, cu, current_context

ROWS = 64
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
CAPSULE_NAME = b"dltensor"
# DLPack's DLManagedTensor, and its codes.
MANAGED_TENSOR = struct.Struct("PiiiBBHPPQPP")
CUDA = 2
KINDS = {"i": 0, "f": 2}


@contextmanager
def in_primary_context() -> Iterator[None]:
    """The retain is never undone, since it is what keeps the arrays."""
    context = c_void_p()
    cu("cuDevicePrimaryCtxRetain", byref(context), GPU)
    cu("cuCtxPushCurrent_v2", context)
    yield
    cu("cuCtxSynchronize")
    cu("cuCtxPopCurrent_v2", byref(context))


@contextmanager
def context_unchanged() -> Iterator[None]:
    before = current_context()
    yield
    assert current_context() == before, "devbound changed the thread's context"


class DeviceArray:
    def __init__(self, values: Array) -> None:
        self.values, self.address = values, c_void_p()
        with in_primary_context():
            cu("cuMemAlloc_v2", byref(self.address), c_size_t(values.nbytes))
            cu("cuMemcpyHtoD_v2", self.address, c_void_p(values.ctypes.data), c_size_t(values.nbytes))
        self.shape = np.array(values.shape, np.int64)
        dtype = KINDS[values.dtype.kind], 8 * values.itemsize, 1
        fields = self.address.value, CUDA, GPU, values.ndim, *dtype, self.shape.ctypes.data, 0, 0, 0, 0
        self.managed = ctypes.create_string_buffer(MANAGED_TENSOR.pack(*fields))

    def __dlpack__(self, **_options: object) -> object:
        return new_capsule(ctypes.addressof(self.managed), CAPSULE_NAME, None)

    def download(self) -> Array:
        result = np.empty_like(self.values)
        with in_primary_context():
            cu("cuCtxSynchronize")
            cu("cuMemcpyDtoH_v2", c_void_p(result.ctypes.data), self.address, c_size_t(result.nbytes))
        return result


class Solver:
    def __init__(self) -> None:
        self.matrix = 4 * np.eye(ROWS) - np.eye(ROWS, k=1) - np.eye(ROWS, k=-1)
        self.random = np.random.default_rng(0)
        rows, columns = (indices.astype(np.int32) for indices in self.matrix.nonzero())
        self.entries = [DeviceArray(part) for part in (rows, columns, self.matrix[rows, columns])]
        self.solver = cholespy.CholeskySolverF(ROWS, *self.entries, cholespy.MatrixType.COO)

    @contextmanager
    def solving(self) -> Iterator[None]:
        known = self.random.standard_normal(ROWS, np.float32)
        given, found = DeviceArray(known), DeviceArray(np.zeros_like(known))
        self.solver.solve(given, found)
        yield
        assert_close(found.download(), np.linalg.solve(self.matrix, known))


def main(first: str) -> None:
    cu("cuInit", 0)
    fixture, solver = Fixture("et16-mlp"), None
    if first == "cholespy":
        solver = Solver()
        with solver.solving():
            pass
        print("cholespy is right on its own")
    # The second time round, cholespy has been through the shutdown that closing the only model brings.
    for _ in range(2):
        with context_unchanged():
            model = fixture.load()
            fixture.check(model)
        solver = solver or Solver()
        for _ in range(3):
            with solver.solving(), context_unchanged():
                fixture.check(model)
        with solver.solving(), context_unchanged():
            model.close()
    print(f"both are right; cholespy leaves {'a' if current_context() else 'no'} context current")


if __name__ == "__main__":
    main(*sys.argv[1:])
