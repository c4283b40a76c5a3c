"""Seeded random tensors and calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

import torch
from torch import Tensor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
F16, BF16, F32, F64, C64, C128 = (
    getattr(torch, name) for name in ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
)
Choice = TypeVar("Choice")


@dataclass
class Call:
    """`tolerance` is a share of the largest value, where the type's own is too narrow."""

    operator: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)
    tolerance: float = 0
    # Only these results are compared, and of each only what `defined` leaves of it.
    compared: Sequence[int] = (0,)
    defined: Callable[[int, Tensor], Tensor] = lambda _, result: result
    # A phrase of a refusal that is right too.
    may_refuse: str | None = None
    # Whether PyTorch can work out the results without running the operator.
    has_meta: bool = True
    # Computes the first result from the operator's definition, where PyTorch's kernel does not follow that.
    by_definition: Callable[[], Tensor] | None = None


class Draw(Random):
    def one(self, *choices: Choice) -> Choice:
        return self.choice(choices)

    def chance(self, share: float = 0.5) -> bool:
        return self.random() < share

    def size(self, most: int, empty: float = 0.04) -> int:
        """Small sizes are as likely as large ones."""
        return 0 if self.chance(empty) else round(most ** self.random())

    def shape(self, most: int, ranks: tuple[int, int] = (0, 4), empty: float = 0.04) -> list[int]:
        return [self.size(most, empty) for _ in range(self.randint(*ranks))]

    def values(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        if dtype.is_floating_point or dtype.is_complex:
            return torch.randn(shape, dtype=torch.promote_types(F32, dtype) if dtype.itemsize > 2 else F32).to(
                DEVICE, dtype
            )
        return torch.randint(*((-128, 128) if dtype.is_signed else (0, 2)), shape).to(DEVICE, dtype)

    def scattered(self, values: Tensor, last_stays: bool = False, unit: int = 1) -> Tensor:
        """The same values with their dimensions in any order in memory, with gaps, and from an offset.

        Gaps and the offset are multiples of `unit` elements.
        """
        if self.chance(0.3):
            return values
        order = list(range(values.ndim - last_stays))
        self.shuffle(order)
        strides, stride = [0] * values.ndim, 1 if last_stays or self.chance(0.8) else 2 * unit
        for dim in [values.ndim - 1] * last_stays + order:
            strides[dim] = stride
            stride = -(-stride * max(values.shape[dim], 1) // unit) * unit + unit * self.one(0, 0, 1)
        offset = unit * self.one(0, 0, 1, 3)
        storage = self.values([offset + stride], values.dtype)
        return storage.as_strided(values.shape, strides, offset).copy_(values)

    def tensor(self, shape: Sequence[int], dtype: torch.dtype, last_stays: bool = False, unit: int = 1) -> Tensor:
        return self.scattered(self.values(shape, dtype), last_stays, unit)

    def broadcastable(self, shape: Sequence[int]) -> list[int]:
        return [size if self.chance(0.75) else 1 for size in shape[self.one(0, 0, self.randint(0, len(shape))) :]]


FAMILIES: dict[str, Callable[[Draw], Call]] = {}


def family(draw_call: Callable[[Draw], Call]) -> Callable[[Draw], Call]:
    FAMILIES[draw_call.__name__] = draw_call
    return draw_call
