"""Models of independent parts that a seed draws: convolutions, products and attention, with random work around each."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from cases import Model, calls
from decoders import periodic
from features import Function

# The repository has the archives of the first. Export others to try more.
SEEDS = 20
ACTIVATIONS = functional.relu, functional.gelu, functional.silu, functional.leaky_relu, functional.hardswish, torch.tanh


@dataclass
class Part:
    module: nn.Module
    inputs: tuple[Tensor, ...]


def with_drawn_weights(module: nn.Module, dtype: torch.dtype) -> nn.Module:
    for weight in module.parameters():
        weight.data = periodic(*weight.shape) / (weight[0].numel() ** 0.5 if weight.dim() > 1 else 2)
    for name, buffer in module.named_buffers():
        if "running" in name:
            buffer.copy_(torch.rand(buffer.shape) + 0.5)
    return module.to(dtype).eval()


def draw_ending(draw: random.Random) -> Callable[[Tensor], tuple[Tensor, ...]]:
    activation = draw.choice(ACTIVATIONS)
    endings: list[Callable[[Tensor], tuple[Tensor, ...]]] = [
        lambda x: (x,),
        lambda x: (activation(x),),
        lambda x: (x, activation(x) * 2),
        lambda x: (activation(x).bfloat16(),),
        lambda x: (activation(x).transpose(1, -1).contiguous(),),
        lambda x: (activation(x).flatten(1).mean(1), x.amax(-1)),
        lambda x: (functional.pad(activation(x), (1, 2)),),
    ]
    return draw.choice(endings)


def draw_convolution(draw: random.Random, rank: int, inputs: int, kind: str) -> nn.Module:
    outputs, taps, stride = draw.choice([8, 10, 16, 24, 40, 72]), draw.choice([1, 2, 3, 3, 5]), draw.choice([1, 1, 2])
    taps = min(taps, 3) if rank == 3 else taps
    options = {"stride": stride, "padding": draw.choice([taps // 2, taps - 1]), "dilation": draw.choice([1, 1, 2])}
    match kind:
        case "depthwise":
            outputs, options["groups"] = inputs * draw.choice([1, 1, 2]), inputs
        case "grouped":
            outputs, options["groups"] = 32, 2
        case "patches":
            taps = draw.choice([2, 4, 7] if rank < 3 else [2])
            options = {"stride": taps}
        case "narrow":
            outputs = draw.choice([1, 3])
        case "transposed":
            stride, overlap = draw.choice([2, 3]), draw.choice([0, 1])
            transposed = getattr(nn, f"ConvTranspose{rank}d")
            return transposed(inputs, draw.choice([8, 16]), stride + 2 * overlap, stride, overlap)
    return getattr(nn, f"Conv{rank}d")(inputs, outputs, taps, bias=draw.random() < 0.5, **options)


def convolutions_part(draw: random.Random, kind: str) -> Part:
    """The first convolution is of that kind. A second may follow, with a residual around it."""
    rank, dtype = draw.choice([1, 2, 2, 2, 3]), draw.choice([torch.float16, torch.bfloat16, torch.float32])
    channels = draw.choice([1, 3, 6] if kind in ("image", "patches") else [16, 32, 48])
    sizes = [draw.randint(*{1: (60, 150), 2: (8, 13), 3: (4, 5)}[rank]) for _ in range(rank)]
    first = draw_convolution(draw, rank, channels, kind)
    width, activation, ending = first.out_channels, draw.choice(ACTIVATIONS), draw_ending(draw)
    has_second = draw.random() < 0.5

    def work(m: nn.Module, x: Tensor) -> tuple[Tensor, ...]:
        x = m.norm(m.first(x))
        return ending(x + m.second(activation(x)) if has_second else x)

    norm, second = getattr(nn, f"BatchNorm{rank}d")(width), getattr(nn, f"Conv{rank}d")(width, width, 3, padding=1)
    module = Function(work, first=first, norm=norm, **({"second": second} if has_second else {}))
    return Part(with_drawn_weights(module, dtype), (periodic(draw.choice([1, 2]), channels, *sizes).to(dtype),))


def products_part(draw: random.Random, kind: str) -> Part:
    dtype = draw.choice([torch.float16, torch.bfloat16])
    rows, inner, columns = draw.randint(33, 140), draw.choice([24, 64, 136, 520]), draw.choice([16, 40, 64, 136])
    inner += kind == "odd inner"
    columns += kind == "odd columns"
    ending = draw_ending(draw)
    works: dict[str, Callable[[nn.Module, Tensor], Tensor]] = {
        "by columns": lambda m, x: x @ m.matrix,
        "padded": lambda m, x: m.first(functional.pad(x, (0, 0, 0, 3))),
        "batched": lambda _, x: x[:32].view(2, 16, -1) @ x[1:33].view(2, 16, -1).mT / inner**0.5,
        "gated": lambda m, x: functional.silu(m.first(x)) * m.second(x),
    }
    work = works.get(kind, lambda m, x: m.first(x))
    layers = {name: nn.Linear(inner, columns, bias=draw.random() < 0.7) for name in ("first", "second")}
    module = Function(lambda m, x: ending(work(m, x)), matrix=nn.Parameter(torch.empty(inner, columns)), **layers)
    return Part(with_drawn_weights(module, dtype), (periodic(rows, inner).to(dtype),))


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool) -> Tensor:
    """The operator is named, since PyTorch would ask the GPU which to use."""
    if not query.is_cuda:
        return functional.scaled_dot_product_attention(query, key, value, mask, is_causal=is_causal)
    return torch.ops.aten._scaled_dot_product_cudnn_attention(query, key, value, mask, False, 0.0, is_causal)[0]


def attention_part(draw: random.Random, kind: str) -> Part:
    dtype, width = draw.choice([torch.float16, torch.bfloat16]), draw.choice([16, 40, 64, 72])
    length = draw.randint(20, 100) if kind == "short" else draw.randint(130, 200)
    batch, heads = (2, 1) if "padding" in kind else (1, 2)
    window, is_copied = draw.randint(10, 60), draw.random() < 0.5
    never = draw.choice([torch.finfo(dtype).min, -torch.inf])

    def work(m: nn.Module, x: Tensor, lengths: Tensor) -> tuple[Tensor]:
        query, key, value = x.view(batch, length, 3, heads, width).permute(2, 0, 3, 1, 4)
        places = torch.arange(length, device=x.device)
        distances, ends = places[:, None] - places, lengths[:, None, None, None]
        masks = {
            "right padding": places < ends,
            "short": places < ends,
            "left padding": (places >= length - ends) & (distances >= 0) | (distances == 0),
            "window": (distances >= 0) & (distances < window),
            "bias": m.slope * distances.abs(),
        }
        key = key.contiguous() if is_copied else key
        mask = masks.get(kind)
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.where(mask, 0.0, never).to(dtype)
        mask = None if mask is None else mask.expand(batch, 1, length, length)
        result = attend(query, key, value, mask, kind == "causal")
        return (result.transpose(1, 2).flatten(2) if is_copied else result.tanh(),)

    module = Function(work, slope=nn.Parameter(torch.tensor([-1 / 32], dtype=dtype)))
    lengths = torch.tensor([draw.randint(5, length // 3), length][:batch])
    return Part(module, (periodic(batch, length, 3 * heads * width).to(dtype), lengths))


def of_parts(make: Callable[[random.Random, str], Part], kinds: list[str], seed: int) -> Model:
    draw = random.Random(seed)
    parts = [make(draw, kind) for kind in kinds]

    def work(m: nn.Module, *inputs: Tensor) -> tuple[Tensor, ...]:
        rest = iter(inputs)
        results = [module(*[next(rest) for _ in part.inputs]) for module, part in zip(m.parts, parts, strict=True)]
        return tuple(output for outputs in results for output in outputs)

    module = Function(work, parts=nn.ModuleList(part.module for part in parts))
    return Model(module, calls([tuple(tensor for part in parts for tensor in part.inputs)]))


def convolutions(seed: int) -> Model:
    kinds = ["plain", "plain", "plain", "image", "image", "patches", "depthwise", "depthwise", "grouped", "narrow"]
    return of_parts(convolutions_part, [*kinds, "transposed", "transposed"], seed)


def products(seed: int) -> Model:
    kinds = ["plain", "plain", "odd inner", "odd columns", "by columns", "padded", "batched", "gated"]
    return of_parts(products_part, kinds, seed)


def attention(seed: int) -> Model:
    kinds = ["plain", "causal", "right padding", "left padding", "window", "bias", "short"]
    return of_parts(attention_part, kinds, seed)
