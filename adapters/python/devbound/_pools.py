"""Puts other libraries on devbound's pool."""

import gc
import importlib
from ctypes import byref, c_void_p
from functools import cache
from typing import Any

from . import _native
from ._device import Gpu
from ._library import call, clean_up
from .errors import InvalidArgumentError, OutOfMemoryError, UnsupportedError

_PER_THREAD_STREAM = 2
# PyTorch keeps some blocks for good, and their streams must outlive them.
_lent_to_pytorch: list[Gpu] = []


@cache
def share_pool_with_torch() -> None:
    """Has PyTorch allocate from devbound's pool on every GPU, for good. Call it before PyTorch first uses CUDA."""
    torch = importlib.import_module("torch")
    if not hasattr(torch._C, "_cuda_customAllocator") or torch.version.hip:
        raise UnsupportedError(f"PyTorch {torch.__version__} was built without CUDA")
    # Most of the hooks are not documented, and nothing checks their signatures.
    if not torch.__version__.startswith("2.11."):
        raise UnsupportedError(f"the allocator's hooks are those of PyTorch 2.11, but this is {torch.__version__}")
    if torch.cuda.is_initialized():
        raise InvalidArgumentError("PyTorch has already started CUDA, and keeps its allocator; call this earlier")
    hooks = _native.torch_hooks()
    allocator = torch._C._cuda_customAllocator(hooks.pop("allocate"), hooks.pop("free"))
    for setter, address in hooks.items():
        getattr(allocator, setter)(address)
    torch._C._cuda_changeCurrentAllocator(allocator)


def ready_shared_pool(gpu: Gpu) -> None:
    """For a model whose operators PyTorch runs, and so allocates for."""
    if share_pool_with_torch.cache_info().currsize:
        # Its first block initializes the GPU, which an operator may not do.
        importlib.import_module("torch").empty(1, device=f"cuda:{gpu.ordinal}")
        _lent_to_pytorch.append(gpu)


class _CupyBlock:
    """Freed in the order of the stream that it was allocated on, as in CuPy's own pool."""

    def __init__(self, gpu: Gpu, size: int, stream: Any) -> None:
        # CuPy destroys a stream with its last reference.
        self.gpu, self.stream, self.pointer = gpu, stream, c_void_p()
        call("alloc", gpu.ordinal, size, stream.ptr, byref(self.pointer))

    # The module's names may be gone at exit.
    def __del__(self, clean_up: Any = clean_up, per_thread: int = _PER_THREAD_STREAM) -> None:
        if self.stream.ptr == per_thread or clean_up("free", self.gpu.ordinal, self.pointer, self.stream.ptr):
            clean_up("free_unordered", self.gpu.ordinal, self.pointer)


def share_pool_with_cupy() -> None:
    """Has CuPy allocate new arrays from devbound's pool, on every GPU."""
    cuda = importlib.import_module("cupy").cuda
    gpu_of = cache(Gpu)

    # CuPy's C hook would be quicker, but is given no stream and cannot raise an error.
    def allocate(size: int) -> Any:
        device, stream = cuda.runtime.getDevice(), cuda.get_current_stream()
        try:
            block = _CupyBlock(gpu_of(device), size, stream)
        except OutOfMemoryError:
            # Arrays in cycles may hold enough.
            gc.collect()
            block = _CupyBlock(gpu_of(device), size, stream)
        return cuda.MemoryPointer(cuda.UnownedMemory(block.pointer.value or 0, size, block, device), 0)

    cuda.set_allocator(allocate)
