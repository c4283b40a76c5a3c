"""Whether a package's results are those of eager PyTorch, up to rounding."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# As a share of a result's largest value. Compiled code rounds in other places than eager code, through all the layers.
_TOLERANCES = {torch.bfloat16: 0.1, torch.float16: 0.02}
_FLOAT8_TOLERANCE = 0.2
_FULL_TOLERANCE = 1e-3


def tolerance_for(tensors: Iterable[Any]) -> float:
    """That of the least precise among them."""
    types = {it.dtype for it in tensors if isinstance(it, Tensor) and it.is_floating_point()}
    each = [_FLOAT8_TOLERANCE if it.itemsize == 1 else _TOLERANCES.get(it, _FULL_TOLERANCE) for it in types]
    return max(each, default=_FULL_TOLERANCE)


def largest_finite(values: Tensor) -> float:
    return float(values.abs().nan_to_num(0, 0, 0).max())


def assert_close(what: str, actual: Any, expected: Any, tolerance: float) -> None:
    """Integers must be equal, and so must infinities and NaNs."""
    if actual is None and expected is None:
        return
    actual, expected = torch.as_tensor(actual).cpu(), torch.as_tensor(expected).cpu()
    if actual.shape != expected.shape:
        raise AssertionError(f"{what} has the shape {list(actual.shape)}, but eager gives {list(expected.shape)}")
    allowed = 0.0
    if expected.numel() and (expected.is_floating_point() or expected.is_complex()):
        wide = torch.complex128 if expected.is_complex() else torch.float64
        actual, expected = actual.to(wide), expected.to(wide)
        allowed = tolerance * largest_finite(expected)
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=allowed, equal_nan=True, msg=lambda how: f"{what}: {' '.join(how.split())}"
    )


def assert_outputs_close(actual: list[Any], expected: list[Any], tolerance: float) -> None:
    if len(actual) != len(expected):
        raise AssertionError(f"it has {len(actual)} outputs, but eager gives {len(expected)}")
    for index, pair in enumerate(zip(actual, expected, strict=True)):
        assert_close(f"output {index}", *pair, tolerance)
