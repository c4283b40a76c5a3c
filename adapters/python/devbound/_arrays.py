"""What the extension leaves to Python of making a call's results."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _dlpack, _dtypes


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
