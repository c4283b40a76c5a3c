"""Ending what the library has made for an object."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np


class Finalizer:
    """Calls `end` once: when asked to, or when its owner is freed. Make it before the thing that it ends, since Ctrl-C
    can come between any two lines."""

    def __init__(self, end: Callable[..., object], *arguments: Any) -> None:
        # The collector clears weak references into a cycle before it calls any `__del__` there, which may still use
        # the owner. It does not track arrays, so this one goes only when the cycle is really freed.
        self._token = np.empty(0)
        self._end = weakref.finalize(self._token, end, *arguments)
        self._end.atexit = False

    def __call__(self) -> None:
        self._end()
