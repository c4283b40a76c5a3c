"""The Python side of a call. The extension makes it, and comes back here for all that is rare."""

from typing import Any

import numpy as np

from . import _abi, _arrays, _dlpack, _dtypes, _lending, _library, _native, _nesting, errors
from .errors import BadIndexError, StateSpoiledError

HELPERS = {
    "ndarray": np.ndarray,
    "check": _library.check,
    "error_for": errors._for_status,
    "unpack": _nesting.unpack,
    "new_lender": _lending.Lender,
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
        # The call, and then what came of it. The extension keeps the verdict too, so threads need no lock here, and a
        # wait that Ctrl-C has ended can be repeated.
        self._call: _native._Call | None = started
        self._outcomes: list[Any] = []

    def result(self, timeout: float | None = None) -> Any:
        """Waits for the results, or raises the call's own failure. After a `TimedOutError`, ask again."""
        microseconds = _abi.FOREVER if timeout is None else int(min(max(timeout, 0) * 1e6, _abi.FOREVER))
        if (call := self._call) is not None:
            try:
                self._outcomes.append(_native.finish(call, microseconds))
            except (BadIndexError, StateSpoiledError) as failure:
                self._outcomes.append(failure)
            self._call = call = None
        if isinstance(self._outcomes[0], Exception):
            raise self._outcomes[0]
        return self._outcomes[0]
