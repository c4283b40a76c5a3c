"""Results in the GPU's memory, and the exchange of arrays with other libraries."""

import math
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dtypes, _native
from ._device import ordinal_of
from ._dtypes import Dtype, Shape
from ._library import in_range, public
from .errors import CaptureError, UnsupportedError, WrongDeviceError

# DLPack's kinds of device.
CUDA = 2
ON_CPU = 1, 3
ON_GPU = CUDA, 13


class DeviceArray:
    """A complete, row-major result in a GPU's memory. It outlives its model, and any `from_dlpack` takes it."""

    def __init__(self, gpu: _native.Gpu, stream: int, is_private: bool, dtype: Dtype, shape: Shape) -> None:
        self.device = gpu.device
        self.shape = shape
        self.dtype = _dtypes.name_of(dtype)
        self.nbytes: int = math.prod(shape) * dtype[1] // 8
        self._dlpack_dtype = dtype
        # One that is handed out may be used on streams that its consumer never named.
        self._block = _native.Block(gpu, self.nbytes, stream, is_private)

    @public
    def numpy(self) -> NDArray[Any]:
        """A copy on the CPU."""
        array = np.empty(self.shape, _dtypes.to_numpy(self.dtype))
        self._block.download(array)
        return array

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self.device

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
        return self._block.capsule(self._dlpack_dtype, self.shape)

    def __reduce__(self) -> Any:
        raise TypeError("a DeviceArray cannot be pickled or copied; use its numpy()")

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype} {list(self.shape)}, device={self.device})"


@public
def empty(shape: Sequence[int], dtype: str, device: int | str) -> DeviceArray:
    """An array for `out=`, so that a result stays on the GPU for another call. `dtype` is a name such as `float32`."""
    lease = _native.Lease(_native.Gpu(ordinal_of(device)))
    sizes = tuple([in_range("a size", size, 63) for size in shape])
    in_range("the number of elements", math.prod(sizes), 56)
    array = DeviceArray(lease.gpu, lease.stream, False, _dtypes.from_name(dtype), sizes)
    # Its memory may still be in use by earlier work on that stream, and calls on it run on any other.
    lease.synchronize()
    return array


def is_instance(array: object, library: str, kind: str) -> bool:
    """It imports nothing."""
    return isinstance(array, getattr(sys.modules.get(library), kind, ()))


def _made_current(array: object, device: int) -> AbstractContextManager[Any]:
    """CuPy orders an exchange against the current stream of the current GPU."""
    return sys.modules["cupy"].cuda.Device(device) if is_instance(array, "cupy", "ndarray") else nullcontext()


def _export(array: Any, **options: int) -> object:
    """Only a capsule of version 1 can say that the array is read-only. An older producer lacks the keyword."""
    try:
        return array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        return array.__dlpack__(**options)


def check_device(path: str, ordinal: int, device: int) -> None:
    if ordinal != device:
        raise WrongDeviceError(f"{path} is in the memory of GPU {ordinal}, but the model is on GPU {device}")


def borrow(array: Any, path: str, device: int, stream: int) -> object:
    """Has the producer order its work before `stream`, and returns its capsule."""
    kind, ordinal = array.__dlpack_device__()
    if kind == CUDA:
        check_device(path, ordinal, device)
    if kind not in ON_GPU:
        return _export(array)
    with _made_current(array, device):
        # The producer would draw our stream into its capture, which could then not end.
        if is_instance(array, "cupy", "ndarray") and sys.modules["cupy"].cuda.get_current_stream().is_capturing():
            raise CaptureError("a call on CuPy's arrays waits for the GPU, so it cannot be captured")
        # DLPack has 1 for the default stream.
        return _export(array, stream=stream or 1)


def converter_for(array: Any, device: int) -> Callable[[DeviceArray], Any] | None:
    """What makes results of this input's kind, or None if it asks for none on the GPU."""

    def to_cupy(result: DeviceArray) -> Any:
        with _made_current(array, device):
            return sys.modules["cupy"].from_dlpack(result)

    if is_instance(array, "cupy", "ndarray"):
        return to_cupy
    if is_instance(array, "jax", "Array"):
        return _to_jax
    if not hasattr(array, "__dlpack__") or array.__dlpack_device__()[0] not in ON_GPU:
        return None
    return array.__array_namespace__().from_dlpack if hasattr(array, "__array_namespace__") else lambda result: result


def _to_jax(result: DeviceArray) -> Any:
    converted = sys.modules["jax.numpy"].from_dlpack(result)
    if converted.dtype.name != result.dtype:
        raise UnsupportedError(f"a result is {result.dtype}, which JAX cuts to {converted.dtype}; set jax_enable_x64")
    return converted
