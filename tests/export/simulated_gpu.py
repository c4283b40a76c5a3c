"""Lets `devbound.export` run unchanged on a simulated GPU, with the real Inductor, Triton and g++.

The process must preload libsimulated_runtime.so, which gives PyTorch the simulator's memory. PyTorch's own kernels
cannot run there, so each eager operator copies its tensors to the CPU and computes there.
"""

import ctypes
import os
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils import _pytree as pytree

import no_gpu

IS_SIMULATED = "libdevbound_sim" in os.environ.get("DEVBOUND_DRIVER", "")
ARCHITECTURE = 90
# These launch no kernel.
ONLY_ON_METADATA = ("empty", "set_", "resize_", "record_stream", "is_set_to", "is_pinned", "_local_scalar_dense")

overrides = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]


def copy_bytes(to: torch.UntypedStorage, source: torch.UntypedStorage) -> None:
    driver = ctypes.CDLL(os.environ["DEVBOUND_DRIVER"])
    arguments = map(ctypes.c_uint64, (to.data_ptr(), source.data_ptr(), source.nbytes(), 0))
    if source.nbytes() and (driver.cuMemcpyAsync(*arguments) or driver.cuStreamSynchronize(None)):
        raise RuntimeError("the simulator refused a copy")


def moved(tensor: Tensor, device: str) -> Tensor:
    """With the same strides, over a copy of its whole storage."""
    storage = torch.UntypedStorage(tensor.untyped_storage().nbytes(), device=device)
    copy_bytes(storage, tensor.untyped_storage())
    empty = torch.empty(0, dtype=tensor.dtype, device=device)
    return empty.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def on_the_cpu(operator: Any, compute: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    copies: dict[int, Tensor] = {}

    def to_cpu(value: Any) -> Any:
        if isinstance(value, Tensor) and value.is_cuda:
            return copies.setdefault(id(value), moved(value, "cpu"))
        return torch.device("cpu") if isinstance(value, torch.device) else value

    cpu_args, cpu_kwargs = pytree.tree_map(to_cpu, (args, kwargs))
    # Python gets a number where the dispatcher had wrapped one as a tensor.
    cpu_args = [
        torch.tensor(value) if isinstance(value, int | float) and str(parameter.type) == "Tensor" else value
        for value, parameter in zip(cpu_args, operator._schema.arguments, strict=False)
    ]
    results = compute(*cpu_args, **cpu_kwargs)
    given = dict(zip((it.name for it in operator._schema.arguments), args, strict=False)) | kwargs
    written = [given.get(it.name) for it in operator._schema.arguments if it.alias_info and it.alias_info.is_write]
    originals = {}
    for tensor in pytree.tree_leaves(written):
        copy = copies.get(id(tensor), tensor)
        originals[id(copy)] = tensor
        if copy is not tensor:
            tensor.resize_(copy.shape) if tensor.shape != copy.shape else None
            copy_bytes(tensor.untyped_storage(), copy.untyped_storage())
    return pytree.tree_map_only(
        Tensor, lambda it: originals[id(it)] if id(it) in originals else moved(it, "cuda"), results
    )


def attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, *rest: Any, **named: Any) -> Any:
    """For cuDNN's form and the efficient one. Only their first result is used."""
    is_causal = len(rest) > 2 and rest[2]
    result = scaled_dot_product_attention(query, key, value, bias, is_causal=is_causal, enable_gqa=True, **named)
    return result.transpose(1, 2).contiguous().transpose(1, 2)


def with_other_results(operator: Any, first: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Any:
    others = [torch.empty(0) if str(it.type) == "Tensor" else 0 for it in operator._schema.returns[1:]]
    return first(*args, **kwargs), *others


def compute_eagerly_on_the_cpu() -> None:
    aten = torch.ops.aten
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    operators = [aten.copy_.default, aten.convolution.default]
    for name in names:
        packet, _, overload = name.removeprefix("aten::").partition(".")
        if has_kernel(name, "CUDA") and has_kernel(name, "CPU") and not packet.startswith(ONLY_ON_METADATA):
            operators.append(getattr(getattr(aten, packet), overload or "default"))
    computed: dict[Any, Callable[..., Any]] = {it: it for it in operators if not it.is_view}
    del computed[aten._fused_sdp_choice.default]
    for it in (aten._scaled_dot_product_efficient_attention.default, aten._scaled_dot_product_cudnn_attention.default):
        computed[it] = partial(with_other_results, it, attention)
    with warnings.catch_warnings(action="ignore"):
        for operator, compute in computed.items():
            overrides.impl(operator, partial(on_the_cpu, operator, compute), "CUDA")  # type: ignore[no-untyped-call]


def install_if_simulated() -> None:
    """For the rest of the process."""
    if not IS_SIMULATED:
        return
    torch.cuda.init()  # type: ignore[no-untyped-call]
    torch.empty(1, device="cuda")
    no_gpu.compile_for(ARCHITECTURE)
    compute_eagerly_on_the_cpu()
