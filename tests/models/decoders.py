"""Small language models that decode one token for each row, with the steps that transformers' exports have."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from cases import Model, calls
from features import Function

HEAD_WIDTH, KEY_HEADS, LAYERS = 32, 2, 2
# A prime, so that no two rows or heads of a tensor start at the same place in its period.
PERIOD = 1021

Attend = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def periodic(*shape: int) -> Tensor:
    """Normal values that repeat, so that an archive holds few of them."""
    return torch.randn(PERIOD)[torch.arange(torch.Size(shape).numel()) % PERIOD].view(shape)


def with_periodic_weights(module: nn.Module, dtype: torch.dtype) -> nn.Module:
    """A matrix keeps the size of its input, and a norm's scale stays near 1."""
    for weight in module.parameters():
        if weight.dim() > 1:
            weight.data = periodic(*weight.shape) / weight.shape[-1] ** 0.5
        else:
            weight.data = periodic(*weight.shape) / 8 + weight.data.mean().round()
    return module.to(dtype)


def cudnn_attention(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """The operator is named, since PyTorch would ask the GPU which to use."""
    if not query.is_cuda:
        return functional.scaled_dot_product_attention(query, keys, values, mask)
    return torch.ops.aten._scaled_dot_product_cudnn_attention(query, keys, values, mask, False)[0]


def efficient_attention(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    if not query.is_cuda:
        return functional.scaled_dot_product_attention(query, keys, values, mask)
    for_each_head = mask.expand(-1, query.shape[1], -1, -1)
    return torch.ops.aten._scaled_dot_product_efficient_attention(query, keys, values, for_each_head, False)[0]


def additive_mask(keeps: Tensor, dtype: torch.dtype) -> Tensor:
    """From (row, key) to (row, head, query, key)."""
    return torch.where(keeps, 0.0, torch.finfo(dtype).min).to(dtype)[:, None, None]


def rotated(heads: Tensor, angles: Tensor) -> Tensor:
    low, high = heads.chunk(2, -1)
    return heads * angles.cos().to(heads.dtype) + torch.cat([-high, low], -1) * angles.sin().to(heads.dtype)


class RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return self.scale * (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


class CachedAttention(nn.Module):
    """The cache starts full of values, so that a key that is wrongly kept or skipped changes the answer."""

    def __init__(self, width: int, heads: int, rows: int, length: int, bias: bool) -> None:
        super().__init__()
        self.group = heads // KEY_HEADS
        self.query = nn.Linear(width, heads * HEAD_WIDTH, bias)
        self.key = nn.Linear(width, KEY_HEADS * HEAD_WIDTH, bias)
        self.value = nn.Linear(width, KEY_HEADS * HEAD_WIDTH, bias)
        self.out = nn.Linear(heads * HEAD_WIDTH, width, bias)
        self.keys = nn.Buffer(periodic(rows, KEY_HEADS, length, HEAD_WIDTH))
        self.values = nn.Buffer(periodic(rows, KEY_HEADS, length, HEAD_WIDTH))

    def project(self, x: Tensor) -> list[Tensor]:
        """The query, the key and the value, each as (row, head, 1, feature)."""
        return [
            layer(x).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        ]

    def repeated(self, cache: Tensor) -> Tensor:
        rows, _, length, _ = cache.shape
        return cache[:, :, None].expand(-1, -1, self.group, -1, -1).reshape(rows, -1, length, HEAD_WIDTH)

    def mix(self, attend: Attend, query: Tensor, mask: Tensor) -> Tensor:
        heads = attend(query, self.repeated(self.keys), self.repeated(self.values), mask)
        return self.out(heads.transpose(1, 2).flatten(2))


class GatedLayer(nn.Module):
    def __init__(self, width: int, inner: int, length: int) -> None:
        super().__init__()
        self.length = length
        self.attention_norm = RmsNorm(width)
        self.attention = CachedAttention(width, heads=4, rows=1, length=length, bias=False)
        self.mlp_norm = RmsNorm(width)
        self.gate = nn.Linear(width, inner, bias=False)
        self.up = nn.Linear(width, inner, bias=False)
        self.down = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor, position: Tensor, angles: Tensor) -> Tensor:
        query, key, value = self.attention.project(self.attention_norm(x))
        self.attention.keys.index_copy_(2, position, rotated(key, angles))
        self.attention.values.index_copy_(2, position, value)
        keeps = torch.arange(self.length, device=x.device) <= position[:, None]
        x = x + self.attention.mix(cudnn_attention, rotated(query, angles), additive_mask(keeps, x.dtype))
        normed = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class RotaryDecoder(nn.Module):
    def __init__(self, vocabulary: int, width: int, length: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.layers = nn.ModuleList(GatedLayer(width, 2 * width, length) for _ in range(LAYERS))
        self.norm = RmsNorm(width)
        self.frequencies = nn.Buffer(10_000 ** -(torch.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH))

    def forward(self, token: Tensor, position: Tensor) -> Tensor:
        # A product, as in transformers, which keeps the angles in a buffer of their own.
        angles = (self.frequencies.float()[:, None] @ position.float()[None]).T
        angles = torch.cat([angles, angles], -1)
        x = self.embed(token)
        for layer in self.layers:
            x = layer(x, position, angles)
        return functional.linear(self.norm(x), self.embed.weight)


def one_row() -> Model:
    vocabulary = 200
    module = with_periodic_weights(RotaryDecoder(vocabulary, width=128, length=640), torch.bfloat16)
    positions = 0, 1, 2, 300, 301, 639
    return Model(module, calls((torch.randint(vocabulary, (1, 1)), torch.tensor([each])) for each in positions))


class BiasedLayer(nn.Module):
    def __init__(self, width: int, inner: int, rows: int, length: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = CachedAttention(width, heads=6, rows=rows, length=length, bias=True)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, width))

    def forward(self, x: Tensor, positions: Tensor, keeps: Tensor) -> Tensor:
        query, key, value = self.attention.project(self.attention_norm(x))
        rows = torch.arange(len(x), device=x.device)
        self.attention.keys[rows, :, positions] = key[:, :, 0]
        self.attention.values[rows, :, positions] = value[:, :, 0]
        x = x + self.attention.mix(efficient_attention, query, additive_mask(keeps, x.dtype))
        return x + self.mlp(x)


class PaddedDecoder(nn.Module):
    def __init__(self, vocabulary: int, width: int, rows: int, length: int) -> None:
        super().__init__()
        self.length = length
        self.embed = nn.Embedding(vocabulary, width)
        self.layers = nn.ModuleList(BiasedLayer(width, 160, rows, length) for _ in range(LAYERS))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(self, tokens: Tensor, positions: Tensor, padding: Tensor, window: Tensor) -> Tensor:
        """A row sees the last `window` keys up to its position, without its first `padding` ones."""
        keys = torch.arange(self.length, device=tokens.device)
        age = positions[:, None] - keys
        keeps = (age >= 0) & (age < window) & (keys >= padding[:, None])
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x, positions, keeps)
        return self.head(x)


def several_rows() -> Model:
    vocabulary, length = 72, 160
    positions = torch.tensor([0, 1, 7, 31, 32, 63, 64, 100, 127, 128, length - 3])
    padding = torch.tensor([0, 0, 7, 5, 0, 33, 1, 70, 0, 64, 129])
    # This row's padding ends after its position, so it has no key.
    too_much_padding = padding.index_fill(0, torch.tensor([4]), length)
    steps = (padding, length), (padding, 24), (too_much_padding, 70)
    inputs = [
        (torch.randint(vocabulary, (len(positions), 1)), positions + step, padded, torch.tensor([window]))
        for step, (padded, window) in enumerate(steps)
    ]
    module = PaddedDecoder(vocabulary, width=96, rows=len(positions), length=length)
    return Model(with_periodic_weights(module, torch.float16), calls(inputs))


def experts() -> Model:
    """Products whose weights a kernel first gathers or converts."""
    rows, count, chosen, width, inner, columns = 3, 5, 2, 128, 64, 72

    def work(m: nn.Module, x: Tensor, choices: Tensor, shares: Tensor) -> tuple[Tensor, ...]:
        weights = dict(m.named_parameters())
        ids = choices.flatten()
        gate, up = torch.bmm(weights["gate_up"][ids], x.repeat_interleave(chosen, 0)[..., None]).chunk(2, 1)
        each = torch.bmm(weights["down"][ids], functional.silu(gate) * up).view(rows, chosen, width)
        return (
            (each * shares[..., None]).sum(1),
            functional.linear(x, weights["int8"].to(x.dtype)) * weights["int8_scales"],
            functional.linear(x, (weights["float8"].float() * weights["float8_scales"]).to(x.dtype)),
        )

    def draw(*choices: tuple[int, int]) -> tuple[Tensor, ...]:
        return torch.randn(rows, width).bfloat16(), torch.tensor(choices), torch.rand(rows, chosen).bfloat16()

    members = {
        "gate_up": (periodic(count, 2 * inner, width) / width**0.5).bfloat16(),
        "down": (periodic(count, width, inner) / inner**0.5).bfloat16(),
        "int8": (50 * periodic(columns, width)).clamp(-128, 127).to(torch.int8),
        "int8_scales": ((1 + torch.rand(columns)) / 800).bfloat16(),
        "float8": (100 * periodic(columns, width)).clamp(-448, 448).to(torch.float8_e4m3fn),
        "float8_scales": (1 + torch.rand(columns, 1)) / 1600,
    }
    module = Function(work, **{name: nn.Parameter(it, requires_grad=False) for name, it in members.items()})
    # The last call counts some experts from the end, as indexing allows.
    return Model(
        module, calls([draw((0, 1), (4, 2), (3, 0)), draw((2, 2), (2, 2), (2, 2)), draw((-1, 0), (1, -5), (4, 3))])
    )


class RaggedProducts(nn.Module):
    """No width fills a tile of the tensor cores, and no inner size divides among a block's warps."""

    def __init__(self, width: int, columns: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, columns)
        self.up = nn.Linear(width, columns, bias=False)
        self.mix = nn.Linear(width, width, bias=False)
        self.norm = RmsNorm(width)
        self.head = nn.Linear(width, columns + 2)
        self.heads = nn.Parameter(periodic(3, columns, 96))
        self.int8 = nn.Buffer((50 * periodic(columns, width)).clamp(-128, 127).to(torch.int8))
        self.scales = nn.Buffer((1 + torch.rand(columns)) / 800)
        self.memory = nn.Buffer(periodic(columns, width) / width**0.5)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        gated = functional.silu(self.gate(x)) * self.up(x)
        # The norm's kernel also leaves this sum, in place of the product.
        residual = self.mix(x) + x
        normed = self.head(self.norm(residual))
        windows = torch.stack([x[:, start : start + 96] for start in (0, 8, 24)])
        # These weights are state, which the step before their product writes.
        self.memory[1] = (self.memory[1] + x[0] / 8) / 2
        return (
            gated,
            normed,
            residual * normed[:, :1].tanh(),
            torch.bmm(windows, self.heads.mT).relu(),
            functional.linear(x, self.int8.to(x.dtype)) * self.scales,
            functional.linear(x, self.memory),
        )


class Int4Linear(nn.Module):
    """Only a GPU has the operators that pack and multiply, so the packing is written out."""

    def __init__(self, inner: int, columns: int, words: int, group: int) -> None:
        super().__init__()
        self.group = group
        self.nibbles = nn.Buffer((4 * periodic(columns, inner) + 8).clamp(0, 15).to(torch.int32))
        self.scales_and_zeros = nn.Buffer(periodic(inner // group, columns, 2) / (4 * inner**0.5))
        # By eight columns, column, piece, word, eight places, lane of the column, and neighbour.
        places = self.nibbles.view(-1, 8, inner // (32 * words), words, 4, 4, 2)
        shifts = 4 * torch.arange(4)[:, None, None] + 16 * torch.arange(2)
        packed = (places.long() << shifts).sum((4, 6)).permute(0, 2, 1, 4, 3)
        self.packed = nn.Buffer(packed.flatten(2, 3).to(torch.int32).contiguous())

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda:
            return torch.ops.aten._weight_int4pack_mm(x, self.packed, self.group, self.scales_and_zeros)
        scales, zeros = self.scales_and_zeros.float().repeat_interleave(self.group, 0).unbind(2)
        return (x.float() @ ((self.nibbles.T - 8) * scales + zeros).bfloat16().float()).bfloat16()


class Int8Linear(nn.Module):
    def __init__(self, inner: int, columns: int) -> None:
        super().__init__()
        self.whole = nn.Buffer((40 * periodic(columns, inner)).clamp(-128, 127).to(torch.int8))
        self.scales = nn.Buffer((1 + torch.rand(columns)) / (60 * inner**0.5))

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.aten._weight_int8pack_mm(x, self.whole, self.scales)


def packed_weights() -> Model:
    """Two gated layers after norms, with each packing of int4 and with int8."""

    def work(m: nn.Module, x: Tensor) -> tuple[Tensor, ...]:
        layer = m.get_submodule
        first = layer("first_norm")(x)
        x = x + layer("down4")(functional.silu(layer("gate4")(first)) * layer("up4")(first))
        second = layer("second_norm")(x)
        hidden = functional.silu(layer("gate8")(second)) * layer("up8")(second)
        return x + layer("down8")(hidden), layer("head4")(hidden)

    layers = {
        "first_norm": RmsNorm(256),
        "gate4": Int4Linear(256, 192, words=4, group=64),
        "up4": Int4Linear(256, 192, words=4, group=64),
        "down4": Int4Linear(192, 256, words=2, group=32),
        "second_norm": RmsNorm(256),
        "gate8": Int8Linear(256, 128),
        "up8": Int8Linear(256, 128),
        "down8": Int8Linear(128, 256),
        "head4": Int4Linear(128, 24, words=1, group=128),
    }
    module = with_periodic_weights(Function(work, **layers), torch.bfloat16)
    rows = {0: torch.export.Dim("rows", min=2, max=64)}
    return Model(module, calls((torch.randn(count, 256).bfloat16(),) for count in (5, 2, 2, 20)), (rows,))


def shared_factors() -> Model:
    """Products that use one kernel's result twice, so that it must still be stored."""

    def work(m: nn.Module, x: Tensor, pair: Tensor, row: Tensor) -> tuple[Tensor, ...]:
        squashed, unit, shifted = x.tanh() / 4, functional.normalize(pair), row.sin()
        return squashed @ squashed.T, unit @ unit.T, torch.addmm(shifted, shifted, m.get_parameter("square").T)

    module = Function(work, square=nn.Parameter((periodic(64, 64) / 8).half()))
    return Model(module, calls(tuple(torch.randn(rows, 64).half() for rows in (8, 2, 1)) for _ in range(2)))


def ragged_products() -> Model:
    def draw(rows: int) -> tuple[Tensor, ...]:
        return torch.randn(rows, 160).half(), torch.randn(rows, 320).bfloat16()

    module = Function(
        lambda m, narrow, wide: m.narrow(narrow) + m.wide(wide),
        narrow=with_periodic_weights(RaggedProducts(160, 37), torch.float16),
        wide=with_periodic_weights(RaggedProducts(320, 43), torch.bfloat16),
    )
    rows = {0: torch.export.Dim("rows", min=2, max=64)}
    return Model(module, calls(map(draw, (9, 2, 2, 19, 32))), dynamic_shapes=(rows, rows))
