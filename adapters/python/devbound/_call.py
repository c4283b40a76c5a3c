"""The Python side of a call. The extension makes it, and comes back here for all that is rare."""

import threading
from typing import Any

import numpy as np

from . import _abi, _arrays, _dlpack, _dtypes, _library, _native, _nesting, errors
from .errors import Error, TimedOutError

HELPERS = {
    "ndarray": np.ndarray,
    "check": _library.check,
    "error_for": errors._for_status,
    "unpack": _nesting.unpack,
    "lend": _arrays.lend,
    "write_back": _arrays.write_back,
    "code_of": _dtypes.code_of,
    "converter_for": _dlpack.converter_for,
    "empty_on_host": _arrays.empty_on_host,
    "empty_on_gpu": _dlpack.DeviceArray,
    "find_pytorch": _arrays.find_pytorch,
    "pytorch_allocator": _arrays.pytorch_allocator,
}
_native.bind(_library.GET_API, HELPERS)


class PendingCall:
    """A call that was submitted. Dropping it waits for the call, whose inputs it keeps alive."""

    def __init__(self, started: "_native._Call") -> None:
        self._call: _native._Call | None = started
        self._lock = threading.Lock()
        self._result: Any = None
        self._error: Error | None = None

    def result(self, timeout: float | None = None) -> Any:
        """Waits for the results, or raises the call's own failure. After a `TimedOutError`, ask again."""
        microseconds = _abi.FOREVER if timeout is None else int(min(max(timeout, 0) * 1e6, _abi.FOREVER))
        if not self._lock.acquire(timeout=-1 if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX)):
            raise TimedOutError("the work is still running")
        try:
            self._settle(microseconds)
        finally:
            self._lock.release()
        if self._error:
            raise self._error
        return self._result

    def _settle(self, microseconds: int) -> None:
        if self._call is None:
            return
        try:
            self._result = _native.finish(self._call, microseconds)
        except TimedOutError:
            raise
        except Error as error:
            self._error = error
        self._call = None
