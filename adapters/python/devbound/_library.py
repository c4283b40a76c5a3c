"""The process's one copy of libdevbound, its failures and its log."""

import functools
import logging
import operator
import os
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from . import _native
from .errors import Error, InvalidArgumentError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_BUNDLED = Path(__file__).parent / "lib"
_CLASSES = {kind.status: kind for kind in Error.__subclasses__()}

SIMULATOR = str(_BUNDLED / "libdevbound_sim.so")
"""The simulated driver, as a value for the environment variable DEVBOUND_DRIVER."""

FAILURES = _native.Failure, Error

logger = logging.getLogger("devbound")
logger.addHandler(logging.NullHandler())


def error_of(function: str, failure: Exception) -> Error:
    """The exception that the caller of `function` gets. Where one public function calls another, the outer is named."""
    if isinstance(failure, Error):
        status, reason = failure.status, failure._reason or str(failure)
    else:
        status, reason = failure.args
    # A host's copy of the library may be newer than this package, and have more statuses.
    error = _CLASSES.get(status, Error)(f"{function}: {reason}")
    error.status = status
    error._reason = reason
    return error


def public(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Has the function's failures name it."""
    name = function.__qualname__ if "." in function.__qualname__ else f"devbound.{function.__name__}"

    @functools.wraps(function)
    def naming(*positional: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        try:
            return function(*positional, **keywords)
        except FAILURES as failure:
            raise error_of(name, failure) from failure.__cause__

    return naming


def c_string(value: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise InvalidArgumentError(f"{value!r} has a NUL character")
    return encoded


def in_range(name: str, value: int, bits: int) -> int:
    if not 0 <= operator.index(value) < 2**bits:
        raise InvalidArgumentError(f"{name} is {value}, but must be from 0 to {2**bits - 1}")
    return operator.index(value)


@public
def forward_logs(level: int = logging.INFO) -> None:
    """Sends devbound's lines from that level up to the logger `devbound`, in place of any C host's callback."""
    _native.forward_logs(level)


_is_bundled_copy = _native.open_library(os.fsencode(_BUNDLED / "libdevbound.so.0"))
if _is_bundled_copy:
    forward_logs()
