"""What the extension leaves to Python of a call's arrays: those that it cannot lend as they are, and making results."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _dlpack, _dtypes
from .errors import InvalidArgumentError, TensorMismatchError

Copies = list[tuple[str, NDArray[Any], NDArray[Any]]]


def lend(array: Any, path: str, device: int, stream: int, copies: Copies) -> object:
    """A DLPack capsule that is ready on `stream`, a plain view of a NumPy subclass, or a copy of a plain array."""
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{path} is a masked array, whose mask a model cannot see; pass its filled()")
    if type(array) is np.ndarray:
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        if _dtypes.code_of(dtype) is None:
            raise TensorMismatchError(f"{path} has the type {array.dtype}, which no model takes")
        copy = array.astype(dtype, order="C")
        copies.append((path, array, copy))
        return copy
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    if hasattr(array, "__dlpack__"):
        return _dlpack.borrow(array, path, device, stream)
    raise TypeError(f"{path} is a {type(array).__name__}, not a NumPy array or one with __dlpack__")


def write_back(copies: Copies) -> None:
    """Gives the caller what the model has changed in place in the copies."""
    for path, original, copy in copies:
        if original.astype(copy.dtype, copy=False).tobytes() != copy.tobytes():
            if not original.flags.writeable:
                raise InvalidArgumentError(f"the model ran and changed {path}, which is read-only; pass a copy")
            original[...] = copy


def empty_on_host(shape: tuple[int, ...], code: int, bits: int) -> NDArray[Any]:
    return np.empty(shape, _dtypes.to_numpy(_dtypes.name_for(code, bits)))


def find_pytorch(array: object) -> type | None:
    """`torch.Tensor`, if this is one."""
    return sys.modules["torch"].Tensor if _dlpack.is_instance(array, "torch", "Tensor") else None


class PytorchAllocator(NamedTuple):
    """Makes tensors of one type on one GPU."""

    # The quickest of PyTorch's public ways. It takes the sizes.
    new_empty: Callable[..., Any]
    # For the one release whose C++ types the extension knows: dlopen's handle, and the number of the type.
    library: int | None = None
    scalar_type: int | None = None


def pytorch_allocator(device: int, code: int, bits: int) -> PytorchAllocator:
    torch, name = sys.modules["torch"], _dtypes.name_for(code, bits)
    new_empty = torch.empty(0, dtype=getattr(torch, name), device=f"cuda:{device}").new_empty
    if not torch.__version__.startswith("2.11."):
        return PytorchAllocator(new_empty)
    library = ctypes.CDLL(torch._C.__file__)
    return PytorchAllocator(new_empty, library._handle, library[f"aoti_torch_dtype_{name}"]())
