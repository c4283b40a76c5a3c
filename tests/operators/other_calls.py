"""Random calls of the operators that need no library, and of transforms."""

import math

import torch
from drawing import BF16, C64, C128, DEVICE, F16, F32, F64, Call, Draw, family
from torch import Tensor

aten = torch.ops.aten
ORDERED = F16, BF16, F32, F64, torch.int8, torch.uint8, torch.int32, torch.int64


@family
def embedding_bags(draw: Draw) -> Call:
    dtype, index, mode = draw.one(F16, BF16, F32, F64), draw.one(torch.int32, torch.int64), draw.randrange(3)
    rows, count, includes_last = draw.size(50, 0), draw.size(200), draw.chance(0.3)
    starts = [0, *sorted(draw.randint(0, count) for _ in range(draw.size(20, 0.1))), *[count] * includes_last]
    indices, offsets = torch.randint(rows, [count]), torch.tensor(starts)
    factors = draw.tensor([count], dtype) if mode == 0 and draw.chance() else None
    table, padding = draw.tensor([rows, draw.size(300, 0)], dtype), draw.one(-1, draw.randrange(rows))
    arguments = table, indices.to(DEVICE, index), offsets.to(DEVICE, index), False, mode, False, factors, includes_last
    operator = draw.one(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
    bags = len(starts) - includes_last

    def defined(number: int, result: Tensor) -> Tensor:
        return result[:bags] if number == 2 else result

    return Call(operator, (*arguments, padding), compared=range(4), defined=defined)


@family
def masks(draw: Draw) -> Call:
    shape = draw.shape(30) if draw.chance(0.9) else [draw.randint(200_000, 400_000)]
    mask = (torch.rand(shape) < draw.one(0, 0.05, 0.5, 1)).to(DEVICE)
    source = draw.scattered(draw.values(shape, draw.one(torch.bool, C64, *ORDERED)) * mask)
    if draw.chance(0.4):
        return Call(aten.nonzero.default, (source,))
    if draw.chance(0.3):
        return Call(aten.nonzero_static.default, (source,), {"size": draw.size(500), "fill_value": draw.one(-1, 7)})
    mask = (torch.rand(draw.broadcastable(shape)) < 0.5).to(DEVICE)
    return Call(aten.masked_select.default, (source, draw.scattered(mask)))


def exactly(values: Tensor) -> Tensor:
    """Integers, which are compared with no tolerance. The zeros give the same one, and so do all NaNs."""
    if not values.is_floating_point():
        return values
    return (values.double() + 0.0).masked_fill(values.isnan(), math.nan).view(torch.int64)


def sort_or_topk(draw: Draw, source: Tensor, dim: int, most_kept: int) -> Call:
    descends = draw.chance()
    if draw.chance():
        keywords = {"stable": True, "dim": dim, "descending": descends}
        return Call(aten.sort.stable, (source,), keywords, compared=(0, 1), defined=lambda _, result: exactly(result))
    count = min(draw.size(most_kept), source.shape[dim])

    # PyTorch's order among equal values is not defined, so the positions are compared by what they point at.
    def defined(number: int, result: Tensor) -> Tensor:
        return exactly(source.cpu().gather(dim, result) if number == 1 else result)

    return Call(aten.topk.default, (source, count, dim, descends), compared=(0, 1), defined=defined)


@family
def sorts(draw: Draw) -> Call:
    shape = draw.shape(6, (0, 2))
    dim = draw.randint(0, len(shape))
    shape.insert(dim, draw.size(draw.one(100, 20_000)))
    return sort_or_topk(draw, draw.tensor(shape, draw.one(*ORDERED)), dim, 1000)


@family
def long_sorts(draw: Draw) -> Call:
    """Rows that take several passes, with the extremes of their type, and in orders that make mergers lopsided."""
    length = draw.one(draw.randint(2000, 140_000), (2048 << draw.randrange(6)) + draw.randint(-1, 1))
    values = draw.values([draw.size(4, 0), length], draw.one(*ORDERED, torch.int16)).cpu()
    if values.is_floating_point():
        extremes = [0.0, -0.0, math.inf, -math.inf, math.nan, torch.finfo(values.dtype).min]
    else:
        extremes = [torch.iinfo(values.dtype).min, torch.iinfo(values.dtype).max]
    for extreme in extremes:
        values[torch.rand(values.shape) < draw.one(0, 0.001, 0.2)] = extreme
    if draw.chance(0.3):
        values = values.sort(descending=draw.chance()).values
    dim = draw.randrange(2)
    return sort_or_topk(draw, draw.scattered(values.movedim(1, dim).to(DEVICE)), dim, length)


@family
def transforms(draw: Draw) -> Call:
    shape = draw.shape(20, (1, 4), 0) if draw.chance(0.8) else [draw.size(4, 0), draw.size(5000, 0)]
    dims = draw.sample(range(len(shape)), draw.one(1, draw.randint(1, len(shape))))
    dims, is_real = sorted(dims) if draw.chance(0.8) else dims, draw.chance()
    source = draw.tensor(shape, draw.one(F32, F64) if is_real else draw.one(C64, C128))
    operator = aten._fft_r2c.default if is_real else aten._fft_c2c.default
    return Call(operator, (source, dims, draw.randrange(3), draw.chance(0.7)), may_refuse="disagree on the result's")


@family
def windows(draw: Draw) -> Call:
    return Call(aten.hann_window.default, (draw.size(2000),), {"dtype": draw.one(F32, F64, F16), "device": DEVICE})


@family
def arithmetic(draw: Draw) -> Call:
    shape, number, types = draw.shape(12), draw.one(2.0, 0.5, -1.0, 0.0, 3.0), (C64, C64, C128, F32, F64, BF16)
    first = draw.tensor(draw.broadcastable(shape), draw.one(*types))
    second = draw.tensor(draw.broadcastable(shape), draw.one(*types, torch.int32, torch.bool))
    whole, real = draw.tensor(shape, draw.one(torch.int16, torch.int64)), draw.tensor(shape, draw.one(F32, F64))
    base = first if first.is_complex() else first.abs()
    return draw.one(
        Call(aten.add.Tensor, (first, draw.one(second, second, number, 0)), {"alpha": number}),
        Call(aten.add.Scalar, (first, number, -2.0)),
        Call(aten.mul.Tensor, (draw.one(first, whole), draw.one(second, second, 3))),
        Call(aten.mul.Scalar, (first, number)),
        Call(aten.pow.Tensor_Scalar, (base, number), tolerance=1e-5),
        Call(aten.pow.Tensor_Tensor, (base, draw.tensor(base.shape, base.dtype)), tolerance=1e-5),
        Call(aten.pow.Tensor_Tensor, (whole, whole.remainder(5))),
        Call(aten.pow.Scalar, (2.5, first), tolerance=1e-5),
        Call(aten.abs.default, (draw.one(first, whole),)),
        Call(aten.angle.default, (draw.one(draw.tensor(shape, C64), real, whole),)),
        Call(aten.polar.default, (real.abs(), draw.tensor(shape, real.dtype) * 30)),
        Call(aten.fill_.Scalar, (first, number)),
    )


@family
def views(draw: Draw) -> Call:
    shape = draw.shape(8, (1, 4))
    source, dim = draw.tensor(shape, draw.one(C64, C128)), draw.randrange(-len(shape), len(shape))
    start, cut = draw.randint(0, shape[dim]), draw.randint(0, len(shape))
    ends = [draw.one(None, draw.randint(-9, 9), 2**63 - 1) for _ in "se"]
    reshaped = draw.one([math.prod(shape[:cut]), *shape[cut:]], [*shape[:cut], -1, 1], draw.sample(shape, len(shape)))
    types = C64, C128, F32, F64, torch.int16, torch.uint8
    bits = draw.tensor([*shape, 16 * draw.size(3)], draw.one(*types), last_stays=True, unit=16)
    return draw.one(
        Call(aten.permute.default, (source, draw.sample(range(len(shape)), len(shape)))),
        Call(aten.reshape.default, (source, reshaped)),
        Call(aten.squeeze.dim, (source, dim)),
        Call(aten.slice.Tensor, (source, dim, *ends, draw.one(1, 1, 2, 11))),
        Call(aten.narrow.default, (source, dim, start, draw.randint(0, shape[dim] - start))),
        Call(aten.view.dtype, (bits, draw.one(*types))),
        Call(aten.view_as_real.default, (source,)),
        Call(aten.view_as_complex.default, (draw.tensor([*shape, 2], draw.one(F32, F64), last_stays=True, unit=2),)),
    )
