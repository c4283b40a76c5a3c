"""Tiny models whose compiled code goes wrong without a word, unless the runtime reads their kernels."""

import torch
from torch import Tensor, nn
from torch.export import Dim

from cases import Call, Model, calls
from features import Function, normal_calls

ANY_LENGTHS = ({0: Dim.AUTO},) * 2


def longer_table() -> Model:
    """Nothing in the wrapper checks that the table has as many rows as the input."""

    def inputs(rows: int, table_rows: int) -> tuple[Tensor, Tensor]:
        return torch.randn(rows, 8), torch.randn(table_rows, 8)

    fitting = calls(inputs(*sizes) for sizes in ((7, 20), (2, 2), (9, 9), (3, 100), (50, 51)))
    too_short = [Call(inputs(*sizes), verdict="refused") for sizes in ((9, 8), (3000, 2))]
    return Model(Function(lambda _, x, table: x + table[: x.shape[0]]), fitting + too_short, ANY_LENGTHS)


def many_pairs() -> Model:
    """Its kernel counts the pairs in 32 bits, and the last call has more than 2 ** 32."""

    def inputs(*lengths: int) -> tuple[Tensor, ...]:
        return tuple(torch.randint(7, (length,), dtype=torch.uint8) for length in lengths)

    few = calls(inputs(*lengths) for lengths in ((30, 50), (2, 3), (300, 70)))
    left, right = inputs(65536, 65537)
    # Eager PyTorch would hold every pair in memory.
    count = (left.bincount() * right.bincount()).sum()
    many = Call((left, right), verdict="may_be_refused", outputs=(count,))
    return Model(Function(lambda _, x, y: (x[:, None] == y[None, :]).sum()), [*few, many], ANY_LENGTHS)


def two_convolutions() -> Model:
    """It has enough channels for Inductor to put them last, which only cuDNN's results follow."""
    first, second = (nn.Conv2d(128, 128, 3, padding=1) for _ in range(2))
    return Model(nn.Sequential(first, nn.ReLU(), second, nn.Tanh()), normal_calls(4, (2, 128, 6, 10)))
