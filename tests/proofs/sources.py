"""The operations that a part of a random model starts with: those of several inputs, or of a certain rank."""

from collections.abc import Callable
from dataclasses import replace

import torch
from grammar import FLOATS, NUMBERS, Draw, Input, Size, Source
from torch import Tensor, nn
from torch.nn import functional

SOURCES: dict[str, Callable[[Draw], Source]] = {}


def source(draw_source: Callable[[Draw], Source]) -> Callable[[Draw], Source]:
    SOURCES[draw_source.__name__] = draw_source
    return draw_source


def numbers(draw: Draw, least_rank: int = 1) -> Input:
    return Input(draw.shape(least_rank), draw.one(*NUMBERS))


def resized(like: Input, dim: int, size: Size) -> Input:
    return replace(like, shape=[*like.shape[:dim], size, *like.shape[dim + 1 :]])


def images(draw: Draw, rank: int, dtype: torch.dtype) -> Input:
    """A batch with three channels, and `rank` spatial dimensions."""
    return Input([draw.size("n", 2), 3, *draw.shape(rank, rank)], dtype)


@source
def plain(draw: Draw) -> Source:
    return Source([Input(draw.shape(1, 4), draw.one(*NUMBERS))], torch.clone)


@source
def pointwise(draw: Draw) -> Source:
    x = numbers(draw)
    operation = draw.one(torch.add, torch.sub, torch.mul, torch.maximum, lambda x, y: (x < y).int())
    return Source([x, replace(x, dtype=draw.one(*NUMBERS))], operation)


@source
def integer_division(draw: Draw) -> Source:
    x = Input(draw.shape(), draw.one(torch.int64, torch.int32))
    operation = draw.one(torch.remainder, torch.floor_divide, torch.bitwise_xor)
    return Source([x, x], lambda x, y: operation(x, y.abs() + 1))


@source
def selection(draw: Draw) -> Source:
    x = numbers(draw)
    return Source([replace(x, dtype=torch.bool), x, x], torch.where)


@source
def broadcast(draw: Draw) -> Source:
    x = numbers(draw, 2)
    shape = [size if draw.chance(0.6) else 1 for size in x.shape[draw.one(0, 1) :]]
    return Source([x, replace(x, shape=shape)], draw.one(torch.add, torch.mul))


@source
def pairs(draw: Draw) -> Source:
    x = Input(["a"], draw.one(*NUMBERS))
    operation = draw.one(torch.mul, lambda x, y: (x == y).int())
    return Source([x, resized(x, 0, "b")], lambda x, y: operation(x[:, None], y))


@source
def start_of_table(draw: Draw) -> Source:
    x = resized(numbers(draw), 0, "a")
    return Source([x, resized(x, 0, "t")], lambda x, table: x + table[: x.shape[0]], least={"t": "a"})


@source
def end_of_table(draw: Draw) -> Source:
    x = Input([draw.size("b", 4), "a"], draw.one(*NUMBERS))
    return Source([x, resized(x, 1, "t")], lambda x, table: x * table[:, -x.shape[1] :], least={"t": "a"})


@source
def learned_positions(draw: Draw) -> Source:
    layer = nn.Embedding(draw.one(32, 64), 8)
    x = Input(["b", "a", 8], torch.float32)
    return Source([x], lambda layer, x: x + layer.weight[: x.shape[1]], layer, is_exact=False)


@source
def cat(draw: Draw) -> Source:
    x = numbers(draw)
    dim = draw.randrange(len(x.shape))
    return Source([x, resized(x, dim, "t"), resized(x, dim, draw.size("u", 3))], lambda *all_: torch.cat(all_, dim))


@source
def masked_cat(draw: Draw) -> Source:
    x = Input(["a", draw.size("b", 5)], draw.one(*NUMBERS))
    inputs = [x, resized(x, 0, "t"), resized(x, 0, lambda sizes: sizes["a"] + sizes["t"])]
    return Source(inputs, lambda past, new, mask: torch.cat([past, new]) * mask)


@source
def stack(draw: Draw) -> Source:
    x = numbers(draw)
    dim = draw.randint(0, len(x.shape))
    return Source([x, x], lambda *both: torch.stack(both, dim))


@source
def padding(draw: Draw) -> Source:
    rank, mode = draw.one(1, 2), draw.one("constant", "reflect", "replicate", "circular")
    widths = [draw.randint(0, 3) for _ in range(2 * rank)]
    x = images(draw, rank, draw.one(*FLOATS))
    return Source([x], lambda x: functional.pad(x, widths, mode), least={"a": 4, "b": 4})


@source
def max_pooling(draw: Draw) -> Source:
    rank, side = draw.one(1, 2, 2), draw.one(2, 3)
    layer = (nn.MaxPool1d, nn.MaxPool2d)[rank - 1](side, draw.one(1, 2), draw.one(0, 1), ceil_mode=draw.chance(0.3))
    return Source([images(draw, rank, draw.one(*FLOATS))], lambda layer, x: layer(x), layer, least={"a": 3, "b": 3})


