"""Models with operators that devbound lacks: custom ones, and rare ones of ATen."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cases import Model, calls


@torch.library.custom_op("example::scale", mutates_args=())
def scale(x: Tensor, factor: float) -> Tensor:
    return x * factor


@torch.library.custom_op("example::add_to", mutates_args=("total",))
def add_to(total: Tensor, x: Tensor) -> None:
    total.add_(x)


@torch.library.custom_op("example::pieces", mutates_args=())
def pieces(x: Tensor, rows: Sequence[int]) -> list[Tensor]:
    return [piece.clone() for piece in x.split(list(rows))]


@torch.library.custom_op("example::first", mutates_args=())
def first(
    tensors: Sequence[Tensor | None],
    absent: Tensor | None,
    count: int,
    bounds: Sequence[float],
    flag: bool,
    text: str,
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    """It has an argument of each kind."""
    return next(tensor for tensor in tensors if tensor is not None).clone()


scale.register_fake(lambda x, factor: torch.empty_like(x))
pieces.register_fake(lambda x, rows: [x.new_empty(count, *x.shape[1:]) for count in rows])
first.register_fake(lambda tensors, *_: torch.empty_like(next(each for each in tensors if each is not None)))


class Custom(nn.Module):
    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        total = scale(x + 1, 2.5)
        add_to(total, x)
        head, rest = pieces(total, [1, x.shape[0] - 1])
        same = first([None, rest], None, 7, [0.5, float("inf")], True, "caf\u00e9", torch.float16, x.device)
        return head.sin(), same * 2


class Scaled(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return scale(x.sin(), 2.5).cos()


class Statistics(nn.Module):
    """Imports with lists, numbers, options and several results."""

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        most, where = (x + 1).cummax(1)
        return most * 2, where, x.kthvalue(2).values, x.histc(4, -1, 1), torch.cdist(x, x[:2], p=1), x.median()


class Algebra(nn.Module):
    """Results that are column-major."""

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        factor = x[:4].tril(-1) / 4 + torch.eye(4, device=x.device)
        return torch.cholesky_solve(x.T, factor) + 1, torch.cholesky_inverse(factor).relu()


class Options(nn.Module):
    """Imports with strings, optional tensors and lists, a device, and a tensor to write."""

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        row, index = x[0], torch.tensor([1, 0, 1, 2, 0, 1], device=x.device)
        return (
            torch.searchsorted(row, x.T, side="right", sorter=row.argsort()),
            x[:3].index_reduce(0, index, x, "prod", include_self=False),
            torch.segment_reduce(x, "max", lengths=index[2:4] * 2, unsafe=True, initial=0.25),
            torch.histogram(x, 3, weight=x.abs())[0],
            torch.randperm(5, device=x.device).sort().values,
            x @ x.T,
            nn.functional.conv1d(x[None], x[:2, :, None].repeat(1, 2, 2)[:, :6], x[0, :2], padding=1),
            x[x.new_ones(6, dtype=torch.bool)].sum(0),
        )


class Pooling(nn.Module):
    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        volume = x.repeat(4, 1).reshape(1, 1, -1, 4, 4)
        pooled = nn.functional.adaptive_avg_pool3d(volume, (2, 3, 3))
        return pooled.tanh(), *nn.functional.adaptive_max_pool3d(volume, (2, 3, 3), return_indices=True)


class Inverse(nn.Module):
    """ATen operators that have no import."""

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return torch.fft.irfft(torch.fft.rfft(x + 1)) * 2, torch.linalg.inv(x[:4] / 8 + torch.eye(4, device=x.device))


def on_rows(module: type[nn.Module]) -> Model:
    rows = torch.export.Dim("rows", min=5, max=24)
    return Model(module(), calls(torch.randn(count, 4) for count in (6, 9, 6)), ({0: rows},))


def on_six_rows(module: type[nn.Module]) -> Model:
    return Model(module(), calls(torch.randn(6, 4) for _ in range(3)))
