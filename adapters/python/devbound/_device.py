"""The GPUs, and the pool on each."""

from typing import NamedTuple

from . import _native
from ._library import in_range, public


class MemoryStats(NamedTuple):
    in_use_bytes: int
    peak_in_use_bytes: int
    reserved_bytes: int
    peak_reserved_bytes: int
    blocks_in_use: int


@public
def device_count() -> int:
    """How many GPUs the driver shows. It starts the driver, but opens no context."""
    return _native.device_count()


@public
def memory_stats(device: int) -> MemoryStats:
    """Of devbound's pool on a GPU that is in use, with what any C host in the process has taken."""
    return MemoryStats(**_native.memory_stats(in_range("device", device, 31)))


@public
def trim(device: int) -> None:
    """Gives the memory that the pool has cached on a GPU back to the driver."""
    _native.trim(in_range("device", device, 31))
