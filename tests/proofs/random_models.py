"""Seeded random models and their calls. A model has several independent parts, since an export is slow."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from grammar import Draw, Input, Sizes, Stage, resolve
from sources import SOURCES
from stages import DECISIONS, MOVES, ROUNDING
from torch import Tensor, nn
from torch.export import Dim

Shapes = list[list[int]]
Tensors = tuple[Tensor, ...]


class Part(nn.Module):
    """A source and a few stages, with inputs of its own and one output. Its number decides all of it."""

    def __init__(self, number: int) -> None:
        super().__init__()
        draw = Draw(number)
        torch.manual_seed(number)
        # In turn, so that a few models have every source.
        name = list(SOURCES)[number % len(SOURCES)]
        self.number = number
        self.source = SOURCES[name](draw)
        self.layer = self.source.layer
        self.dim = draw.one(Dim.AUTO, Dim.AUTO, Dim.DYNAMIC)
        self.names = sorted({size for it in self.source.inputs for size in it.shape if isinstance(size, str)})
        self.example_sizes = self.raised(dict(zip(self.names, draw.sample(range(6, 20), len(self.names)), strict=True)))
        self.stages: list[Stage] = []
        self.description = f"part {number} ({name}"
        kinds = draw.sample(MOVES + DECISIONS * (2 * self.source.is_exact), draw.one(0, 1, 1, 2))
        kinds += draw.sample(ROUNDING, draw.one(0, 1)) + draw.sample(MOVES, draw.one(0, 0, 1))
        for kind in kinds:
            self.stages.append(kind(draw, self(*self.example())))
            self.description += f", {kind.__name__}"
        self.description += ")"

    def forward(self, *inputs: Tensor) -> Tensor:
        x = self.source.body(*inputs) if self.layer is None else self.source.body(self.layer, *inputs)
        for stage in self.stages:
            x = stage(x)
        return x

    def raised(self, sizes: Sizes, margin: int = 3) -> Sizes:
        """With each size that is too small for eager PyTorch set `margin` above the least that it takes."""
        least = {name: resolve(size, sizes) for name, size in self.source.least.items()}
        return {name: size if size >= least.get(name, 0) else least[name] + margin for name, size in sizes.items()}

    def shapes_for(self, sizes: Sizes) -> Shapes:
        return [[resolve(size, sizes) for size in it.shape] for it in self.source.inputs]

    def dynamic_dims(self) -> list[dict[int, Any]]:
        inputs = self.source.inputs
        return [{dim: self.dim for dim, size in enumerate(it.shape) if not isinstance(size, int)} for it in inputs]

    def values_for(self, shapes: Shapes) -> Tensors:
        """Indices are in range for the first input's shape, whatever the others are."""
        first = zip(self.source.inputs[0].shape, shapes[0], strict=True)
        sizes = {name: size for name, size in first if isinstance(name, str)}
        return tuple(values(it, shape, sizes) for it, shape in zip(self.source.inputs, shapes, strict=True))

    def example(self) -> Tensors:
        return self.values_for(self.shapes_for(self.example_sizes))

    def fitting_shapes(self, draw: Draw) -> Shapes:
        """Small sizes are as likely as large ones. At times one is large enough for several blocks of a kernel."""
        sizes = {name: round(2 * 12 ** draw.random()) for name in self.names}
        if draw.chance(0.15):
            sizes[draw.choice(self.names)] = draw.one(32, 33, 64, 127, 256, 257, 1025 if len(sizes) < 3 else 100)
        return self.shapes_for(self.raised(sizes, margin=draw.one(0, 1, 9)))

    def doubtful_shapes(self, draw: Draw) -> Shapes:
        """One size is tiny, or does not match the others."""
        name = draw.choice(self.names)
        if draw.chance(0.3):
            return self.shapes_for({**self.example_sizes, name: draw.one(0, 1, 1, 2, 2, 3)})
        shapes = self.fitting_shapes(draw)
        index, dim = draw.choice([(index, dim) for index, dims in enumerate(self.dynamic_dims()) for dim in dims])
        size = shapes[index][dim]
        shapes[index][dim] = draw.one(2, size - 1, size + 1, size // 2, 2 * size, size + 40)
        return shapes


def values(like: Input, shape: list[int], sizes: Sizes) -> Tensor:
    """Numbers of few digits, whose sums and products are exact in every type."""
    if like.below is not None:
        return torch.randint(max(resolve(like.below, sizes), 1), shape, dtype=like.dtype)
    if like.dtype.is_floating_point:
        return (torch.randint(-8, 9, shape) / 4).to(like.dtype)
    return torch.randint(*((-8, 9) if like.dtype.is_signed else (0, 3)), shape).to(like.dtype)


class RandomModel(nn.Module):
    def __init__(self, numbers: list[int]) -> None:
        super().__init__()
        self.parts: Any = nn.ModuleList(Part(number) for number in numbers)

    def forward(self, *inputs: Tensor) -> Tensors:
        rest = iter(inputs)
        return tuple(part(*[next(rest) for _ in part.source.inputs]) for part in self.parts)

    def draw_shapes(self, draw: Draw) -> list[Shapes]:
        """For each part. One part's sizes can have the whole call refused, so many keep those of their example."""
        shapes = [part.shapes_for(part.example_sizes) for part in self.parts]
        changed = draw.sample(range(len(shapes)), min(draw.one(1, 1, 2, 6), len(shapes)))
        for index in changed:
            shapes[index] = self.parts[index].fitting_shapes(draw)
        if draw.chance(0.35):
            shapes[changed[0]] = self.parts[changed[0]].doubtful_shapes(draw)
        return shapes

    def values_for(self, shapes: list[Shapes], seed: int) -> list[Tensors]:
        torch.manual_seed(seed)
        return [part.values_for(own) for part, own in zip(self.parts, shapes, strict=True)]


@dataclass(frozen=True)
class Call:
    seed: int
    shapes: list[Shapes]
    # Whether the shapes meet the conditions that torch.export states, and those that the compiler added afterwards.
    suits_export: bool
    suits_compiler: bool


def write_calls(folder: Path, numbers: list[int], calls: list[Call]) -> None:
    (folder / "calls.json").write_text(json.dumps({"parts": numbers, "calls": [vars(call) for call in calls]}))


def read_calls(folder: Path) -> tuple[RandomModel, list[Call]]:
    stored = json.loads((folder / "calls.json").read_text())
    return RandomModel(stored["parts"]), [Call(**call) for call in stored["calls"]]
