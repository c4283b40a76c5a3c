"""Element types, by the names that NumPy and PyTorch give them."""

import importlib
from functools import cache
from typing import Any

import numpy as np

from .errors import UnsupportedError

# DLPack's code, and the number of bits.
Dtype = tuple[int, int]
Shape = tuple[int, ...]

_NOT_IN_NUMPY = {"bfloat16": (4, 16), "float8_e4m3fn": (10, 8), "float8_e5m2": (12, 8), "complex32": (5, 32)}
_CODES = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    **{f"complex{bits}": (5, bits) for bits in (64, 128)},
    "bool": (6, 8),
    **_NOT_IN_NUMPY,
}
_NAMES = {code: name for name, code in _CODES.items()}


def name_of(dtype: Dtype) -> str:
    return _NAMES.get(dtype, "unknown")


def from_name(name: str) -> Dtype:
    if name not in _CODES:
        raise UnsupportedError(f"the type {name!r} is none of {', '.join(_CODES)}")
    return _CODES[name]


@cache
def from_numpy(dtype: np.dtype[Any]) -> Dtype | None:
    """None for a type that no model takes as it is. NumPy takes microseconds to work out a name."""
    return _CODES.get(dtype.name) if dtype.isnative else None


@cache
def to_numpy(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), name) if name in _NOT_IN_NUMPY else name)
    except (ImportError, AttributeError, TypeError) as cause:
        raise UnsupportedError(f"a result is {name}, which NumPy lacks; install ml_dtypes") from cause
