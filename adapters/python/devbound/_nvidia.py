"""Finds cuBLASLt, cuDNN and cuFFT in pip's packages. devbound takes a copy that is in the process already."""

import ctypes
import os
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ._library import logger

_SONAMES = ("libcublasLt.so.13", "libcublasLt.so.12", "libcudnn.so.9", "libcufft.so.12", "libcufft.so.11")


def pip_libraries() -> list[Path]:
    package = find_spec("nvidia")
    folders = list(package.submodule_search_locations or []) if package else []
    copies = [[it for folder in folders for it in sorted(Path(folder).glob(f"*/lib/{name}"))] for name in _SONAMES]
    return [found[0] for found in copies if found]


@cache
def open_pip_libraries() -> None:
    for path in pip_libraries():
        _open(path.name, path)


def _open(soname: str, path: Path) -> None:
    with suppress(OSError):
        ctypes.CDLL(soname, os.RTLD_NOLOAD)
        return
    try:
        ctypes.CDLL(str(path))
    except OSError as cause:
        # Only a model that needs it should fail.
        logger.warning("cannot open %s: %s", path, cause)
