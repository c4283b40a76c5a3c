"""The GPUs, and the pool on each."""

import re
from typing import Any, NamedTuple

from . import _native
from ._library import c_string, in_range, public
from .errors import InvalidArgumentError

# A limit ends with its GPU's last shutdown, so these stay open.
_limited: dict[int, _native.Gpu] = {}


class MemoryStats(NamedTuple):
    in_use_bytes: int
    peak_in_use_bytes: int
    reserved_bytes: int
    peak_reserved_bytes: int
    blocks_in_use: int


@public
def ordinal_of(device: Any) -> int:
    """A GPU is named by its ordinal, as `"cuda:1"` or such a `torch.device`, or by its UUID."""
    if hasattr(device, "__index__"):
        return in_range("device", device, 31)
    name = str(device)
    if numbered := re.fullmatch(r"(?:cuda:)?([0-9]+)", name):
        return in_range("device", int(numbered[1]), 31)
    if re.fullmatch(r"(GPU-)?[0-9a-f-]{36}", name, re.IGNORECASE):
        return _native.device_find(c_string(name))
    raise InvalidArgumentError(f'device is {device!r}, but must name one GPU, as 1, "cuda:1" or its UUID does')


@public
def device_count() -> int:
    """How many GPUs the driver shows. It starts the driver, but opens no context."""
    return _native.device_count()


@public
def memory_stats(device: int | str) -> MemoryStats:
    """Of devbound's pool on a GPU that is in use, with what any C host in the process has taken."""
    return MemoryStats(**_native.memory_stats(ordinal_of(device)))


@public
def trim(device: int | str) -> None:
    """Gives the memory that the pool has cached on a GPU back to the driver."""
    _native.trim(ordinal_of(device))


@public
def set_memory_limit(device: int | str, limit: int | None) -> None:
    """Limits the bytes that devbound reserves on a GPU, from now on and for later loads. None lifts the limit."""
    if limit is not None and in_range("limit", limit, 64) == 0:
        raise InvalidArgumentError("limit is 0; pass None to lift it")
    ordinal = ordinal_of(device)
    gpu = _native.Gpu(ordinal)
    _native.set_memory_limit(ordinal, limit or 0)
    if limit is None:
        _limited.pop(ordinal, None)
    else:
        _limited[ordinal] = gpu
