"""A model as the library has it, and the load that makes one."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from ctypes import POINTER, byref, c_char_p, c_size_t, c_uint64, create_string_buffer, sizeof
from types import MappingProxyType
from typing import Any, NamedTuple

from . import _abi, _operators
from ._device import Gpu
from ._library import call, in_range, text
from ._method import Method, Ownership
from ._nvidia import open_pip_libraries
from ._pools import ready_shared_pool
from .errors import InvalidFileError


class Source(NamedTuple):
    """All that another process needs for the same load."""

    path: bytes
    options: dict[str, Any]
    # Of the model that the first load found there.
    fingerprint: bytes | None = None


class Loaded(NamedTuple):
    owner: Ownership
    methods: Mapping[str, Method]

    def _infos(self) -> list[_abi.ProgramInfo]:
        return [method._info() for method in self.methods.values()]

    def fingerprint(self) -> bytes | None:
        """None once its weights have been updated."""
        return self._infos()[0].fingerprint

    def may_have_state(self) -> bool:
        return any(info.state_bytes or info.runs_on_cpu for info in self._infos())

    def was_called(self) -> bool:
        return any(info.calls for info in self._infos())

    def on_a_stream(self, function: str, *arguments: Any) -> None:
        gpu = self.owner.gpu
        with gpu.stream() as stream:
            call(function, gpu.ordinal, self.owner.handle, *arguments, stream)

    def save_state(self) -> bytes:
        size = c_size_t()
        self.on_a_stream("state_save_bytes", None, 0, byref(size))
        saved = create_string_buffer(size.value)
        self.on_a_stream("state_save_bytes", saved, len(saved), byref(size))
        return saved.raw[: size.value]


def methods_of(owner: Ownership) -> Mapping[str, Method]:
    names, count, methods = POINTER(c_char_p)(), c_size_t(), {}
    call("model_list_methods", owner.gpu.ordinal, owner.handle, byref(names), byref(count))
    for name in names[: count.value]:
        program = c_uint64()
        call("model_get_method", owner.gpu.ordinal, owner.handle, name, byref(program))
        methods[text(name)] = Method(owner, program.value)
    return MappingProxyType(methods)


@contextmanager
def making(gpu: Gpu) -> Iterator[Ownership]:
    """A traceback would keep a model that an exception, such as Ctrl-C's, has left half made."""
    owner = Ownership(gpu)
    try:
        yield owner
    except BaseException:
        owner.close()
        raise


def load_from(source: Source, device: int, state: bytes | None = None) -> Loaded:
    gpu = Gpu(in_range("device", device, 31))
    open_pip_libraries()
    options = _abi.LoadOptions(size=sizeof(_abi.LoadOptions), **source.options)
    if uses_pytorch := options.flags & _abi.LIBTORCH:
        ready_shared_pool(gpu)
    with making(gpu) as owner:
        with _operators.offered(source.path) if uses_pytorch else nullcontext():
            call("model_load", gpu.ordinal, source.path, byref(options), byref(owner.slot))
        loaded = Loaded(owner, methods_of(owner))
        if source.fingerprint not in (None, loaded.fingerprint()):
            path = os.fsdecode(source.path)
            raise InvalidFileError(f"{path} no longer holds the model that was loaded from it; load the new one")
        if state:
            loaded.on_a_stream("state_restore_bytes", state, len(state))
        return loaded
