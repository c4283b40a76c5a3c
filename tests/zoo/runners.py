"""The ways to run a zoo model's file. Each takes and returns flat lists of PyTorch's tensors."""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

import devbound
import numpy as np
import torch
from torch import Tensor

Tensors = list[Tensor]
Descriptors = ctypes.Array[devbound.Tensor]

GPU = 0
PRECISIONS = {"strict": 1, "pytorch": 2, "tf32": 3}
DLPACK_TYPES = {torch.int64: (0, 64), torch.float16: (2, 16), torch.float32: (2, 32), torch.bfloat16: (4, 16)}


class LoadOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("defaults", c_uint64 * 11), ("precision", c_uint64))


class ProgramInfo(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("others", c_uint64 * 15), ("why_unguarded", ctypes.c_char_p))


def set_pytorch_precision(precision: str) -> None:
    torch.backends.cudnn.allow_tf32 = precision != "strict"
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"


def pytorch_runner(file: Path) -> Callable[[Tensors], Tensors]:
    """Without the Python wrapper, and single-threaded so that it can be captured."""
    return torch._C._aoti.AOTIModelPackageLoader(str(file), "model", True, 1, -1).run  # type: ignore[attr-defined]


def descriptors(tensors: Tensors) -> Descriptors:
    def describe(tensor: Tensor) -> devbound.Tensor:
        described = devbound.tensor(tensor.data_ptr(), tensor.shape, np.uint8, tensor.device.index)
        described.dtype_code, described.dtype_bits = DLPACK_TYPES[tensor.dtype]
        return described

    return (devbound.Tensor * len(tensors))(*map(describe, tensors))


class Program(devbound.Program):
    """The model behind devbound's C interface."""

    def __init__(self, file: Path, precision: str) -> None:
        self.gpu, self.handle = GPU, c_uint64()
        options = LoadOptions(size=ctypes.sizeof(LoadOptions), precision=PRECISIONS[precision])
        devbound.call("load", GPU, os.fsencode(file), byref(options), byref(self.handle))

    def prepare(self, inputs: Descriptors) -> None:
        devbound.call("program_prepare", GPU, self.handle, inputs, c_size_t(len(inputs)), c_size_t(1))

    def why_unguarded(self) -> str:
        info = ProgramInfo(size=ctypes.sizeof(ProgramInfo))
        devbound.call("program_get_info", GPU, self.handle, byref(info))
        return (info.why_unguarded or b"").decode()

    def run(self, inputs: Tensors, output_count: int) -> Tensors:
        types = {code: dtype for dtype, code in DLPACK_TYPES.items()}
        results = []
        for output in self.execute(list(descriptors(inputs)), [devbound.Tensor() for _ in range(output_count)]):
            result = torch.empty(output.shape[: output.ndim], dtype=types[output.dtype_code, output.dtype_bits])
            devbound.call(
                "copy", GPU, c_void_p(result.data_ptr()), c_void_p(output.data), c_size_t(result.nbytes), None
            )
            devbound.call("tensor_release", GPU, byref(output), None)
            results.append(result)
        return results

    def bound_call(self, inputs: Descriptors, outputs: Descriptors | int, stream: int) -> Callable[[], object]:
        """A call with its arguments converted once. Given a count of outputs, it allocates and frees them."""
        results = (devbound.Tensor * outputs)() if isinstance(outputs, int) else outputs
        on_stream, allocated = c_void_p(stream), [byref(result) for result in results if not result.data]
        arguments = self.handle, inputs, c_size_t(len(inputs)), results, c_size_t(len(results)), on_stream
        execute, release = devbound.library.devbound_execute, devbound.library.devbound_tensor_release

        def call() -> None:
            if execute(GPU, *arguments):
                raise devbound.Error(devbound.library.devbound_last_error().decode())
            for result in allocated:
                release(GPU, result, on_stream)

        return call


def run_command(stage: Path, file: Path, precision: str, inputs: Tensors) -> Tensors:
    with tempfile.TemporaryDirectory() as folder:
        command = [stage / "bin/devbound", "run", file, f"-d{GPU}", f"--precision={precision}", f"-o{folder}"]
        for index, tensor in enumerate(inputs):
            np.save(f"{folder}/in{index}.npy", (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu())
            command.append(f"--input={folder}/in{index}.npy")
        subprocess.run(command, check=True)  # type: ignore[arg-type]
        return [torch.from_numpy(np.load(output)) for output in sorted(Path(folder).glob("output*.npy"))]


def run_in_executorch(stage: Path, file: Path, calls: list[Tensors]) -> list[Tensors]:
    with tempfile.NamedTemporaryFile() as exchange:
        torch.save([[tensor.cpu() for tensor in call] for call in calls], exchange.name)
        environment = os.environ | {"LD_PRELOAD": str(stage / "lib/libexecutorch_backend_cuda.so")}
        script = Path(__file__).with_name("in_executorch.py")
        subprocess.run([sys.executable, script, file, exchange.name], env=environment, check=True)
        return torch.load(exchange.name)
