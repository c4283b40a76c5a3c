"""Random products and convolutions."""

import torch
from drawing import BF16, DEVICE, F16, F32, F64, Call, Draw, family
from torch import Tensor

aten = torch.ops.aten
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
# Its tensor cores take only float16.
ON_TURING = "is sm_75"


@family
def products(draw: Draw) -> Call:
    dtype, batch = draw.one(F16, BF16, F32, F64), draw.one([], [draw.size(5)])
    rows, inner, columns = (draw.size(600) for _ in range(3))
    factors = draw.tensor([*batch, rows, inner], dtype), draw.tensor([*batch, inner, columns], dtype)
    out = torch.empty([*batch, rows, columns], dtype=dtype, device=DEVICE)
    if draw.chance():
        return Call(aten.bmm.out if batch else aten.mm.out, factors, {"out": out})
    addend = draw.tensor(draw.broadcastable(out.shape), dtype)
    keywords = {"beta": draw.one(1, 1, 0, -0.5), "alpha": draw.one(1, 1, 2.0), "out": out}
    return Call(aten.baddbmm.out if batch else aten.addmm.out, (addend, *factors), keywords)


@family
def widening_products(draw: Draw) -> Call:
    dtype, batch, (rows, inner, columns) = draw.one(F16, BF16), draw.size(5), (draw.size(200) for _ in range(3))
    left, right = draw.tensor([batch, rows, inner], dtype), draw.tensor([batch, inner, columns], dtype)
    return Call(aten.bmm.dtype_out, (left, right, F32), {"out": left.new_empty([batch, rows, columns], dtype=F32)})


