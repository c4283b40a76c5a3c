"""For the checks that also call the C interface or the driver."""

import ctypes
import os
from ctypes import byref, c_void_p
from functools import cache
from typing import Any

from harness import assert_close, model_file, read_cases
from numpy.typing import NDArray

import devbound

Array = NDArray[Any]

GPU = 0
# The copy that the package has loaded.
in_c = ctypes.CDLL("libdevbound.so.0")
in_c.devbound_last_error.restype = ctypes.c_char_p


class Fixture:
    """A test model with one input and one output, and its cases."""

    def __init__(self, name: str) -> None:
        self.path = model_file(name)
        self.inputs = [case["inputs"][0] for case in read_cases(name)]
        self.outputs = [case["outputs"][0] for case in read_cases(name)]

    def cases(self) -> list[tuple[Array, Array]]:
        return list(zip(self.inputs, self.outputs, strict=True))

    def load(self) -> devbound.Model:
        return devbound.load(self.path, GPU, precision="strict")

    def check(self, model: devbound.Model) -> None:
        for given, expected in self.cases():
            assert_close(model(given), expected)


def call_c(name: str, *arguments: object) -> None:
    """Calls devbound_NAME. A Python int is passed as a C int, so wrap handles, pointers and sizes in their types."""
    if getattr(in_c, f"devbound_{name}")(*arguments) != 0:
        raise RuntimeError(in_c.devbound_last_error().decode())


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ.get("DEVBOUND_DRIVER") or "libcuda.so.1")


def cu(name: str, *arguments: object) -> None:
    status = getattr(driver(), name)(*arguments)
    assert status == 0, f"{name} gave the status {status}"


def current_context() -> int | None:
    context = c_void_p()
    cu("cuCtxGetCurrent", byref(context))
    return context.value
