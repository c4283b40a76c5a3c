"""Random calls of fused attention."""

import torch
from drawing import BF16, DEVICE, F16, F32, Call, Draw, family
from torch import Tensor

aten = torch.ops.aten
FROM_END = 2


def operands(draw: Draw, dtype: torch.dtype, groups: bool, other_width: bool, most_width: int = 256) -> list[Tensor]:
    batch, heads, group = draw.size(3, 0.02), draw.randint(1, 3), draw.one(1, 1, 2, 3, 8) if groups else 1
    queries, keys = draw.size(draw.one(40, 300), 0.02), draw.size(draw.one(40, 300, 3000), 0)
    keys = max(queries, 1) if draw.chance(0.3) else keys
    queries = 1 if draw.chance(0.2) else queries
    unit = 16 // dtype.itemsize
    widths = [draw.one(32, 64, 64, 128, unit * draw.size(most_width // unit, 0)) for _ in "kv"]
    shapes = [(heads * group, queries, widths[0]), (heads, keys, widths[0]), (heads, keys, widths[other_width])]
    return [draw.tensor([batch, *shape], dtype, last_stays=True, unit=unit) for shape in shapes]


def bias(draw: Draw, query: Tensor, key: Tensor) -> Tensor | None:
    """Numbers or a mask, which may hide every key from some queries."""
    if draw.chance(0.4):
        return None
    shape = [*query.shape[:3], key.shape[2]]
    own = [size if draw.chance() else 1 for size in shape[:3]] + shape[3:]
    values = draw.values(own, query.dtype)
    if draw.chance(0.7):
        hidden = (torch.rand(own) < 0.4) | (torch.rand([*own[:3], 1]) < draw.one(0, 0.3))
        values.masked_fill_(hidden.to(DEVICE), draw.one(-torch.inf, -torch.inf, torch.finfo(query.dtype).min))
    padded = values.new_zeros([*own[:3], -(-own[3] // 16) * 16])[..., : own[3]]
    return padded.copy_(values).expand(shape)


def scale(draw: Draw) -> float | None:
    return draw.one(None, None, 0.05, 0.3)


def by_length(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor.transpose(1, 2) for tensor in tensors]


def attention_call(operator: object, arguments: tuple[object, ...], has_log_sums: bool, **keywords: object) -> Call:
    """PyTorch's float32 kernel is itself some units in the last place off for each hundred keys."""
    return Call(operator, arguments, keywords, tolerance=2e-5, compared=(0, 1) if has_log_sums else (0,))


@family
def cudnn_attention(draw: Draw) -> Call:
    query, key, value = operands(draw, draw.one(F16, BF16), groups=True, other_width=draw.chance(0.3))
    log_sums = draw.chance(0.3)
    arguments = query, key, value, bias(draw, query, key), log_sums, 0.0, draw.chance(0.4)
    return attention_call(aten._scaled_dot_product_cudnn_attention.default, arguments, log_sums, scale=scale(draw))


@family
def efficient_attention(draw: Draw) -> Call:
    query, key, value = operands(draw, draw.one(F16, BF16, F32), False, draw.chance(0.3), draw.one(256, 256, 1024))
    log_sums = draw.chance(0.3)
    arguments = query, key, value, bias(draw, query, key), log_sums, 0.0, draw.chance(0.4)
    return attention_call(aten._scaled_dot_product_efficient_attention.default, arguments, log_sums, scale=scale(draw))


@family
def flash_attention(draw: Draw) -> Call:
    arguments = *operands(draw, draw.one(F16, BF16), groups=True, other_width=False), 0.0, draw.chance()
    return attention_call(aten._scaled_dot_product_flash_attention.default, arguments, True, scale=scale(draw))


@family
def efficient_attention_forward(draw: Draw) -> Call:
    tensors = operands(draw, draw.one(F16, BF16, F32), groups=False, other_width=draw.chance(0.3))
    (query, key, value), mask = by_length(tensors), bias(draw, *tensors[:2])
    mask_kind, log_sums = draw.one(0, 1, FROM_END), draw.chance(0.3)
    rest = None, None, None, None, 0.0, mask_kind, log_sums
    keywords = {"scale": scale(draw), "window_size": draw.size(200) if mask_kind and draw.chance() else None}
    operator, blind = aten._efficient_attention_forward.default, query.shape[1] - key.shape[1]
    call = attention_call(operator, (query, key, value, mask, *rest), log_sums, **keywords)

    def without_blind_queries() -> Tensor:
        """PyTorch's kernel takes a negative distance to the diagonal for a huge one, and so masks too little."""
        seeing = operator(query[:, blind:], key, value, None if mask is None else mask[:, :, blind:], *rest, **keywords)
        return torch.nn.functional.pad(seeing[0], (0, 0, 0, 0, blind, 0))

    if mask_kind == FROM_END and blind > 0:
        call.compared, call.by_definition = (0,), without_blind_queries
    return call


@family
def flash_attention_forward(draw: Draw) -> Call:
    query, key, value = by_length(operands(draw, draw.one(F16, BF16), groups=True, other_width=False))
    arguments = query, key, value, None, None, query.shape[1], key.shape[1], 0.0, draw.chance(0.4), False
    window = {
        f"window_size_{side}": draw.one(None, -1, 0, draw.size(200), draw.size(200)) for side in ("left", "right")
    }
    return attention_call(aten._flash_attention_forward.default, arguments, True, scale=scale(draw), **window)
