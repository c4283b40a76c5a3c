"""Small modules whose exports are easy to get wrong."""

import torch
from torch import nn


class WholeWindows(nn.Module):
    """Pads unless the length is a multiple of 8, and treats a batch of one differently."""

    def forward(self, rows, scales):
        if rows.shape[0] % 8:
            rows = nn.functional.pad(rows, (0, 0, 0, -rows.shape[0] % 8))
        means = rows.view(-1, 8, rows.shape[1]).mean(1)
        return means * (scales.sum() if scales.shape[0] > 1 else -1.0)


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.linspace(1, 2, 4096))
        self.register_buffer("total", torch.zeros(4096))

    def add(self, rows, counter):
        self.total[:2048] += (rows[:, None] * self.gain).sum(0)[:2048]
        counter += 1
        return self.total[:3].clone()

    def read(self, offsets):
        return {"total": self.total * self.gain + offsets["late"]}


class CountsInPython(nn.Module):
    """The tracer sees only its first call."""

    def __init__(self):
        super().__init__()
        self.calls = iter(range(1000))

    def forward(self, x):
        return x + next(self.calls)


class Related(nn.Module):
    def forward(self, pairs, image, factor):
        return pairs.view(-1, 2).sum(1) * factor, image.sum(), image.amax((0, 1))
