"""Runs a .pte in ExecuTorch's Python runtime, and replaces a file of calls with their outputs."""

import ctypes
import sys
from pathlib import Path

import torch
from executorch.runtime import Runtime

file, exchange = map(Path, sys.argv[1:])
program = Runtime.get().load_program(file, data_path=next(file.parent.glob("*.ptd"), None))
method = program.load_method("forward")
if ctypes.CDLL("libdevbound.so.0").devbound_health(0) != 0:
    sys.exit("the method was not loaded by devbound's backend")
torch.save([[output.clone() for output in method.execute(call)] for call in torch.load(exchange)], exchange)
