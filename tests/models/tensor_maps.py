"""Models whose kernels read and write through tensor-memory descriptors."""

from typing import Any

import torch
import triton
from torch import Tensor, nn
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from cases import Model, calls
from features import Function, normal_calls, weight

TILE = 32


@triton.jit
def add_tiles(first, second, out, tile: tl.constexpr):  # type: ignore[no-untyped-def]
    corner = [tl.program_id(0) * tile, tl.program_id(1) * tile]
    out.store(corner, first.load(corner) + second.load(corner))


def add(first: Tensor, second: Tensor) -> Tensor:
    if not first.is_cuda:
        return first + second
    out = torch.empty_like(first)
    maps = [TensorDescriptor.from_tensor(tensor, [TILE, TILE]) for tensor in (first, second, out)]
    add_tiles[first.shape[0] // TILE, first.shape[1] // TILE](*maps, TILE)
    return out


def tiled_sums() -> Model:
    """Descriptors of an input, a weight, a buffer that each call updates, a temporary and an output."""

    def body(m: nn.Module, x: Tensor) -> Tensor:
        total: Any = m.total
        # PyTorch 2.11 drops a kernel whose result is read only through its own descriptor, hence the factors.
        total.copy_(add(add(x, m.shift) * 0.5, total))  # type: ignore[arg-type]
        return add(total * 2, x)

    module = Function(body, shift=weight(64, 96))
    module.register_buffer("total", torch.randn(64, 96))
    return Model(module, normal_calls(3, (64, 96)), needs_strict_export=True)


def half_product() -> Model:
    module = Function(lambda m, x: x @ m.matrix, matrix=nn.Parameter((torch.randn(128, 128) / 16).half()))
    return Model(module, calls(torch.randn(128, 128).half() for _ in range(3)))
