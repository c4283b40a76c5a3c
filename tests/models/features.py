"""Tiny models that each make the compiled code do one particular thing."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from cases import Call, Model, calls

Tensors = tuple[Tensor, ...]


class Function(nn.Module):
    """A function of its weights, as attributes of its first argument, and of its inputs."""

    def __init__(self, body: Callable[..., Tensor | Tensors], **members: nn.Module | Tensor) -> None:
        super().__init__()
        self.body = body
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs: Tensor) -> Tensor | Tensors:
        return self.body(self, *inputs)


def weight(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape))


def normal_calls(count: int, *shapes: tuple[int, ...]) -> list[Call]:
    return calls(tuple(torch.randn(shape) for shape in shapes) for _ in range(count))


def affine() -> Model:
    module = Function(lambda m, x: x * m.scale + m.shift, scale=weight(16), shift=weight(16))
    return Model(module, normal_calls(3, (4, 16)))


def sines() -> Model:
    return Model(Function(lambda _, x: x.sin()), normal_calls(1, (4, 16)))


def assorted_weights() -> Model:
    """Weights of several types: one transposed, one a scalar, two that share a storage, and an updated buffer."""

    def body(m: nn.Module, x: Tensor) -> Tensor:
        get, total = m.get_parameter, m.get_buffer("total")
        total.add_(x.sum(0))
        return (x * get("transposed") + get("narrow") + get("first") * get("second")) * get("scalar") + total

    shared = torch.randn(40)
    weights = {"transposed": torch.randn(16, 4).t(), "narrow": torch.randn(16).bfloat16(), "scalar": torch.randn(())}
    weights |= {"first": shared[:16], "second": shared[24:]}
    module = Function(body, **{name: nn.Parameter(values) for name, values in weights.items()})
    module.register_buffer("total", torch.randn(16))
    return Model(module, normal_calls(3, (4, 16)))


def two_stages() -> Model:
    """The exporter leaves the tanh to the CPU."""
    module = Function(lambda m, x: (x * m.scale).tanh() + m.shift, scale=weight(16), shift=weight(16))
    return Model(module, normal_calls(3, (4, 16)))


def dynamic_batch() -> Model:
    def body(m: nn.Module, x: Tensor, y: Tensor) -> Tensors:
        hidden = m.get_submodule("a")(x + y).relu()
        return m.get_submodule("b")(hidden).softmax(-1), hidden.sum(-1)

    module = Function(body, a=nn.Linear(32, 64), b=nn.Linear(64, 16))
    batch = {0: Dim("batch", min=2, max=64)}
    return Model(module, calls((torch.randn(n, 32), torch.randn(n, 32)) for n in (64, 3, 17, 3)), (batch, batch))


def two_dynamic_sizes() -> Model:
    sizes = ((5, 7), (64, 256), (0, 3), (1, 1), (2, 0), (5, 7))
    inputs = calls((torch.randn(rows, 8), torch.randn(rows, 8), torch.randn(length)) for rows, length in sizes)
    rows, length = {0: Dim("rows", min=0, max=64)}, {0: Dim("length", min=0, max=256)}
    return Model(Function(lambda _, x, y, z: (x * y, z + 1)), inputs, (rows, rows, length))


def row_lookup() -> Model:
    module = Function(lambda m, ids: m.embedding(ids), embedding=nn.Embedding(100, 8))
    inputs = calls(torch.randint(100, (rows, 5)) for rows in (4, 2, 16))
    return Model(module, inputs, ({0: Dim("rows", min=1, max=16)},))


def linear_total() -> Model:
    total = nn.Buffer(torch.zeros(1, 16))
    module = Function(lambda m, x: m.total.add_(m.linear(x)) * 2, linear=nn.Linear(16, 16), total=total)
    return Model(module, normal_calls(6, (1, 16)))


class Accumulator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale = weight(16)
        self.total = nn.Buffer(torch.randn(16))

    def forward(self, x: Tensor) -> Tensor:
        return self.total.add_(x * self.scale) * 2

    def peek(self, x: Tensor) -> Tensor:
        return self.total - x * self.scale


def running_total() -> Model:
    return Model(Accumulator(), normal_calls(6, (16,)))


def two_methods() -> Model:
    order = ("peek", "forward", "peek", "forward", "forward", "peek")
    return Model(Accumulator(), [Call((torch.randn(16),), method) for method in order])


def in_place() -> Model:
    return Model(Function(lambda _, x, y: x.add_(y) * 2), normal_calls(3, (4, 16), (4, 16)))


def counted_change() -> Model:
    """It counts its calls and changes an input. Its random numbers round to zero, but keep it from being recorded."""

    def body(m: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        return m.get_buffer("count").add_(1) + x.add_(y) + torch.rand(16, device=x.device).floor()

    module = Function(body)
    module.register_buffer("count", torch.zeros(16))
    return Model(module, normal_calls(3, (16,), (16,)))


def branch() -> Model:
    module = Function(lambda _, x: torch.cond(x.sum() > 0, lambda t: t.sin() + 1, lambda t: t.cos() - 1, (x,)))
    return Model(module, calls(sign * torch.rand(64) for sign in (1, 1, 1, 1, 1, -1, 1)))


def data_dependent_size() -> Model:
    def body(_: nn.Module, x: Tensor) -> Tensor:
        count: Any = (x > 0).sum().item()
        for bound in (count >= 0, count <= x.size(0)):
            torch._check(bound)  # type: ignore[no-untyped-call]
        return x.narrow(0, 0, count) * 2

    inputs = ((torch.rand(16) + 1) * torch.where(torch.arange(16) < count, 1, -1) for count in (5, 5, 5, 11, 0, 16))
    return Model(Function(body), calls(inputs))


def layers(count: int) -> nn.Module:
    return nn.Sequential(*(part for _ in range(count) for part in (nn.Linear(16, 16), nn.Tanh())))


def dynamic_layers() -> Model:
    return Model(layers(4), normal_calls(1, (64, 16)), ({0: Dim("rows", max=64)},))


def pieces() -> Model:
    """Long runs of steps before a branch, in each of its arms, and after a selection. The first looks rows up."""

    def body(m: nn.Module, ids: Tensor) -> Tensors:
        first, arms, last = m.first(m.embedding(ids)), m.arms, m.last
        chosen = torch.cond(ids[0] < 50, lambda t: arms[0](t), lambda t: arms[1](t), (first,))
        return first, last(chosen[ids % 2 == 0])

    arms = nn.ModuleList([layers(4), layers(4)])
    module = Function(body, embedding=nn.Embedding(100, 16), first=layers(4), arms=arms, last=layers(4))
    ids = [2, 4, 7, 9, 60], [72, 4, 7, 9, 60], [3, 5, 7, 9, 11], [90, 8, 6], [1, 2, 3, 4, 5], [2, 4, 7, 9, 60]
    return Model(module, calls(map(torch.tensor, ids)), ({0: Dim("rows", max=64)},))


def cpu_step() -> Model:
    return Model(Function(lambda _, x: ((x + 1).cpu() * 3).to(x.device) - x), normal_calls(4, (4, 16)))


def random_numbers() -> Model:
    """`x` plus noise in [0, 1), and integers in [0, 100)."""
    module = Function(lambda _, x: (x + torch.rand(256, device=x.device), torch.randint(100, (256,), device=x.device)))
    return Model(module, calls(torch.zeros(256) for _ in range(3)), is_random=True)


def foldable_weights() -> Model:
    module = Function(lambda m, x: x * (m.a * m.b).t() + m.c.abs(), a=weight(16, 4), b=weight(16, 4), c=weight(16))
    return Model(module, normal_calls(3, (4, 16)))


def every_dtype() -> Model:
    floats = (torch.float16, torch.bfloat16, torch.float64)
    integers = (torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8)

    def inputs() -> Tensors:
        return (
            *(torch.randn(3, 5).to(dtype) for dtype in floats),
            torch.rand(3, 5) > 0.5,
            *(torch.randint(torch.iinfo(t).min // 2, torch.iinfo(t).max // 2, (3, 5), dtype=t) for t in integers),
        )

    module = Function(lambda _, *xs: tuple(~x if x.dtype == torch.bool else x * 2 + 1 for x in xs))
    return Model(module, calls(inputs() for _ in range(3)))


def views() -> Model:
    def body(m: nn.Module, x: Tensor, scalar: Tensor) -> Tensors:
        table = m.get_parameter("table")
        y = x * scalar + table
        of_input = (x, x.t(), x[1:3], x.clone())
        of_result = (y, y, y.view(-1), y[:, 1::2], y.clone(), y[0].expand(3, 6))
        return (*of_input, table, table[1], *of_result, scalar + 1)

    return Model(Function(body, table=weight(4, 6)), normal_calls(3, (4, 6), ()))


def channels_last() -> Model:
    module = Function(lambda m, x: x * m.scale + 1, scale=weight(12, 1, 1))
    return Model(module, calls(torch.randn(2, 12, 4, 5).to(memory_format=torch.channels_last) for _ in range(3)))


def row_mask(count: int) -> Tensor:
    return torch.randperm(8) < count


def masked_index() -> Model:
    inputs = calls((torch.randn(8, 4), row_mask(count)) for count in (3, 3, 8, 1))
    return Model(Function(lambda _, x, mask: x[mask].sum(0)), inputs)


def index_put() -> Model:
    """A boolean mask and an int64 sum are what the compiler leaves to `index_put`."""

    def body(_: nn.Module, x: Tensor, mask: Tensor, row: Tensor, bins: Tensor, counts: Tensor) -> Tensors:
        return x.index_put((mask,), row), counts.index_put((bins,), bins + 1, accumulate=True)

    def inputs(count: int) -> Tensors:
        return torch.randn(8, 4), row_mask(count), torch.randn(4), torch.randint(6, (20,)), torch.randint(9, (6,))

    return Model(Function(body), calls(map(inputs, (3, 0, 8))))


def scatter() -> Model:
    """An int64 source and a reduction other than a sum are what the compiler leaves to `scatter`."""

    def body(_: nn.Module, ids: Tensor, distinct: Tensor, x: Tensor, repeated: Tensor, source: Tensor) -> Tensors:
        return ids.scatter(1, distinct, distinct * 3), x.scatter_reduce(1, repeated, source, "amax")

    def inputs() -> Tensors:
        distinct = torch.rand(4, 8).argsort()[:, :3].contiguous()
        return torch.randint(99, (4, 8)), distinct, torch.randn(4, 8), torch.randint(8, (4, 12)), torch.randn(4, 12)

    return Model(Function(body), calls(inputs() for _ in range(3)))


def sort() -> Model:
    """The compiler sorts rows of up to 512 itself. Ties show whether the sort is stable."""
    module = Function(lambda _, x: tuple((x * 2).sort(dim=-1, descending=True, stable=True)))
    return Model(module, calls(torch.randint(-99, 99, (2, 600)).float() for _ in range(2)))


def fused_attention() -> Model:
    module = Function(lambda _, q, k, v: nn.functional.scaled_dot_product_attention(q, k, v) * 2)
    return Model(module, normal_calls(1, *[(1, 2, 16, 32)] * 3))


def library_calls() -> Model:
    """mm, bmm and addmm in bfloat16, then convolutions: grouped, strided and dilated, transposed, 1-d, bfloat16."""

    def body(m: nn.Module, matrices: Tensor, image: Tensor) -> Tensors:
        linear, grouped, strided, transposed, line, narrow = m.children()
        products = (matrices[0] @ matrices[1].t(), matrices @ matrices.mT, linear(matrices[1]))
        planar = (grouped(image), strided(image), transposed(image))
        return (*products, *planar, line(image.flatten(2)), narrow(image.bfloat16()))

    module = Function(
        body,
        linear=nn.Linear(32, 24, dtype=torch.bfloat16),
        grouped=nn.Conv2d(8, 12, 3, padding=1, groups=4),
        strided=nn.Conv2d(8, 4, (3, 2), stride=(2, 3), padding=(1, 0), dilation=(1, 2)),
        transposed=nn.ConvTranspose2d(8, 4, 3, stride=2, padding=1, output_padding=1, groups=2),
        line=nn.Conv1d(8, 6, 5, stride=2, padding=2),
        narrow=nn.Conv2d(8, 8, 3, bias=False, dtype=torch.bfloat16),
    )
    return Model(module, calls((torch.randn(2, 16, 32).bfloat16(), torch.randn(2, 8, 9, 10)) for _ in range(2)))


class Projections(nn.Module):
    """Three layers on one input, as attention has them, and two without a bias, as a gated network has."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(32, 24) for _ in range(3))
        self.gate, self.up = (nn.Linear(24, 40, bias=False) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.query(x), self.key(x), self.value(x)
        mixed = query * key.sigmoid() + value
        result: Tensor = self.gate(mixed).relu() * self.up(mixed)
        return result


def projections() -> Model:
    return Model(Projections(), calls(torch.randn(12, 32) for _ in range(2)))
