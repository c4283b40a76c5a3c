"""Tiny models whose inputs have strides or sizes that the library's own checks leave open."""

import torch
from torch import Tensor, nn
from torch.export import Dim

from cases import Model, calls
from features import Function, Tensors

SIZES = (3, 7), (7, 3), (5, 5), (2, 11)


def bounded(*dims: int) -> dict[int, object]:
    return {dim: Dim.DYNAMIC(min=2, max=40) for dim in dims}


def automatic(*dims: int) -> dict[int, object]:
    return dict.fromkeys(dims, Dim.AUTO)


def laid_out(order: tuple[int, ...], *shape: int) -> Tensor:
    """Random values whose dimensions lie in that order, from the outermost in."""
    return torch.empty_permuted(shape, order).normal_()


def scrambled_examples() -> Model:
    """Each input has two strides or more that are dynamic, so that the library's checks leave their order open."""

    def body(_: nn.Module, reduced: Tensor, scaled: Tensor, square: Tensor, plain: Tensor) -> Tensors:
        return reduced.sum(1), scaled * 2, square + 1, plain.permute(2, 0, 1).contiguous()

    def inputs(a: int, b: int) -> Tensors:
        scrambled = laid_out((2, 0, 1), a, b, a + 1), laid_out((1, 0, 2), a, 3, b), laid_out((1, 0, 2), 4, 4, b)
        return *scrambled, torch.randn(a, b, a + 1)

    dynamic = bounded(0, 1, 2), bounded(0, 2), bounded(2), bounded(0, 1, 2)
    return Model(Function(body), calls(inputs(*sizes) for sizes in SIZES), dynamic)


def reinterpreted_input() -> Model:
    """A row-major input that is viewed with two sizes swapped. Its kernel is that of a transposed example."""
    module = Function(lambda _, x: x.view(x.shape[1], x.shape[0], x.shape[2]).sum(0))
    return Model(module, calls(torch.randn(a, b, a + 1) for a, b in SIZES), (bounded(0, 1, 2),))


def derived_sizes() -> Model:
    """The size that the others follow from is not the first, and shares its input with another."""

    def body(_: nn.Module, double: Tensor, base: Tensor, longer: Tensor) -> Tensor:
        return double.view(-1, 2).sum(1) + base + longer[:, 1:]

    batch, length = Dim("batch", min=2, max=9), Dim("length", min=2, max=64)
    inputs = ((torch.randn(2 * b), torch.randn(a, b), torch.randn(a, b + 1)) for a, b in SIZES)
    dynamic = {0: 2 * length}, {0: batch, 1: length}, {0: batch, 1: length + 1}
    return Model(Function(body), calls(inputs), dynamic)


def summed_sizes() -> Model:
    """A mask covers what is cached and what is new. The last input's size has no upper bound."""

    def body(_: nn.Module, past: Tensor, new: Tensor, mask: Tensor, free: Tensor, double: Tensor) -> Tensors:
        return torch.cat([past, new]) * mask, free + double.view(-1, 2).sum(1)

    inputs = (tuple(map(torch.randn, (a, b, a + b, a + 1, 2 * a + 2))) for a, b in SIZES)
    free = Dim("free", min=2)
    return Model(Function(body), calls(inputs), (bounded(0), bounded(0), {0: Dim.AUTO}, {0: free}, {0: 2 * free}))


def like_bounds() -> Model:
    """Both sizes have one range, so only the kernels show which of them the other inputs have first."""

    def body(_: nn.Module, x: Tensor, mask: Tensor, added: Tensor) -> Tensors:
        return (x * mask).sum(1), (x + added).flatten() * 2

    inputs = (tuple(torch.randn(a, b) for _ in range(3)) for a, b in SIZES)
    return Model(Function(body), calls(inputs), (bounded(0, 1),) * 3)


def automatic_sizes() -> Model:
    """With no upper bounds, very many formulas fit each size. The last input is read under a condition."""

    def body(_: nn.Module, x: Tensor, added: Tensor, joined: Tensor) -> Tensors:
        return x + added, torch.cat([x, joined], 2).relu()

    inputs = ((torch.randn(a, b, 4), torch.randn(a, b, 4), torch.randn(a, b, 6)) for a, b in SIZES)
    return Model(Function(body), calls(inputs), (automatic(0, 1, 2),) * 3)


def swapped_sizes() -> Model:
    """The second input's kernel is also that of a row-major one whose first two sizes have changed places."""
    inputs = ((torch.randn(a, b, 4), laid_out((1, 0, 2), a, b, 4)) for a, b in SIZES)
    return Model(Function(lambda _, x, y: x + y), calls(inputs), (automatic(0, 1, 2),) * 2)


def indexed_mask() -> Model:
    """As in transformers, the mask's rows are looked up. So it may have more rows than `x`, but is as wide."""

    def body(_: nn.Module, x: Tensor, mask: Tensor) -> Tensor:
        rows = mask[torch.arange(x.shape[0], device=x.device)]
        return x[:, :, None] * x[:, None, :] + rows[:, None, :]

    inputs = ((torch.randn(a, b), torch.randn(a + number % 2, b)) for number, (a, b) in enumerate(SIZES))
    return Model(Function(body), calls(inputs), (automatic(0, 1),) * 2)
