"""The ways to run a zoo model's file. Each takes and returns flat lists of PyTorch's tensors."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import devbound
import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

Tensors = list[Tensor]
Precision = Literal["strict", "pytorch", "tf32"]

GPU = 0


def set_pytorch_precision(precision: str) -> None:
    torch.backends.cudnn.allow_tf32 = precision != "strict"
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"


def pytorch_runner(file: Path) -> Callable[[Tensors], Tensors]:
    """Without the Python wrapper, and single-threaded so that it can be captured."""
    return torch._C._aoti.AOTIModelPackageLoader(str(file), "model", True, 1, -1).run  # type: ignore[attr-defined]


def load(file: Path, precision: Precision) -> devbound.Model:
    return devbound.load(file, GPU, precision=precision)


def run_model(model: devbound.Model, inputs: Tensors) -> Tensors:
    return tree_leaves(model(*inputs))


def run_command(stage: Path, file: Path, precision: str, inputs: Tensors) -> Tensors:
    return run_logged_command(stage, file, precision, inputs, dict(os.environ))[0]


def run_logged_command(
    stage: Path, file: Path, precision: str, inputs: Tensors, environment: dict[str, str]
) -> tuple[Tensors, str]:
    with tempfile.TemporaryDirectory() as folder:
        command = [stage / "bin/devbound", "run", file, f"-d{GPU}", f"--precision={precision}", f"-o{folder}"]
        for index, tensor in enumerate(inputs):
            np.save(f"{folder}/in{index}.npy", (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu())
            command.append(f"--input={folder}/in{index}.npy")
        ended = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True)  # type: ignore[arg-type]
        print(ended.stderr, end="", file=sys.stderr)
        ended.check_returncode()
        outputs = [torch.from_numpy(np.load(output)) for output in sorted(Path(folder).glob("output*.npy"))]
        return outputs, ended.stderr


def environment_for(backend: str, stage: Path) -> dict[str, str]:
    """devbound's backend has the stock one's name, so the stock one needs the stage off the loader's path."""
    if backend == "devbound":
        return os.environ | {"LD_PRELOAD": str(stage / "lib/libexecutorch_backend_cuda.so")}
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    others = [folder for folder in folders if Path(folder).resolve() != stage / "lib"]
    return os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(others)}


def run_in_executorch(
    stage: Path, file: Path, calls: list[Tensors], backend: str = "devbound", wanted: str = "outputs"
) -> list[Any]:
    """For each call, its outputs or its microseconds. in_executorch.py lists the choices."""
    with tempfile.NamedTemporaryFile() as exchange:
        torch.save([[tensor.cpu() for tensor in call] for call in calls], exchange.name)
        script = Path(__file__).with_name("in_executorch.py")
        command = [sys.executable, str(script), str(file), exchange.name, backend, wanted]
        subprocess.run(command, env=environment_for(backend, stage), check=True)
        return torch.load(exchange.name)
