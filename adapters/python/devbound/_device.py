"""A counted use of one GPU, and the streams that calls take turns on."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int32, c_uint64, c_void_p, sizeof
from typing import NamedTuple

from . import _abi, _native
from ._finalizer import Finalizer
from ._library import call, call_noting, clean_up, in_range

Handle = c_void_p | c_uint64


class Lane(NamedTuple):
    """One call at a time has it, so that a wait gives that call's own status."""

    stream: int
    event: int


class Gpu:
    """The GPU stays initialized while a model, a call or a result refers to this."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.lanes = _native.lanes(ordinal)
        self._idle_streams: list[int] = []
        self._made: list[tuple[str, Handle]] = []
        init_statuses: list[int] = []
        self._finalizer = Finalizer(_shut_down, ordinal, init_statuses, self._made)
        call_noting(init_statuses, "init", ordinal, None)

    def _make(self, kind: str, handle: Handle) -> int:
        self._made.append((f"{kind}_destroy", handle))
        call(f"{kind}_create", self.ordinal, byref(handle))
        return handle.value or 0

    def new_lane(self) -> Lane:
        return Lane(self._make("stream", c_void_p()), self._make("event", c_uint64()))

    @contextmanager
    def stream(self) -> Iterator[int]:
        try:
            stream = self._idle_streams.pop()
        except IndexError:
            stream = self._make("stream", c_void_p())
        try:
            yield stream
        finally:
            self._idle_streams.append(stream)


def _shut_down(ordinal: int, init_statuses: list[int], made: list[tuple[str, Handle]]) -> None:
    for destroy, handle in made:
        if handle.value:
            clean_up(destroy, ordinal, handle)
    if init_statuses == [0]:
        clean_up("shutdown", ordinal)


def device_count() -> int:
    """How many GPUs the driver shows. It starts the driver, but opens no context."""
    count = c_int32()
    call("device_count", byref(count))
    return count.value


class MemoryStats(NamedTuple):
    in_use_bytes: int
    peak_in_use_bytes: int
    reserved_bytes: int
    peak_reserved_bytes: int
    blocks_in_use: int


def memory_stats(device: int) -> MemoryStats:
    """Of devbound's pool on a GPU that is in use, with what any C host in the process has taken."""
    stats = _abi.MemoryStats(size=sizeof(_abi.MemoryStats))
    call("memory_peek_stats", in_range("device", device, 31), byref(stats))
    return MemoryStats(*(getattr(stats, name) for name in MemoryStats._fields))
