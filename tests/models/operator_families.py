"""Tiny models for each family of operators that Inductor leaves to the runtime."""

import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from cases import Model, calls
from features import Function, Tensors, normal_calls, weight

aten = torch.ops.aten


def attend(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, **options: Tensor | bool | float) -> Tensor:
    with sdpa_kernel(backend if q.is_cuda else SDPBackend.MATH):
        return functional.scaled_dot_product_attention(q, k, v, **options)  # type: ignore[arg-type]


def dynamic_attention() -> Model:
    """Each of the three kinds on heads that are cut from one projection, at any length."""

    def body(_: nn.Module, packed: Tensor, keeps: Tensor) -> Tensors:
        q, k, v = packed.unflatten(2, (8, 32)).transpose(1, 2).split([4, 2, 2], 1)
        if not packed.is_cuda:
            grouped = attend(SDPBackend.MATH, q, k, v, is_causal=True, enable_gqa=True)
            scaled = attend(SDPBackend.MATH, k, v, v, scale=0.1)
        else:
            grouped = aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True)[0]
            scaled = aten._scaled_dot_product_cudnn_attention(k, v, v, None, False, scale=0.1)[0]
        masked = attend(SDPBackend.EFFICIENT_ATTENTION, k.float(), k.float(), v.float(), attn_mask=keeps[:, None, None])
        return grouped, scaled, masked

    def inputs(length: int) -> Tensors:
        return torch.randn(2, length, 256).bfloat16(), torch.arange(length) < torch.tensor([[length], [length // 2]])

    length = Dim.DYNAMIC(min=2, max=512)
    return Model(Function(body), calls(map(inputs, (19, 19, 70, 3))), ({1: length}, {1: length}))


def int4_product(x: Tensor, nibbles: Tensor, scales_and_zeros: Tensor, packed: Tensor) -> Tensor:
    """Only a GPU has the operator, so the CPU's answer comes from the values before packing."""
    if x.is_cuda:
        return aten._weight_int4pack_mm(x, packed, 32, scales_and_zeros)
    scales, zeros = scales_and_zeros.float().repeat_interleave(32, 0).unbind(2)
    return (x.float() @ ((nibbles.t() - 8) * scales + zeros).bfloat16().float()).bfloat16()


def quantized_products() -> Model:
    def body(m: nn.Module, x: Tensor, whole: Tensor) -> Tensors:
        get = m.get_buffer
        small, one, rows, columns = x.to(torch.float8_e4m3fn), get("one"), get("rows"), get("columns")
        if x.is_cuda:
            scaled = torch._scaled_mm(small, get("fp8").t(), one, one, out_dtype=torch.float32)
            rowwise = torch._scaled_mm(small, get("fp8").t(), rows, columns, out_dtype=torch.bfloat16)
        else:
            product = small.float() @ get("fp8").float().t()
            scaled, rowwise = product * one * one, (product * rows * columns).bfloat16()
        int4 = int4_product(x, get("nibbles"), get("scales_and_zeros"), get("packed"))
        int8 = aten._weight_int8pack_mm(x, get("int8"), get("scales"))
        return int4, int8, torch._int_mm(whole, get("int8").t()), scaled.bfloat16(), rowwise

    module, nibbles = Function(body), torch.randint(16, (32, 256), dtype=torch.int32)
    pairs = (nibbles[:, ::2] << 4 | nibbles[:, 1::2]).to("cuda", torch.uint8)
    buffers = {
        "nibbles": nibbles,
        "packed": aten._convert_weight_to_int4pack(pairs, 8).cpu(),
        "scales_and_zeros": (torch.randn(8, 32, 2) / 16).bfloat16(),
        "int8": torch.randint(-128, 128, (32, 256), dtype=torch.int8),
        "fp8": torch.randn(32, 256).to(torch.float8_e4m3fn),
        "scales": (torch.rand(32) + 0.5).bfloat16(),
        "one": torch.rand(1, 1) + 0.5,
        "rows": torch.rand(32, 1) + 0.5,
        "columns": torch.rand(1, 32) + 0.5,
    }
    for name, buffer in buffers.items():
        module.register_buffer(name, buffer)
    inputs = ((torch.randn(32, 256).bfloat16(), torch.randint(-128, 128, (32, 256), dtype=torch.int8)) for _ in "ab")
    return Model(module, calls(inputs))


def embedding_bags() -> Model:
    """The second bag is empty."""

    def body(m: nn.Module, ids: Tensor, offsets: Tensor, factors: Tensor) -> Tensors:
        table = m.get_parameter("table")
        return (
            functional.embedding_bag(ids, table, offsets, mode="mean", padding_idx=3),
            functional.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=factors),
            functional.embedding_bag(ids, table, offsets, mode="max", include_last_offset=True),
            functional.embedding_bag(ids.view(4, 3).int(), table, mode="sum").topk(3).values,
        )

    inputs = ((torch.randint(10, (12,)), torch.tensor([0, split, split, 12]), torch.randn(12)) for split in (5, 1, 9))
    return Model(Function(body, table=weight(10, 7)), calls(inputs))


def selections() -> Model:
    module = Function(lambda _, x, y: (torch.nonzero(x > 0.5), x.masked_select(y > 0) * 2))
    return Model(module, [*normal_calls(2, (37, 41), (41,)), *calls([(torch.zeros(37, 41), torch.zeros(41))])])


def spectra() -> Model:
    def body(m: nn.Module, audio: Tensor, image: Tensor) -> Tensors:
        frames = torch.stft(audio, 20, 8, window=m.get_parameter("window"), return_complex=True)
        return frames.abs(), torch.view_as_real(torch.fft.fft2(image)), torch.view_as_real(torch.fft.rfft(image, dim=1))

    return Model(Function(body, window=weight(20)), normal_calls(2, (2, 90), (2, 6, 5)))


def rotations() -> Model:
    """A rotary embedding in complex numbers, as Llama's authors wrote it, and views of its result."""

    def body(_: nn.Module, x: Tensor, angles: Tensor) -> Tensors:
        turns = torch.polar(torch.ones_like(angles), angles)
        turned = torch.view_as_complex(x.unflatten(2, (4, 2))) * turns
        some = (turned * 2 + turns).permute(2, 0, 1)[1:3]
        return torch.view_as_real(turned).flatten(2), some.abs(), torch.view_as_real(turns.reshape(-1) ** 2)

    return Model(Function(body), normal_calls(2, (2, 5, 8), (5, 4)))
