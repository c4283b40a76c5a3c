"""Random calls of the operators on images, volumes and boxes."""

import math

import torch
import torchvision  # noqa: F401  (it adds its operators)
from drawing import BF16, DEVICE, F16, F32, F64, Call, Draw, family
from torch import Tensor

aten = torch.ops.aten


def images(draw: Draw, shape: list[int], dtype: torch.dtype) -> Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    if len(shape) in formats and draw.chance(0.3):
        return draw.values(shape, dtype).to(memory_format=formats[len(shape)])
    return draw.tensor(shape, dtype)


@family
def pools(draw: Draw) -> Call:
    rank, dtype = draw.one(2, 3), draw.one(F16, BF16, F32, F32, F64)
    sizes = [draw.randint(1, 40 if rank == 2 else 14) for _ in range(rank)]
    source = images(draw, [*draw.one([], [draw.size(3, 0)]), draw.size(40, 0), *sizes], dtype)
    counts = [draw.size(9, 0) for _ in sizes]
    if draw.chance(0.3):
        source[torch.rand(source.shape, device=DEVICE) < draw.one(0, 0.01)] = math.nan
        return Call(getattr(aten, f"adaptive_max_pool{rank}d").default, (source, counts), compared=(0, 1))
    if draw.chance(0.4):
        return Call(getattr(aten, f"_adaptive_avg_pool{rank}d").default, (source, counts))
    window = [draw.randint(1, size) for size in sizes]
    stride, padding = draw.one([], [draw.size(5, 0) for _ in sizes]), [draw.randint(0, size // 2) for size in window]
    options = draw.chance(), draw.chance(), draw.one(None, None, 7)
    return Call(getattr(aten, f"avg_pool{rank}d").default, (source, window, stride, padding, *options), tolerance=1e-5)


@family
def grids(draw: Draw) -> Call:
    dtype, batch = draw.one(F16, BF16, F32, F32, F64), draw.size(3, 0)
    source = images(draw, [batch, draw.size(6, 0), *draw.shape(9, (3, 3), 0)], dtype)
    grid = draw.scattered(draw.values([batch, *draw.shape(7, (3, 3), 0), 3], dtype) * draw.one(0.5, 3))
    modes = draw.randrange(2), draw.randrange(3), draw.chance()
    call = Call(aten.grid_sampler_3d.default, (source, grid, *modes), tolerance=2e-5 if dtype == F32 else 0)
    if dtype.itemsize == 2 and DEVICE == "cpu":
        # Its kernel for the CPU computes the coordinates in 16 bits.
        call.by_definition = lambda: call.operator(source.float(), grid.float(), *modes).to(dtype)
    return call


def boxes(draw: Draw, count: int, side: float, dtype: torch.dtype) -> Tensor:
    starts = torch.rand(count, 2) * 1.4 * side - 0.2 * side
    return torch.cat([starts, starts + torch.rand(count, 2) * side * draw.one(0.1, 0.5, 4)], 1).to(DEVICE, dtype)


@family
def suppressions(draw: Draw) -> Call:
    count, dtype = draw.size(draw.one(200, 3000)), draw.one(F32, F32, F64)
    scores = draw.scattered((torch.rand(count) * draw.one(20, 1e6)).round().to(DEVICE, dtype))
    arguments = draw.scattered(boxes(draw, count, 100, dtype)), scores, draw.one(0.0, 0.3, 0.5, 0.7)
    return Call(torch.ops.torchvision.nms.default, arguments, has_meta=False)


@family
def aligned_boxes(draw: Draw) -> Call:
    dtype, batch, count, scale = draw.one(F16, F32, F32, F64), draw.size(3, 0), draw.size(12), draw.one(1.0, 0.25)
    source = images(draw, [batch, draw.size(6, 0), draw.size(30, 0), draw.size(30, 0)], dtype)
    numbers = torch.randint(batch, [count, 1]).to(DEVICE, dtype)
    rois = draw.scattered(torch.cat([numbers, boxes(draw, count, max(source.shape[2:]) / scale, dtype)], 1))
    options = scale, draw.size(7, 0), draw.size(7, 0), draw.one(-1, 0, 1, 2), draw.chance()
    call = Call(torch.ops.torchvision.roi_align.default, (source, rois, *options), tolerance=1e-4 * (dtype == F32))
    if dtype == F16:
        # torchvision computes the coordinates in 16 bits.
        call.by_definition = lambda: call.operator(source.float(), rois.float(), *options).to(dtype)
    return call
