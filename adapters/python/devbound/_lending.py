"""The inputs of a call that the extension cannot lend as they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _abi, _dlpack, _dtypes
from .errors import TensorMismatchError


def _may_repeat(array: NDArray[Any]) -> bool:
    """Whether two of its elements may be in one place."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * max(size - 1, 0)
    return False


def _on_host(array: Any) -> NDArray[Any] | None:
    """A view of another library's array too, if NumPy can make one."""
    if isinstance(array, np.ndarray):
        return array
    if _dlpack.is_instance(array, "torch", "Tensor"):
        array = array.detach()
    try:
        return np.from_dlpack(array) if array.__dlpack_device__()[0] in (_abi.CPU, _abi.CUDA_HOST) else None
    except (AttributeError, BufferError, RuntimeError, TypeError):
        return None


class Lender:
    """For one call. The library sees only the copies, so what it would check of their originals is checked here."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[NDArray[Any], NDArray[Any]]] = {}
        self._read_only: set[int] = set()
        # The bytes before the run, of each copy that the model may change.
        self._before: dict[int, bytes] = {}

    def lend(self, index: int, array: Any, path: str, device: int, stream: int) -> object:
        """A DLPack capsule that is ready on `stream`, a plain view of a NumPy subclass, or a copy of a plain array."""
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{path} is a masked array, whose mask a model cannot see; pass its filled()")
        if isinstance(array, np.generic) or _dlpack.is_instance(array, "jax", "Array"):
            self._read_only.add(index)
        if type(array) is np.ndarray:
            return self._copy(index, array, path)
        if isinstance(array, np.ndarray | np.generic):
            return np.asarray(array)
        if hasattr(array, "__dlpack__"):
            return _dlpack.borrow(array, path, device, stream)
        raise TypeError(f"{path} is a {type(array).__name__}, not a NumPy array or one with __dlpack__")

    def _copy(self, index: int, array: NDArray[Any], path: str) -> NDArray[Any]:
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        if _dtypes.code_of(dtype) is None:
            raise TensorMismatchError(f"{path} has the type {array.dtype}, which no model takes")
        copy = array.astype(dtype, order="C")
        self._copies[index] = array, copy
        if not array.flags.writeable or _may_repeat(array):
            self._read_only.add(index)
        return copy

    def before_run(self, arrays: Sequence[Any], is_changed: Sequence[bool | None]) -> tuple[int, ...]:
        """Gives the inputs in which a change could not be kept."""
        for index, (original, copy) in self._copies.items():
            for other, array in enumerate(arrays):
                matters = other != index and (is_changed[index], is_changed[other]) != (False, False)
                if matters and (view := _on_host(array)) is not None and np.shares_memory(original, view):
                    self._read_only |= {index, other}
            if is_changed[index] is not False:
                self._before[index] = copy.tobytes()
        return tuple(self._read_only)

    def after_run(self) -> None:
        """Gives the caller what the model has changed in the copies."""
        for index, before in self._before.items():
            original, copy = self._copies[index]
            if copy.tobytes() != before:
                original[...] = copy
