"""Describes a caller's arrays to the library, through a copy where it cannot take one as it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dlpack, _dtypes, _native
from .errors import TensorMismatchError


def stream_for(lease: _native.Lease, arrays: Sequence[Any], makes_pytorch_results: bool = False) -> int:
    """PyTorch's current stream if PyTorch takes part on the GPU, and otherwise the lease's."""
    if makes_pytorch_results or any(_native.is_pytorch(array) and array.is_cuda for array in arrays):
        return _native.pytorch_stream(lease.gpu.device)
    return lease.stream


def _may_repeat(array: NDArray[Any]) -> bool:
    """Whether two of its elements may be in one place."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * max(size - 1, 0)
    return False


def on_cpu(array: Any) -> NDArray[Any] | None:
    """A view of another library's array too, if NumPy can make one."""
    if isinstance(array, np.ndarray):
        return array
    try:
        if _native.is_pytorch(array):
            return np.from_dlpack(array.detach()) if array.is_cpu else None
        return np.from_dlpack(array) if array.__dlpack_device__()[0] in _dlpack.ON_CPU else None
    except (AttributeError, BufferError, RuntimeError, TypeError):
        return None


class Loan:
    """Arrays that are lent to one call, and ready on its stream. A None stays an empty descriptor."""

    def __init__(self, lease: _native.Lease, stream: int, arrays: Sequence[Any], paths: Sequence[str]) -> None:
        self.tensors = _native.Tensors(len(arrays))
        self._arrays = arrays
        self._paths = paths
        self._copies: dict[int, tuple[NDArray[Any], NDArray[Any]]] = {}
        # The bytes before the run, of each copy that the model may change.
        self._before: dict[int, bytes] = {}
        for index, array in enumerate(arrays):
            if array is not None:
                self._lend(lease, stream, index, array, paths[index])

    def _lend(self, lease: _native.Lease, stream: int, index: int, array: Any, path: str) -> None:
        if type(array) is np.ndarray:
            self._lend_numpy(index, array, path)
        elif isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{path} is a masked array, whose mask a model cannot see; pass its filled()")
        elif isinstance(array, np.ndarray | np.generic):
            self._lend_numpy(index, np.asarray(array), path)
        elif _native.is_pytorch(array):
            self.tensors.set_pytorch(index, path, array)
            if array.is_cuda:
                _dlpack.check_device(path, array.get_device(), lease.gpu.device)
        elif hasattr(array, "__dlpack__"):
            if stream != lease.stream:
                # The other library's wait would break it.
                lease.refuse_capture(stream)
            self.tensors.set_capsule(index, path, _dlpack.borrow(array, path, lease.gpu.device, stream))
        else:
            raise TypeError(f"{path} is a {type(array).__name__}, not a NumPy array or one with __dlpack__")
        if isinstance(array, np.generic) or _dlpack.is_instance(array, "jax", "Array"):
            self.tensors.mark_read_only(index)

    def _lend_numpy(self, index: int, array: NDArray[Any], path: str) -> None:
        dtype = _dtypes.from_numpy(array.dtype)
        if dtype and self.tensors.set_buffer(index, path, array, dtype):
            return
        native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        if (dtype := _dtypes.from_numpy(native)) is None:
            raise TensorMismatchError(f"{path} has the type {array.dtype}, which no model takes")
        copy = array.astype(native, order="C")
        self._copies[index] = array, copy
        self.tensors.set_buffer(index, path, copy, dtype)
        if not array.flags.writeable or _may_repeat(array):
            self.tensors.mark_read_only(index)

    def refuse_copies(self) -> None:
        """For results, which are written where they are."""
        for index in self._copies:
            raise TensorMismatchError(f"{self._paths[index]} has another byte order, or elements that are not aligned")

    def before_run(self, is_changed: Sequence[bool | None]) -> None:
        """The library sees only the copies, so it cannot tell which originals share memory. It refuses a call that
        would change a tensor that is marked here."""
        for index, (original, copy) in self._copies.items():
            for other, array in enumerate(self._arrays):
                matters = other != index and (is_changed[index], is_changed[other]) != (False, False)
                if matters and (view := on_cpu(array)) is not None and np.shares_memory(original, view):
                    self.tensors.mark_read_only(index)
                    self.tensors.mark_read_only(other)
            if is_changed[index] is not False:
                self._before[index] = copy.tobytes()

    def after_run(self) -> None:
        """Gives the caller what the model has changed in the copies."""
        for index, before in self._before.items():
            original, copy = self._copies[index]
            if copy.tobytes() != before:
                original[...] = copy
