"""The operations that follow a part's source. Each is drawn for an example of its input, of any rank from 1 up."""

from collections.abc import Callable

import torch
from grammar import Draw, Stage
from torch import Tensor
from torch.nn import functional

Kind = Callable[[Draw, Tensor], Stage]


def any_dim(draw: Draw, x: Tensor) -> int:
    return draw.randrange(x.ndim)


def floating(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.float()


def roll(draw: Draw, x: Tensor) -> Stage:
    shift, dim = draw.one(-3, -1, 1, 2, 5), any_dim(draw, x)
    return lambda x: x.roll(shift, dim)


def flip(draw: Draw, x: Tensor) -> Stage:
    dim = any_dim(draw, x)
    return lambda x: x.flip(dim)


def repeat(draw: Draw, x: Tensor) -> Stage:
    counts = [1] * x.ndim
    counts[any_dim(draw, x)] = draw.one(2, 3)
    return lambda x: x.repeat(counts)


def repeat_interleave(draw: Draw, x: Tensor) -> Stage:
    count, dim = draw.one(2, 3), any_dim(draw, x)
    return lambda x: x.repeat_interleave(count, dim)


def unfold(draw: Draw, x: Tensor) -> Stage:
    dim, step = any_dim(draw, x), draw.one(1, 2, 3)
    size = min(draw.one(2, 3), x.shape[dim])
    return lambda x: x.unfold(dim, size, step)


def diagonal(draw: Draw, _: Tensor) -> Stage:
    offset = draw.one(-1, 0, 1)
    return lambda x: x.diagonal(offset, -2, -1) if x.ndim > 1 else x.diag_embed(offset)


def triangle(draw: Draw, _: Tensor) -> Stage:
    side, offset = draw.one(torch.tril, torch.triu), draw.one(-1, 0, 2)
    return lambda x: side(torch.atleast_2d(x), offset)


def permute(draw: Draw, x: Tensor) -> Stage:
    order = draw.sample(range(x.ndim), x.ndim)
    return lambda x: x.permute(order).contiguous()


def reshape(draw: Draw, _: Tensor) -> Stage:
    return draw.one(
        lambda x: x.transpose(0, -1).flatten(),
        lambda x: x.reshape(x.shape[-1], -1),
        lambda x: x.reshape(x.shape[::-1]).transpose(0, -1),
    )


def slice_(draw: Draw, x: Tensor) -> Stage:
    part = draw.one(slice(1, None), slice(None, -1), slice(None, None, 2), slice(1, None, 3), slice(-2, None))
    index = (slice(None),) * any_dim(draw, x) + (part,)
    return lambda x: x[index]


def swap_halves(_: Draw, __: Tensor) -> Stage:
    return lambda x: torch.cat([x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]], -1)


def pad(draw: Draw, _: Tensor) -> Stage:
    widths = draw.one(-1, 0, 2), draw.one(1, 3)
    return lambda x: functional.pad(x, widths, value=1)


def extreme(draw: Draw, x: Tensor) -> Stage:
    reduce, dim = draw.one(torch.amax, torch.amin), any_dim(draw, x)
    return lambda x: reduce(x, dim, keepdim=True)


def argmax(draw: Draw, x: Tensor) -> Stage:
    find, dim = draw.one(torch.argmax, torch.argmin), any_dim(draw, x)
    return lambda x: find(x, dim, keepdim=True)


def threshold(draw: Draw, _: Tensor) -> Stage:
    return draw.one(lambda x: (x > 0).int(), lambda x: x.long(), lambda x: x.masked_fill(x == 1, 2))


def curve(draw: Draw, _: Tensor) -> Stage:
    function = draw.one(torch.tanh, torch.sigmoid, torch.erf, functional.gelu, functional.silu, torch.relu)
    return lambda x: function(floating(x))


def total(draw: Draw, x: Tensor) -> Stage:
    reduce, dim = draw.one(torch.sum, torch.mean), draw.one(None, any_dim(draw, x), any_dim(draw, x))
    return lambda x: reduce(floating(x), dim, keepdim=True)


def softmax(draw: Draw, x: Tensor) -> Stage:
    function, dim = draw.one(torch.softmax, torch.log_softmax), any_dim(draw, x)
    return lambda x: function(floating(x), dim)


def layer_norm(_: Draw, __: Tensor) -> Stage:
    # The usual epsilon would magnify the rounding error of a row of equal numbers.
    return lambda x: functional.layer_norm(floating(x), x.shape[-1:], eps=0.1)


def variance(draw: Draw, x: Tensor) -> Stage:
    dim = any_dim(draw, x)
    return lambda x: floating(x).var(dim, correction=0, keepdim=True)


def cumsum(draw: Draw, x: Tensor) -> Stage:
    dim = any_dim(draw, x)
    return lambda x: x.cumsum(dim)


# These round nothing, and do not magnify an error.
MOVES: list[Kind] = [
    *(roll, flip, repeat, repeat_interleave, unfold, diagonal, triangle),
    *(permute, reshape, slice_, swap_halves, pad, extreme),
]
# The least error in their input can change their result.
DECISIONS: list[Kind] = [argmax, threshold]
ROUNDING: list[Kind] = [curve, total, softmax, layer_norm, variance, cumsum]
