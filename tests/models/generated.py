"""Models that show much of what Inductor writes into its kernels, at dynamic sizes."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional

from cases import Model, calls
from features import Function

Work = Callable[[nn.Module, Tensor, Tensor], tuple[Tensor, ...]]


def on_images_and_indices(work: Work, *sizes: tuple[int, int, int]) -> Model:
    """Each of `sizes` is the batch, the height and the width of a call."""

    def inputs(batch: int, height: int, width: int) -> tuple[Tensor, Tensor]:
        return torch.randn(batch, 4, height, width), torch.randint(3, (batch, 6))

    batch = Dim("batch", max=64)
    dynamic_shapes = {0: batch, 2: Dim.AUTO, 3: Dim.AUTO}, {0: batch}
    return Model(Function(work), calls(inputs(*each) for each in sizes), dynamic_shapes)


def indexing() -> Model:
    def work(_: nn.Module, x: Tensor, index: Tensor) -> tuple[Tensor, ...]:
        rows = x[:, 0]
        spread = index[..., None].expand(-1, -1, x.shape[3])
        return (
            functional.pad(x, (1, 2, 2, 1), mode="reflect"),
            functional.pad(2 * x, (1, 2, 2, 1), mode="replicate"),
            functional.pad(x + 1, (1, 1, 1, 1), mode="circular"),
            functional.max_pool2d(x, 3, 2, 1),
            functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            functional.interpolate(x, scale_factor=2.0),
            functional.interpolate(x, size=(7, 9), mode="bilinear"),
            x.roll((1, -2), (2, 3)).flip(3),
            torch.cat([rows, 2 * rows[:, 1:], rows[:, :1]], 1),
            rows.unfold(1, 3, 2).sum(-1),
            x.permute(0, 3, 1, 2).reshape(x.shape[0], -1) + 1,
            functional.pixel_shuffle(x, 2).tril(),
            rows.gather(1, spread),
            torch.zeros_like(rows).scatter_add(1, spread, rows[:, :6]),
        )

    return on_images_and_indices(work, (3, 11, 13), (2, 8, 16), (5, 7, 6))


def reductions() -> Model:
    def work(_: nn.Module, x: Tensor, index: Tensor) -> tuple[Tensor, ...]:
        return (
            x.sum(),
            x.amax((2, 3)),
            x.argmax(3),
            x.argmin(1),
            x.flatten(2).softmax(-1),
            x.log_softmax(1),
            x.var((1, 2, 3)),
            x.mean((0, 2, 3)),
            functional.group_norm(x, 2),
            x.prod(1),
            (x > 2).any(2),
            x.double().std(3),
            index.sum(1),
        )

    return on_images_and_indices(work, (3, 11, 13), (2, 8, 16), (2, 67, 70))


def mathematics() -> Model:
    def work(_: nn.Module, x: Tensor, index: Tensor) -> tuple[Tensor, ...]:
        whole, small = (9 * x).long(), (9 * x).to(torch.int8)
        return (
            x.atan() + x.sinh() + x.asinh() + x.erf() + x.cos() + x.abs() ** 0.3 + torch.atan2(x, x + 1),
            x.ceil() + x.trunc() + x.round() + x.sign() + x % 0.5 + x.signbit() + x.isinf(),
            whole // 3 + whole % -5 + (whole << 2) + (whole >> 1) + (whole ^ 3) + ~whole + whole.abs(),
            small * small - 7,
            small.to(torch.uint8) // 3 + index[:, :1, None, None].to(torch.int16),
            functional.gelu(x) + functional.silu(x) + functional.softplus(x),
            x.half(),
            x.bfloat16(),
            x.to(torch.float8_e4m3fn).view(torch.uint8),
            x.double().exp() / 3,
            x.view(torch.int32) >> 23,
            torch.logical_xor(x > 0, x < 1),
        )

    return on_images_and_indices(work, (3, 5, 7), (2, 8, 16))


def constant_tables() -> Model:
    """Its first steps read only weights and sizes, and one of them checks an index."""

    def work(m: nn.Module, x: Tensor) -> Tensor:
        table = m.table[m.order[: x.shape[0]]].tanh()
        return x @ (table.T @ table) + table

    module = Function(work, table=nn.Parameter(torch.randn(64, 16) / 4), order=nn.Buffer(torch.randperm(64)))
    rows = {0: Dim("rows", min=2, max=63)}
    return Model(module, calls(torch.randn(rows, 16) for rows in (60, 9, 33, 50)), dynamic_shapes=(rows,))
