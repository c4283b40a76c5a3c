"""Measures how far eager PyTorch's own rounding moves a result.

In 16 bits, trained models have inputs whose results move by half their size. There a difference proves nothing.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .comparing import largest_finite
from .state import State
from .tracing import Traced

_NARROW = (torch.float16, torch.bfloat16)


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.float() if value.dtype in _NARROW else value
    return torch.float32 if isinstance(value, torch.dtype) and value in _NARROW else value


class _InFloat32(TorchDispatchMode):
    """Each operator widens the weights that it reads, so the module needs no second copy."""

    def __torch_dispatch__(self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return operator(*pytree.tree_map(_widened, args), **pytree.tree_map(_widened, kwargs or {}))


def noise_of(steps: Sequence[tuple[Traced, Sequence[Tensor]]], results: Sequence[Any], state: State) -> float:
    """`results` are those of the last step. The answer is a share of a result's largest value, as a tolerance is."""
    try:
        with state.replaced_by_first(_widened), _InFloat32():
            for traced, inputs in steps:
                exact = traced.run_eagerly([_widened(it.clone()) for it in inputs])
    except RuntimeError:
        # Some operators take only 16 bits.
        return 0
    pairs = [pair for pair in zip(results, exact, strict=True) if isinstance(pair[0], Tensor)]
    comparable = [(it, wide) for it, wide in pairs if it.is_floating_point() and it.numel() and it.shape == wide.shape]
    return max((largest_finite(it - wide) / (largest_finite(wide) or 1) for it, wide in comparable), default=0)
