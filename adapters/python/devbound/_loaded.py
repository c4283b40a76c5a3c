"""A model as the library has it, and the load that makes one."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from types import MappingProxyType
from typing import Any, NamedTuple

from . import _native, _operators
from ._method import Method
from ._nvidia import open_pip_libraries
from ._pools import ready_shared_pool
from .errors import InvalidFileError

Progress = Callable[[int, int], object]


class Source(NamedTuple):
    """All that another process needs for the same load."""

    path: bytes
    options: dict[str, Any]
    # Of the model that the first load found there.
    fingerprint: str | None = None


class Loaded:
    def __init__(self, native: _native.Model) -> None:
        self.native = native
        self.methods = MappingProxyType({name: Method(program) for name, program in native.programs().items()})

    def _infos(self) -> list[dict[str, Any]]:
        return [method._program.info() for method in self.methods.values()]

    def fingerprint(self) -> str | None:
        """None once its weights have been updated."""
        return self._infos()[0]["fingerprint"]

    def may_have_state(self) -> bool:
        return any(info["state_bytes"] or info["runs_on_cpu"] for info in self._infos())

    def was_called(self) -> bool:
        return any(info["calls"] for info in self._infos())


def load_from(source: Source, device: int, state: bytes | None = None, progress: Progress | None = None) -> Loaded:
    gpu = _native.Gpu(device)
    open_pip_libraries()
    if uses_pytorch := source.options["flags"] & _native.LOAD_LIBTORCH:
        ready_shared_pool(gpu)
    with _operators.offered(source.path) if uses_pytorch else nullcontext():
        native = _native.load(gpu, source.path, source.options, progress)
    try:
        loaded = Loaded(native)
        if source.fingerprint not in (None, loaded.fingerprint()):
            path = os.fsdecode(source.path)
            raise InvalidFileError(f"{path} no longer holds the model that was loaded from it; load the new one")
        if state:
            native.restore_bytes(state)
    except BaseException:
        # The traceback would keep it.
        native.close()
        raise
    return loaded
