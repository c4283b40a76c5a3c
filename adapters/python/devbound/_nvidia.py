"""Finds cuBLASLt, cuDNN and cuFFT in pip's packages. devbound takes a copy that is in the process already."""

import ctypes
import os
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ._library import logger

_SONAMES = ("libcublasLt.so.13", "libcublasLt.so.12", "libcudnn.so.9", "libcufft.so.12", "libcufft.so.11")


@cache
def open_pip_libraries() -> None:
    package = find_spec("nvidia")
    folders = list(package.submodule_search_locations or []) if package else []
    for soname in _SONAMES:
        if found := [path for folder in folders for path in sorted(Path(folder).glob(f"*/lib/{soname}"))]:
            _open(soname, found[0])


def _open(soname: str, path: Path) -> None:
    with suppress(OSError):
        ctypes.CDLL(soname, os.RTLD_NOLOAD)
        return
    try:
        ctypes.CDLL(str(path))
    except OSError as cause:
        # Only a model that needs it should fail.
        logger.warning("cannot open %s: %s", path, cause)
