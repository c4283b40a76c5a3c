"""Makes a call's results, as arrays of the library that its inputs came from."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dlpack, _dtypes, _native
from ._dlpack import DeviceArray
from ._dtypes import Dtype, Shape

Converter = Callable[[DeviceArray], Any]

NUMPY: Converter = DeviceArray.numpy
# PyTorch's allocator makes its results, since a tensor from DLPack would ignore `record_stream`.
PYTORCH = None


def converter_for(arrays: Sequence[Any], device: int) -> Converter | None:
    """What turns a `DeviceArray` into a result. The first array that asks for results on the GPU decides."""
    for array in arrays:
        if _native.is_pytorch(array):
            return PYTORCH if _pytorch_reaches(device) else _to_pytorch_on_cpu
        if type(array) is not np.ndarray and (converter := _dlpack.converter_for(array, device)):
            return converter
    return NUMPY


@cache
def _pytorch_reaches(device: int) -> bool:
    """Whether it can make tensors on that GPU. Its own may be real while ours is simulated."""
    cuda = sys.modules["torch"].cuda
    if not cuda.is_available():
        return False
    return not _is_simulated(_native.device_name(device)) or _is_simulated(cuda.get_device_name(0))


def _is_simulated(name: str) -> bool:
    return name.lower().startswith("simulated")


def _to_pytorch_on_cpu(result: DeviceArray) -> Any:
    torch = sys.modules["torch"]
    tensor = torch.empty(result.shape, dtype=getattr(torch, result.dtype), device="cpu")
    if result.nbytes:
        result._block.download(tensor.view(-1).view(torch.uint8).numpy())
    return tensor


def empty_numpy(dtype: Dtype, shape: Shape) -> NDArray[Any]:
    return np.empty(shape, _dtypes.to_numpy(_dtypes.name_of(dtype)))


@cache
def _new_empty(device: int, dtype: Dtype) -> Callable[..., Any]:
    """The quickest of PyTorch's public ways to make a tensor."""
    torch = sys.modules["torch"]
    return torch.empty(0, dtype=getattr(torch, _dtypes.name_of(dtype)), device=f"cuda:{device}").new_empty


def empty_pytorch(device: int, dtype: Dtype, shape: Shape) -> Any:
    new_empty = _new_empty(device, dtype)
    # PyTorch parses separate sizes faster than a tuple of them, but wants at least one argument.
    return new_empty(*shape) if shape else new_empty(())


def address_of(result: Any) -> int:
    return result._block.address if isinstance(result, DeviceArray) else result.data_ptr()


def fill_cpu_memory(results: Sequence[Any], knows_shapes: bool) -> bool:
    """Whether none of NumPy's results is still to be made, and one of them has elements."""
    made = [result for result in results if result is not None]
    return (knows_shapes or len(made) == len(results)) and any(0 not in result.shape for result in made)
