"""Results in the GPU's memory, and their exchange with other array libraries."""

import math
import sys
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from ctypes import addressof, byref, c_int64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _abi, _dtypes, _native
from ._device import Gpu
from ._library import call, clean_up
from .errors import CaptureError, InvalidArgumentError, WrongDeviceError


class DeviceArray:
    """A complete, row-major result in a GPU's memory. It outlives its model, and any `from_dlpack` takes it."""

    def __init__(self, gpu: Gpu, shape: Sequence[int], dtype: _abi.Dtype, stream: int) -> None:
        self.device, self.shape, self.dtype = gpu.ordinal, tuple(shape), _dtypes.name_of(dtype)
        self.nbytes: int = math.prod(shape) * dtype.bits // 8
        pointer = c_void_p()
        call("alloc", gpu.ordinal, self.nbytes, stream, byref(pointer))
        weakref.finalize(self, _free, gpu, pointer).atexit = False
        strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
        self._gpu = gpu
        self._tensor = _abi.Tensor(pointer, _abi.CUDA, gpu.ordinal, len(shape), dtype, sizes(shape), sizes(strides))

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        with self._gpu.stream() as stream:
            return download(self._gpu, self._tensor, stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _abi.CUDA, self.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        # No stream need wait, since the call had ended before this was handed out.
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"a result can only be shared where it is, on GPU {self.device}; numpy() copies it")
        return _native.make_capsule(addressof(self._tensor), self)

    def __reduce__(self) -> Any:
        raise TypeError("a DeviceArray cannot be pickled or copied; use its numpy()")

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype} {list(self.shape)}, device={self.device})"


def _free(gpu: Gpu, pointer: c_void_p) -> None:
    # A consumer may still have work queued, on streams that it never named.
    clean_up("free_unordered", gpu.ordinal, pointer)


def sizes(values: Sequence[int]) -> Any:
    return (c_int64 * len(values))(*values)


def download(gpu: Gpu, tensor: _abi.Tensor, stream: int) -> NDArray[Any]:
    array = np.empty(tensor.shape[: tensor.ndim], _dtypes.to_numpy(_dtypes.name_of(tensor.dtype)))
    if array.nbytes:
        call("copy", gpu.ordinal, array.ctypes.data, tensor.data, array.nbytes, stream)
    return array


def _library_of(array: Any) -> str:
    for name, kind in (("torch", "Tensor"), ("cupy", "ndarray"), ("jax", "Array")):
        if isinstance(array, getattr(sys.modules.get(name), kind, ())):
            return name
    return ""


def _made_current(library: str, device: int) -> AbstractContextManager[Any]:
    """PyTorch and CuPy order an exchange against the current stream of the current GPU."""
    if library == "torch":
        return sys.modules["torch"].cuda.device(device)
    return sys.modules["cupy"].cuda.Device(device) if library == "cupy" else nullcontext()


def _is_capturing(library: str) -> bool:
    if library == "torch":
        return sys.modules["torch"].cuda.is_current_stream_capturing()
    return library == "cupy" and sys.modules["cupy"].cuda.get_current_stream().is_capturing()


def borrow(array: Any, path: str, device: int, stream: int) -> tuple[_abi.Tensor, object]:
    """Has the producer order its work before `stream`. The tensor lasts as long as the capsule beside it."""
    kind, ordinal = array.__dlpack_device__()
    if kind == _abi.CUDA and ordinal != device:
        raise WrongDeviceError(f"{path} is in the memory of GPU {ordinal}, but the model is on GPU {device}")
    library = _library_of(array)
    if library == "torch":
        if array.is_neg():
            raise InvalidArgumentError(f"{path} is negated lazily, which DLPack cannot say; pass its resolve_neg()")
        array = array.detach()
    if kind in (_abi.CUDA, _abi.CUDA_MANAGED):
        with _made_current(library, device):
            # The producer would draw our stream into its capture, which could then not end.
            if _is_capturing(library):
                raise CaptureError("a call waits for the GPU, so it cannot be captured; use the C interface")
            capsule = array.__dlpack__(stream=stream)
    else:
        capsule = array.__dlpack__()
    return _abi.Tensor.from_address(_native.capsule_tensor(capsule)), capsule


def converter_for(array: Any, device: int) -> Callable[[DeviceArray], Any] | None:
    """What makes results of this input's kind, or None if it asks for none on the GPU."""
    if library := _library_of(array):

        def convert(result: DeviceArray) -> Any:
            with _made_current(library, device):
                return sys.modules["jax.numpy" if library == "jax" else library].from_dlpack(result)

        return convert
    if array.__dlpack_device__()[0] not in (_abi.CUDA, _abi.CUDA_MANAGED):
        return None
    return array.__array_namespace__().from_dlpack if hasattr(array, "__array_namespace__") else lambda result: result
