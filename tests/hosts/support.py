"""For the checks that use the ctypes module. check.py puts the stage's examples and libraries on their search paths."""

from ctypes import byref, c_void_p

import devbound
from devbound import Array
from harness import assert_close, model_file, read_cases

GPU = 0


class Model:
    """A test model with one input and one output, and its cases."""

    def __init__(self, name: str) -> None:
        self.path, cases = model_file(name), read_cases(name)
        self.inputs, self.outputs = ([one for case in cases for one in case[role]] for role in ("inputs", "outputs"))

    def cases(self) -> list[tuple[Array, Array]]:
        return list(zip(self.inputs, self.outputs, strict=True))

    def load(self) -> devbound.Program:
        return devbound.Program(GPU, self.path)

    def check(self, program: devbound.Program) -> None:
        for given, expected in self.cases():
            assert_close(program(given), expected)


def cu(name: str, *arguments: object) -> None:
    status = getattr(devbound.driver(), name)(*arguments)
    assert status == 0, f"{name} gave the status {status}"


def current_context() -> int | None:
    context = c_void_p()
    cu("cuCtxGetCurrent", byref(context))
    return context.value
