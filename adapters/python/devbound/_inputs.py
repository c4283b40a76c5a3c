"""Describes a caller's arrays to the C interface."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _abi, _dlpack, _dtypes
from .errors import InvalidArgumentError


def describe(array: NDArray[Any], path: str) -> _abi.Tensor:
    dtype = _dtypes.from_numpy(array.dtype, path)
    strides = _dlpack.sizes([stride // array.itemsize for stride in array.strides])
    return _abi.Tensor(array.ctypes.data, _abi.CPU, 0, array.ndim, dtype, _dlpack.sizes(array.shape), strides)


def _can_be_lent(array: NDArray[Any]) -> bool:
    # Nothing says which inputs a model changes, so read-only memory is never lent.
    has_whole_strides = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    return array.dtype.isnative and array.flags.writeable and has_whole_strides


class Inputs:
    """Keeps all that `tensors` points to alive."""

    def __init__(self, arrays: Mapping[str, Any], device: int, stream: int) -> None:
        self.tensors = (_abi.Tensor * len(arrays))()
        self.convert: Callable[[_dlpack.DeviceArray], Any] | None = None
        self._owners: list[object] = []
        self._copies: list[tuple[str, NDArray[Any], NDArray[Any]]] = []
        for index, (path, array) in enumerate(arrays.items()):
            if isinstance(array, np.ma.MaskedArray):
                raise TypeError(f"{path} is a masked array, whose mask a model cannot see; pass its filled()")
            if isinstance(array, np.ndarray | np.generic):
                self.tensors[index] = self._lend(np.asarray(array), path)
            elif hasattr(array, "__dlpack__"):
                self.tensors[index], capsule = _dlpack.borrow(array, path, device, stream)
                self._owners.append(capsule)
                self.convert = self.convert or _dlpack.converter_for(array, device)
            else:
                raise TypeError(f"{path} is a {type(array).__name__}, not a NumPy array or one with __dlpack__")

    def _lend(self, array: NDArray[Any], path: str) -> _abi.Tensor:
        _dtypes.from_numpy(array.dtype, path)
        if not _can_be_lent(array):
            original, array = array, array.astype(array.dtype.newbyteorder("="), order="C")
            self._copies.append((path, original, array))
        self._owners.append(array)
        return describe(array, path)

    def write_back(self) -> None:
        """Gives the caller what the model has changed in place in the copies."""
        for path, original, copy in self._copies:
            if original.astype(copy.dtype, copy=False).tobytes() != copy.tobytes():
                if not original.flags.writeable:
                    raise InvalidArgumentError(f"the model ran and changed {path}, which is read-only; pass a copy")
                original[...] = copy
