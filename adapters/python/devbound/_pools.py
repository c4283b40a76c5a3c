"""Puts other libraries on devbound's pool."""

import gc
import importlib
from functools import cache
from typing import Any

from . import _native
from ._library import error_of, public
from .errors import InvalidArgumentError, OutOfMemoryError, UnsupportedError

_PER_THREAD_STREAM = 2
# PyTorch keeps some blocks for good, and their streams must outlive them.
_lent_to_pytorch: list[_native.Gpu] = []


@cache
@public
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
    hooks = dict(_native.TORCH_HOOKS)
    allocator = torch._C._cuda_customAllocator(hooks.pop("allocate"), hooks.pop("free"))
    for setter, address in hooks.items():
        getattr(allocator, setter)(address)
    torch._C._cuda_changeCurrentAllocator(allocator)


def ready_shared_pool(gpu: _native.Gpu) -> None:
    """For a model whose operators PyTorch runs, and so allocates for."""
    if share_pool_with_torch.cache_info().currsize:
        # Its first block initializes the GPU, which an operator may not do.
        importlib.import_module("torch").empty(1, device=f"cuda:{gpu.device}")
        _lent_to_pytorch.append(gpu)


class _CupyBlock:
    """Freed in the order of the stream that it was allocated on, as in CuPy's own pool."""

    def __init__(self, block: _native.Block, stream: Any) -> None:
        self.block = block
        # CuPy destroys a stream with its last reference.
        self.stream = stream

    def __del__(self) -> None:
        # Before the stream.
        del self.block


def share_pool_with_cupy() -> None:
    """Has CuPy allocate new arrays from devbound's pool, on every GPU."""
    cuda = importlib.import_module("cupy").cuda
    gpu_of = cache(_native.Gpu)

    def new_block(device: int, size: int, stream: int) -> _native.Block:
        try:
            return _native.Block(gpu_of(device), size, stream, stream != _PER_THREAD_STREAM)
        except _native.Failure as failure:
            raise error_of("CuPy's allocator", failure) from None

    # CuPy's C hook would be quicker, but is given no stream and cannot raise an error.
    def allocate(size: int) -> Any:
        device = cuda.runtime.getDevice()
        stream = cuda.get_current_stream()
        try:
            block = new_block(device, size, stream.ptr)
        except OutOfMemoryError:
            # Arrays in cycles may hold enough.
            gc.collect()
            block = new_block(device, size, stream.ptr)
        return cuda.MemoryPointer(cuda.UnownedMemory(block.address, size, _CupyBlock(block, stream), device), 0)

    cuda.set_allocator(allocate)
