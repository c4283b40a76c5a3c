"""Runs a .pte in ExecuTorch's Python runtime, and replaces a file of calls with their outputs or their times."""

import argparse
import ctypes
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
from executorch.runtime import Runtime

UNTIMED_CALLS, TIMED_CALLS = 20, 200


def load(file: Path, backend: str) -> Any:
    runtime = Runtime.get()
    if backend == "stock_graphs":
        runtime.backend_registry.set_option("CudaBackend", {"enable_cuda_graph_for_method": "forward"})
    program = runtime.load_program(file, data_path=next(file.parent.glob("*.ptd"), None))
    program.load_method("forward")
    if backend != "devbound":
        if "libdevbound.so" in Path("/proc/self/maps").read_text():
            sys.exit("devbound's backend has taken the place of the stock one")
    elif ctypes.CDLL("libdevbound.so.0").devbound_health(0) != 0:
        sys.exit("the method was not loaded by devbound's backend")
    return program


def microseconds(method: Any, call: list[torch.Tensor]) -> float:
    """The outputs are on the CPU, so a call includes its wait."""
    samples = []
    for _ in range(UNTIMED_CALLS + TIMED_CALLS):
        start = time.perf_counter()
        method.execute(call)
        samples.append((time.perf_counter() - start) * 1e6)
    return statistics.median(samples[UNTIMED_CALLS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("exchange", type=Path)
    parser.add_argument("backend", choices=["devbound", "stock", "stock_graphs"])
    parser.add_argument("wanted", choices=["outputs", "times"])
    options = parser.parse_args()
    program = load(options.file, options.backend)
    method, calls = program.load_method("forward"), torch.load(options.exchange)
    if options.wanted == "times":
        torch.save([microseconds(method, call) for call in calls], options.exchange)
    else:
        torch.save([[output.clone() for output in method.execute(call)] for call in calls], options.exchange)


if __name__ == "__main__":
    main()
