"""The process's one copy of libdevbound, its errors and its log."""

import ctypes
import logging
import operator
import os
import threading
from itertools import starmap
from pathlib import Path
from typing import Any

from . import _abi, _native
from .errors import InvalidArgumentError, UnsupportedError, _for_status

_BUNDLED = Path(__file__).parent / "lib"
_SONAME = "libdevbound.so.0"
_LEVELS = {1: logging.ERROR, 2: logging.WARNING, 3: logging.INFO, 4: logging.DEBUG}

SIMULATOR = str(_BUNDLED / "libdevbound_sim.so")
"""The simulated driver, as a value for the environment variable DEVBOUND_DRIVER."""

logger = logging.getLogger("devbound")
logger.addHandler(logging.NullHandler())


def already_loaded(soname: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(soname, os.RTLD_NOLOAD)
    except OSError:
        return None


# A host that comes later finds the bundled copy by its soname. ctypes releases the GIL around each call.
_hosts_copy = already_loaded(_SONAME)
_library = _hosts_copy or ctypes.CDLL(str(_BUNDLED / _SONAME))
_library.devbound_version.restype = _library.devbound_last_error.restype = ctypes.c_char_p
_library.devbound_get_api.restype = ctypes.c_void_p
if not _library.devbound_get_api(_abi.API_VERSION):
    raise ImportError(f"this process has loaded devbound {_library.devbound_version().decode()}, which is too old")
GET_API = ctypes.cast(_library.devbound_get_api, ctypes.c_void_p).value or 0
_functions = {name: getattr(_library, f"devbound_{name}") for name in _abi.PARAMETERS}
for _name, _function in _functions.items():
    _function.argtypes = _abi.PARAMETERS[_name]


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def c_string(value: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise InvalidArgumentError(f"{value!r} has a NUL character")
    return encoded


def in_range(name: str, value: int, bits: int) -> int:
    """ctypes would wrap a number that does not fit."""
    if not 0 <= operator.index(value) < 2**bits:
        raise InvalidArgumentError(f"{name} is {value}, but must be from 0 to {2**bits - 1}")
    return operator.index(value)


def call(name: str, *arguments: Any) -> None:
    check(_functions[name](*arguments))


def call_noting(statuses: list[int], name: str, *arguments: Any) -> None:
    """As `call`. Ctrl-C is raised as a function returns, so C code first adds its status to the list."""
    statuses.extend(starmap(_functions[name], [arguments]))
    check(statuses[-1])


def check(status: int) -> None:
    """Delivers the lines that were logged, and raises this thread's last failure."""
    message = text(_library.devbound_last_error()) if status else ""
    while line := _native.take_line():
        logger.log(_LEVELS[line[0]], "%s", text(line[1]))
    if status:
        raise _for_status(status, message)


def clean_up(name: str, *arguments: Any) -> int:
    """For finalizers, which cannot raise. Most clean-up fails only where nothing is left, as in a forked child."""
    status = _functions[name](*arguments)
    # The collector has run inside an operator, whose thread may not end a model or shut down.
    if status == UnsupportedError.status:
        threading.Thread(target=_functions[name], args=arguments).start()
    return status


def forward_logs(level: int = logging.INFO) -> None:
    """Sends devbound's lines from that level up to the logger `devbound`, in place of any C host's callback."""
    most = max((ours for ours, pythons in _LEVELS.items() if pythons >= level), default=1)
    call("set_log_callback", _native.log_callback(), None, most)


if _hosts_copy is None:
    forward_logs()
