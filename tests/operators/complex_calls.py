"""Random calls of the inverse real transform, and of what Inductor leaves to the runtime around complex numbers."""

import torch
from drawing import C64, C128, DEVICE, F32, F64, Call, Draw, family
from torch import Tensor

aten = torch.ops.aten


@family
def real_signals(draw: Draw) -> Call:
    shape = draw.shape(20, (1, 4), 0) if draw.chance(0.8) else [draw.size(4, 0), draw.size(5000, 0)]
    dims = draw.sample(range(len(shape)), draw.one(1, draw.randint(1, len(shape))))
    dims = sorted(dims) if draw.chance(0.8) else dims
    # What a transform gives of a spectrum that no real signal has is not defined.
    spectra = draw.scattered(torch.fft.rfftn(draw.values(shape, draw.one(F32, F64)), dim=dims))
    return Call(
        aten._fft_c2r.default, (spectra, dims, draw.randrange(3), shape[dims[-1]]), may_refuse="disagree on the"
    )


@family
def complex_arithmetic(draw: Draw) -> Call:
    shape, real = draw.shape(12), draw.one(F32, F64)
    first, second = (draw.tensor(draw.broadcastable(shape), draw.one(C64, C64, C128, real)) for _ in "ab")
    parts = [draw.tensor(draw.broadcastable(shape), real) for _ in "ri"]
    return draw.one(
        Call(aten.complex.default, tuple(parts)),
        Call(aten.neg.default, (first,)),
        Call(aten.exp.default, (first,)),
        Call(aten.div.Tensor, (first, draw.one(second, second, 2.5))),
        Call(aten.sub.Tensor, (first, draw.one(second, second, 2.5))),
        Call(aten._conj_physical.default, (draw.tensor(shape, C64),)),
        Call(aten._conj.default, (draw.tensor(shape, C64),), defined=lambda _, result: result.resolve_conj()),
    )


@family
def complex_copies(draw: Draw) -> Call:
    shape, dtype = draw.shape(6, (1, 4)), draw.one(C64, C128)

    def tensor(shape: list[int], dtype: torch.dtype = dtype) -> Tensor:
        is_image = len(shape) == 4 and draw.chance()
        return (
            draw.values(shape, dtype).to(memory_format=torch.channels_last) if is_image else draw.tensor(shape, dtype)
        )

    source, dim = tensor(shape), draw.randrange(len(shape))
    formats = [None, torch.preserve_format, torch.contiguous_format, *[torch.channels_last] * (len(shape) == 4)]
    pads = [draw.randint(-(size // 2), 3) for size in shape[dim:][::-1] for _ in "ba"]
    cut = draw.randint(0, shape[dim]), draw.randint(0, shape[dim]), draw.one(1, 1, 2)
    piece = tensor(list(aten.slice(source, dim, *cut).shape))
    other = tensor([*shape[:dim], draw.size(5), *shape[dim + 1 :]], draw.one(dtype, dtype, C64, F32))
    return draw.one(
        Call(aten.clone.default, (source,), {"memory_format": draw.one(*formats)}),
        Call(aten._to_copy.default, (tensor(shape, draw.one(F32, C64, C128)),), {"dtype": dtype}),
        Call(torch.ops.prims.convert_element_type.default, (source, draw.one(C64, C128))),
        Call(torch.ops.prims.rev.default, (source, draw.sample(range(len(shape)), draw.randint(1, len(shape))))),
        Call(aten.copy.default, (source, tensor(draw.broadcastable(shape), draw.one(dtype, F32)))),
        Call(aten.full.default, (shape, draw.one(0, 1.5)), {"dtype": dtype, "device": torch.device(DEVICE)}),
        Call(aten.constant_pad_nd.default, (source, pads, draw.one(0, 2.5))),
        Call(aten.slice_scatter.default, (source, piece, dim, *cut)),
        Call(aten.cat.default, ([source, other], draw.one(dim, dim - len(shape)))),
        Call(aten.select.int, (source, dim, draw.randint(-1, max(shape[dim] - 1, 0)))),
        Call(aten.unsqueeze.default, (source, draw.randint(-len(shape) - 1, len(shape)))),
        Call(aten.expand.default, (source, [2, *(3 if size == 1 else -1 for size in shape)])),
    )