@source
def average_pooling(draw: Draw) -> Source:
    rank, side = draw.one(1, 2, 2), draw.one(2, 3)
    kind = (nn.AvgPool1d, nn.AvgPool2d)[rank - 1]
    layer = kind(side, draw.one(1, 2), draw.one(0, 1), ceil_mode=draw.chance(0.3), count_include_pad=draw.chance())
    x = images(draw, rank, draw.one(*FLOATS))
    return Source([x], lambda layer, x: layer(x), layer, is_exact=False, least={"a": 3, "b": 3})


@source
def adaptive_pooling(draw: Draw) -> Source:
    """Inductor leaves a window of over 25 elements to ATen, and fixes the image's size unless it gives one pixel."""
    pool = draw.one(functional.adaptive_avg_pool2d, functional.adaptive_max_pool2d)
    if pool is functional.adaptive_avg_pool2d and draw.chance():
        return Source([images(draw, 2, torch.float32)], lambda x: pool(x, 1), is_exact=False)
    x = Input(["a", "b", draw.randint(5, 9), draw.randint(5, 9)], torch.float32)
    sides = draw.randint(3, 5), draw.randint(3, 5)
    return Source([x], lambda x: pool(x, sides), is_exact=False)


@source
def interpolation(draw: Draw) -> Source:
    rank, mode = draw.one((1, "nearest"), (1, "linear"), (2, "nearest"), (2, "bilinear"), (2, "bicubic"))
    # These scales are exact, so that no rounding picks another neighbour.
    size, scale = draw.one((None, 2.0), (None, 0.5), (8, None))
    x = images(draw, rank, torch.float32)
    return Source([x], lambda x: functional.interpolate(x, size, scale, mode), is_exact=False)


@source
def embedding(draw: Draw) -> Source:
    layer = nn.Embedding(draw.one(10, 100), draw.one(3, 8))
    indices = Input(draw.shape(1, 2), draw.one(torch.int64, torch.int32), below=layer.num_embeddings)
    return Source([indices], lambda layer, indices: layer(indices), layer, is_exact=False)


@source
def gather(draw: Draw) -> Source:
    x = numbers(draw)
    dim = draw.randrange(len(x.shape))
    indices = replace(resized(x, dim, "t"), dtype=torch.int64, below=x.shape[dim])
    return Source([x, indices], lambda x, indices: x.gather(dim, indices))


@source
def index_select(draw: Draw) -> Source:
    x = numbers(draw)
    dim = draw.randrange(len(x.shape))
    return Source([x, Input(["t"], torch.int64, below=x.shape[dim])], lambda x, indices: x.index_select(dim, indices))


@source
def index_put(draw: Draw) -> Source:
    """An index may repeat, so the values are added, or are all the same."""
    x = Input(draw.shape(), draw.one(torch.float32, torch.int32))
    indices = Input(["t"], torch.int64, below=x.shape[0])
    if draw.chance():
        return Source([x, indices], lambda x, indices: x.index_put((indices,), x.new_ones(())))
    return Source([x, indices, resized(x, 0, "t")], lambda x, indices, new: x.index_put((indices,), new, True))


@source
def scatter(draw: Draw) -> Source:
    x = Input(draw.shape(), torch.float32)
    dim = draw.randrange(len(x.shape))
    values = resized(x, dim, "t")
    indices = replace(values, dtype=torch.int64, below=x.shape[dim])
    if draw.chance():
        return Source([x, indices], lambda x, indices: x.scatter(dim, indices, 3.0))
    return Source([x, indices, values], lambda x, indices, values: x.scatter_add(dim, indices, values))


@source
def written_slice(draw: Draw) -> Source:
    def body(cache: Tensor, new: Tensor) -> Tensor:
        cache = cache.clone()
        cache[: new.shape[0]] = new
        return cache

    new = resized(numbers(draw), 0, "a")
    return Source([resized(new, 0, "t"), new], body, least={"t": "a"})


@source
def linear(draw: Draw) -> Source:
    layer = nn.Linear(draw.one(5, 16, 40), draw.one(1, 7, 32), draw.chance(), dtype=draw.one(*FLOATS))
    x = Input([*draw.shape(1, 2), layer.in_features], layer.weight.dtype)
    return Source([x], lambda layer, x: layer(x), layer, is_exact=False)


@source
def product(draw: Draw) -> Source:
    batch: list[Size] = draw.one([], ["n"])
    dtype = draw.one(*FLOATS)
    return Source([Input([*batch, "a", "b"], dtype), Input([*batch, "b", "c"], dtype)], torch.matmul, is_exact=False)


@source
def convolution(draw: Draw) -> Source:
    rank, kind = draw.one((1, nn.Conv1d), (2, nn.Conv2d), (2, nn.Conv2d), (2, nn.ConvTranspose2d))
    dtype = draw.one(*FLOATS)
    layer = kind(3, 6, draw.one(1, 2, 3), draw.one(1, 2), draw.one(0, 1), groups=draw.one(1, 3), dtype=dtype)
    x = images(draw, rank, dtype)
    return Source([x], lambda layer, x: layer(x), layer, is_exact=False, least={"a": 3, "b": 3})
