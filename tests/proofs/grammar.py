"""What a random model is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import TypeVar

import torch
from torch import Tensor, nn

Choice = TypeVar("Choice")
Sizes = Mapping[str, int]
# A fixed size, the name of a dynamic one, or a size that follows from those.
Size = int | str | Callable[[Sizes], int]
Stage = Callable[[Tensor], Tensor]

FLOATS = torch.float32, torch.float32, torch.float32, torch.float16, torch.bfloat16, torch.float64
NUMBERS = *FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8


class Draw(Random):
    def one(self, *choices: Choice) -> Choice:
        return self.choice(choices)

    def chance(self, share: float = 0.5) -> bool:
        return self.random() < share

    def size(self, dynamic: str, fixed: int) -> Size:
        return dynamic if self.chance() else fixed

    def shape(self, least_rank: int = 1, most_rank: int = 3) -> list[Size]:
        """With one dynamic size at least."""
        names = "abcd"[: self.randint(least_rank, most_rank)]
        dynamic = self.choice(names)
        return [name if name == dynamic or self.chance(0.65) else self.one(3, 4, 5, 8, 16) for name in names]


def resolve(size: Size, sizes: Sizes) -> int:
    if isinstance(size, str):
        return sizes[size]
    return size if isinstance(size, int) else size(sizes)


@dataclass(frozen=True)
class Input:
    shape: list[Size]
    dtype: torch.dtype
    # If it holds indices: the size that they stay below.
    below: Size | None = None


@dataclass(frozen=True)
class Source:
    """The first operation of a part. `body` takes the layer, if there is one, and then the inputs."""

    inputs: list[Input]
    body: Callable[..., Tensor]
    layer: nn.Module | None = None
    # Whether its result has no rounding error, so that what is decided from it can be compared.
    is_exact: bool = True
    # Where eager PyTorch needs more than 2.
    least: Mapping[str, Size] = field(default_factory=dict)
