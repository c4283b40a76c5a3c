"""Random calls of the operators that rank, count, measure and draw."""

import math

import torch
from drawing import BF16, DEVICE, F16, F32, F64, Call, Draw, family
from other_calls import ORDERED, exactly
from torch import Tensor

aten = torch.ops.aten
# Enough for a mean or a share to be within a few hundredths.
SAMPLES = 20_000


def with_some_nans(draw: Draw, source: Tensor) -> Tensor:
    if source.is_floating_point():
        source.masked_fill_(torch.rand(source.shape, device=DEVICE) < draw.one(0, 0, 0.02, 0.9), math.nan)
    return source


@family
def ranks(draw: Draw) -> Call:
    shape = draw.shape(6, (0, 2))
    dim = draw.randint(0, len(shape))
    shape.insert(dim, draw.size(draw.one(40, 5000), 0))
    source, keeps = with_some_nans(draw, draw.tensor(shape, draw.one(*ORDERED))), draw.chance()

    # Which of equal values is taken is not defined, so the positions are compared by what they point at.
    def defined(number: int, result: Tensor) -> Tensor:
        pointed = source.cpu().gather(dim, result if keeps else result.unsqueeze(dim)) if number == 1 else result
        return exactly(pointed)

    if source.numel() and draw.chance(0.3):
        return Call(draw.one(aten.median.default, aten.nanmedian.default), (source,), defined=defined)
    if draw.chance():
        arguments = source, draw.randint(1, shape[dim]), dim, keeps
        return Call(aten.kthvalue.default, arguments, compared=(0, 1), defined=defined)
    return Call(draw.one(aten.median.dim, aten.nanmedian.dim), (source, dim, keeps), compared=(0, 1), defined=defined)


@family
def distinct_values(draw: Draw) -> Call:
    shape = draw.shape(draw.one(8, 60), (0, 2))
    source = draw.scattered(torch.randint(draw.one(2, 9, 100), shape).to(DEVICE, draw.one(torch.bool, *ORDERED)))
    wanted = draw.chance(), draw.chance()
    compared = [0, *(number for number in (1, 2) if wanted[number - 1])]
    if draw.chance():
        return Call(aten.unique_consecutive.default, (source, *wanted), compared=compared)
    return Call(aten._unique2.default, (source, True, *wanted), compared=compared)


@family
def histograms(draw: Draw) -> Call:
    dtype, bins = draw.one(F32, F32, F64, torch.int32, torch.int64), draw.size(draw.one(50, 9000), 0)
    ends = draw.one((0, 0), (-1, 2), (-100, 50))
    source = draw.tensor(draw.shape(draw.one(6, 150), (1, 2)), dtype)
    return Call(aten.histc.default, (source, bins, *ends), defined=lambda _, counts: counts.long())


@family
def distances(draw: Draw) -> Call:
    dtype, batch, width = draw.one(F32, F64), draw.shape(3, (0, 2), 0), draw.size(70)
    sets = [draw.tensor([*draw.broadcastable(batch), draw.size(40), width], dtype) for _ in "ab"]
    # The last argument forbids the less exact way through a product.
    arguments = *sets, draw.one(0.0, 1.0, 1.0, 2.0, 2.0, 0.5, 3.0, math.inf), 2
    return Call(aten._cdist_forward.default, arguments, tolerance=1e-5 * (dtype == F32))


@family
def repeats(draw: Draw) -> Call:
    counts = torch.randint(draw.one(2, 5, 40), [draw.size(draw.one(30, 6000))])
    total = draw.one(None, int(counts.sum()))
    source = draw.scattered(counts.to(DEVICE, draw.one(torch.int32, torch.int64)))
    return Call(aten.repeat_interleave.Tensor, (source,), {"output_size": total})


@family
def reduced_slices(draw: Draw) -> Call:
    shape, dtype = draw.shape(7, (1, 3), 0), draw.one(F32, F32, F64, torch.int32, torch.int64)
    dim, count = draw.randrange(len(shape)), draw.size(9)
    index = torch.randint(shape[dim], [count]).to(DEVICE, draw.one(torch.int32, torch.int64))
    source = draw.tensor([*shape[:dim], count, *shape[dim + 1 :]], dtype)
    arguments = draw.tensor(shape, dtype), dim, index, source, draw.one("prod", "mean", "amin", "amax")
    return Call(aten.index_reduce.default, arguments, {"include_self": draw.chance()})


@family
def random_numbers(draw: Draw) -> Call:
    """The numbers differ from PyTorch's, so their deciles are compared."""
    like = draw.tensor([SAMPLES // 100, 100], draw.one(F16, BF16, F32, F64))

    def deciles(_: int, numbers: Tensor) -> Tensor:
        return numbers.double().quantile(torch.linspace(0.1, 0.9, 9, dtype=F64))

    def within(low: float, high: float) -> Call:
        def defined(number: int, numbers: Tensor) -> Tensor:
            return deciles(number, numbers) * (numbers.min() >= low) * (numbers.max() <= high)

        return Call(aten.uniform.default, (like, low, high), tolerance=0.05, defined=defined)

    def counted(_: int, numbers: Tensor) -> Tensor:
        is_shuffled = len(numbers) < 20 or not torch.equal(numbers, numbers.sort().values)
        return numbers.sort().values * is_shuffled

    options = {"dtype": draw.one(torch.int64, torch.int32, F32), "device": DEVICE}
    return draw.one(
        within(*draw.one((0.0, 1.0), (-3.0, 5.0), (1.0, 1.5))),
        Call(aten.exponential.default, (like, draw.one(1.0, 0.1, 7.0)), tolerance=0.05, defined=deciles),
        Call(aten.randperm.default, (draw.size(5000),), options, defined=counted),
    )


@family
def random_choices(draw: Draw) -> Call:
    """How often each index is drawn, in each place if it cannot be drawn again."""
    choices, replaces, dtype = draw.randint(3, 8), draw.chance(), draw.one(F16, F32, F32, F64)
    chances = (torch.rand(choices) + 0.1).index_fill(0, torch.tensor(draw.randrange(choices)), 0).to(DEVICE, dtype)
    if replaces:
        arguments = draw.one(chances, torch.stack([chances, 3 * chances.flip(0)])), SAMPLES, True
    else:
        arguments = chances.expand(SAMPLES, choices), draw.randint(1, choices - 1), False

    def shares(_: int, indices: Tensor) -> Tensor:
        found = torch.nn.functional.one_hot(indices, choices).double().mean(-2 if replaces else 0)
        return torch.stack([found, (found == 0) / 2])

    return Call(aten.multinomial.default, arguments, tolerance=0.05, defined=shares)
