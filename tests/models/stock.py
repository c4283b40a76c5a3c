"""Runs a fixture's cases on the runtime that its exporter ships, and prints how far the answers are off."""

import ctypes
import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch._inductor import config

import inductor
from cases import Model, as_tuple, read_tensor

Runner = Callable[[str, list[Tensor]], Sequence[Tensor]]


def package_runner(folder: Path) -> Runner:
    # A standalone library names none of the libraries that define its imports.
    for library in ("libtorch_cpu.so", "libtorch_cuda.so", "libcudart.so.13"):
        ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    # Loading would otherwise spend minutes compiling probes of the CPU's vector instructions.
    config.cpp.vec_isa_ok = False
    compiled = torch._inductor.aoti_load_package(str(folder / "model.pt2"))
    return lambda _, inputs: as_tuple(compiled(*inputs))


def program_runner(folder: Path) -> Runner:
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(folder / "model.pte", data_path=next(folder.glob("*.ptd"), None))
    load_method = functools.cache(program.load_method)
    return lambda method, inputs: as_tuple(load_method(method).execute(inputs))


def largest_error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    if [(tensor.dtype, tensor.shape) for tensor in actual] != [(tensor.dtype, tensor.shape) for tensor in expected]:
        return float("inf")
    errors = [(a.cpu().double() - e.double()).abs().flatten() for a, e in zip(actual, expected, strict=True)]
    return float(torch.cat([*errors, torch.zeros(1)]).max())


def report(folder: Path, model: Model) -> None:
    is_package = (folder / "model.pt2").exists()
    run = package_runner(folder) if is_package else program_runner(folder)
    device = inductor.DEVICE if is_package or folder.name.endswith("-device-io") else "cpu"
    for call, case in zip(model.calls, json.loads((folder / "cases.json").read_text()), strict=True):
        if call.verdict == "refused":
            continue
        inputs = [
            torch.empty_like(layout, device=device).copy_(read_tensor(folder, entry))
            for layout, entry in zip(call.inputs, case["inputs"], strict=True)
        ]
        # ExecuTorch returns the inputs that a method changed ahead of its results.
        outputs = run(call.method, inputs)[-len(case["outputs"]) :]
        results = {"outputs": outputs, "inputs_after": inputs}
        for key in sorted(results.keys() & case.keys()):
            error = largest_error(results[key], [read_tensor(folder, entry) for entry in case[key]])
            print(f"{folder.name} {call.method} {key}: off by {error:.3g}{' (random)' * model.is_random}")