@family
def grouped_products(draw: Draw) -> Call:
    dtype, groups, kind = draw.one(BF16, BF16, F16, F32), draw.size(9, 0), draw.one("rows", "rows", "columns", "whole")
    rows, inner, columns = 8 * draw.size(40, 0), 8 * draw.size(40, 0), 8 * draw.size(40, 0)

    def factor(is_batch: bool, lines: int) -> Tensor:
        outer = [groups] if is_batch else []
        return draw.one(draw.values([*outer, lines, inner], dtype), draw.values([*outer, inner, lines], dtype).mT)

    left, right = factor(kind != "rows", rows), factor(kind != "columns", columns).mT
    # PyTorch wants each group to start at a whole word, and leaves what no group has unwritten.
    unit, total = (1 if left.is_contiguous() else 8, rows) if kind == "rows" else (8, columns)
    ends = [*sorted(unit * draw.randint(0, total // unit) for _ in range(groups - 1)), total]
    offsets = None if kind == "whole" else torch.tensor(ends, dtype=torch.int32, device=DEVICE)
    return Call(aten._grouped_mm.default, (left, right, offsets), has_meta=dtype == BF16, may_refuse=ON_TURING)


@family
def convolutions(draw: Draw) -> Call:
    dtype, rank, transposed = draw.one(F16, BF16, F32, F32, F64), draw.one(1, 2, 2, 2, 3), draw.chance(0.2)
    groups = draw.one(1, 1, 2, draw.size(40, 0))
    inputs, outputs = (1, draw.one(1, 1, 2)) if groups > 2 else (draw.size(40, 0), draw.size(40, 0))
    side = draw.one(None, 1, 3, 5)
    filter_ = [side or draw.randint(1, 4) for _ in range(rank)]
    stride, dilation = ([draw.one(1, 1, 2, 3) for _ in range(rank)] for _ in "sd")
    padding = [draw.randint(0, size // 2) for size in filter_]
    extra = [draw.randrange(max(pair)) * transposed for pair in zip(stride, dilation, strict=True)]
    sizes = [step * (size - 1) + draw.size(20, 0) for size, step in zip(filter_, dilation, strict=True)]

    def tensor(shape: list[int]) -> Tensor:
        if rank > 1 and draw.chance(0.4):
            return draw.values(shape, dtype).to(
                memory_format=torch.channels_last if rank == 2 else torch.channels_last_3d
            )
        return draw.tensor(shape, dtype) if draw.chance(0.2) else draw.values(shape, dtype)

    weight = tensor([groups * inputs, outputs, *filter_] if transposed else [groups * outputs, inputs, *filter_])
    bias = draw.values([groups * outputs], dtype) if draw.chance(0.3) else None
    image = tensor([draw.size(4), groups * inputs, *sizes])
    return Call(aten.convolution.default, (image, weight, bias, stride, padding, dilation, transposed, extra, groups))


@family
def int4_products(draw: Draw) -> Call:
    group, tiles = draw.one(32, 64, 128, 256), draw.one(2, 4, 8)
    inner, columns = max(group, 16 * tiles) * draw.size(24, 0), 8 * draw.size(40, 0)
    pairs = torch.randint(256, (columns, inner // 2), dtype=torch.uint8, device=DEVICE)
    weights, scales = aten._convert_weight_to_int4pack(pairs, tiles), draw.values([inner // group, columns, 2], BF16)
    return Call(
        aten._weight_int4pack_mm.default,
        (draw.values([draw.size(100), inner], BF16), weights, group, scales),
        may_refuse=ON_TURING,
    )


@family
def int8_weight_products(draw: Draw) -> Call:
    dtype, (rows, inner, columns) = draw.one(F16, BF16, F32), (draw.size(most) for most in (60, 900, 200))
    weights, scales = draw.tensor([columns, inner], torch.int8), draw.tensor([columns], dtype) / 64
    operator, left = aten._weight_int8pack_mm.default, draw.tensor([rows, inner], dtype, last_stays=True)
    call = Call(operator, (left, weights, scales))
    if dtype == F32 and not left.is_contiguous():
        # PyTorch's kernel takes the rows for contiguous, which it makes them only by converting another type.
        call.by_definition = lambda: operator(left.contiguous(), weights, scales)
    return call


@family
def integer_products(draw: Draw) -> Call:
    rows, inner, columns = 16 + draw.size(100, 0), 8 * draw.size(100), 8 * draw.size(30)
    left, right = draw.tensor([rows, inner], torch.int8, unit=8), draw.tensor([inner, columns], torch.int8, unit=8)
    return Call(aten._int_mm.out, (left, right), {"out": left.new_empty([rows, columns], dtype=torch.int32)})


@family
def scaled_products(draw: Draw) -> Call:
    recipe = draw.one("tensor", "tensor", "lines", "lines", "segments", "right blocks", "left blocks")
    rows, inner, columns = draw.size(200), 16 * draw.size(50, 0), 16 * draw.size(20, 0)
    if recipe not in ("tensor", "lines"):
        rows, inner, columns = draw.one(4, 128) * draw.size(4, 0), 128 * draw.one(2, 4, 8), 128 * draw.size(3, 0)
    types = draw.one((E4M3, E4M3), (E4M3, E4M3), (E5M2, E4M3), (E4M3, E5M2))
    left, right = (draw.tensor([size, inner], it, True, 16) for size, it in zip((rows, columns), types, strict=True))

    def scale(lines: int, is_blocks: bool) -> Tensor:
        if recipe in ("tensor", "lines"):
            return torch.rand([lines, 1] if recipe == "lines" else [1, 1], device=DEVICE) + 0.5
        if is_blocks:
            return torch.rand(-(-lines // 128), inner // 128, device=DEVICE) + 0.5
        return torch.rand(inner // 128, lines, device=DEVICE).t() + 0.5

    scales = scale(rows, recipe == "left blocks"), scale(columns, recipe == "right blocks").t()
    dtype = draw.one(BF16, BF16, F16, F32, E4M3) if recipe == "tensor" else draw.one(BF16, BF16, F16, F32)
    bias = draw.values([columns], F16 if dtype == F16 else BF16) if dtype != F32 and draw.chance(0.4) else None
    result_scale, is_coarse = draw.one(None, None, torch.tensor(0.25, device=DEVICE)), draw.chance(0.3)
    arguments = left, right.t(), *scales, bias, result_scale, dtype, is_coarse
    out = {"out": left.new_empty([rows, columns], dtype=dtype)} if draw.chance() else {}
    # Tensor cores sum float8 in fewer digits than float32 has.
    call = Call(aten._scaled_mm.out if out else aten._scaled_mm.default, arguments, out, 5e-3 if is_coarse else 1e-3)

    def from_scaled_factors() -> Tensor:
        """PyTorch hands cuBLASLt the scales of blocks without the padding that it expects."""
        scaled = [
            factor.float()
            * each.repeat_interleave(128 if len(each) < len(factor) else 1, 0)[: len(factor)].repeat_interleave(128, 1)
            for factor, each in ((left, scales[0]), (right, scales[1].t()))
        ]
        return (scaled[0] @ scaled[1].t() + (0 if bias is None else bias)).to(dtype)

    if recipe.endswith("blocks") and inner % 512:
        call.by_definition = from_scaled_factors
    return call
