"""Times calls on PyTorch's tensors from the package, and the same calls from C, whose results must agree.

Each call is timed until the GPU is done. C is given its outputs, so Python's added time includes making the results.
"""

import argparse
import ctypes
import statistics
import sys
import time
from ctypes import c_double, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import torch
from harness import STAGE, model_file

import devbound
from devbound import _call

GPU = 0
MOST_ADDED_MICROSECONDS = 10
# A long call's own time drifts by microseconds over a hundred calls, so C and Python take short turns.
CALLS_IN_A_TURN = 10
MODELS = "et16-mlp", "pt2default-token-lookup", "pt2-dynamic"

# After the package, whose copy of devbound it then shares.
in_c = ctypes.CDLL(str(STAGE / "lib/libcall_cost.so"))
in_c.finish.restype = in_c.time_call.restype = c_double
pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


def made_up_inputs(method: devbound.Method) -> list[torch.Tensor]:
    """Integers are 0, which is a valid index."""
    torch.default_generator.manual_seed(0)
    inputs = []
    for index, one in enumerate(method.inputs):
        sizes = (c_int64 * len(one.min_shape or ()))()
        assert in_c.least_shape(GPU, c_uint64(method._program.handle), len(method.inputs), index, sizes) == 0
        inputs.append(torch.rand(list(sizes)).mul(0.9).to(getattr(torch, one.dtype or "")).cuda())
    return inputs


def flat_results(method: devbound.Method, inputs: list[torch.Tensor]) -> list[torch.Tensor | None]:
    """All the program's outputs, with those that nesting leaves out."""
    is_changed = {one.path: one.is_changed for one in method.inputs}
    outputs = [one.path for one in method.outputs]
    return _call.Caller(method._program, is_changed, outputs, list(range(len(outputs)))).call(tuple(inputs), {})


class FromC:
    def __init__(self, method: devbound.Method, inputs: list[torch.Tensor], outputs: list[torch.Tensor | None]) -> None:
        self.capsules = [None if one is None else one.__dlpack__() for one in (*inputs, *outputs)]
        tensors = (c_void_p * len(self.capsules))(*[one and pointer_in(one, b"dltensor") for one in self.capsules])
        self.stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        self.arguments = GPU, c_uint64(method._program.handle), tensors, len(inputs), len(outputs), self.stream

    def time_call(self) -> float:
        taken = in_c.time_call(*self.arguments)
        assert taken >= 0, "the call from C failed"
        return taken


def compare_results(model: devbound.Model) -> None:
    def fresh_inputs() -> list[torch.Tensor]:
        model.reset()
        model.seed(0)
        torch.cuda.synchronize()
        return made_up_inputs(model.forward)

    ours = flat_results(model.forward, fresh_inputs())
    theirs = [None if one is None else torch.ones_like(one, device="cpu").cuda() for one in ours]
    FromC(model.forward, fresh_inputs(), theirs).time_call()
    for one, other in zip(ours, theirs, strict=True):
        if one is not None and other is not None:
            # Sums by atomics do not repeat exactly.
            torch.testing.assert_close(one.cpu(), other.cpu(), rtol=2e-2, atol=1e-3, equal_nan=True)


def measure(model: devbound.Model, turns: int) -> list[float]:
    """C's time, what Python adds, and what it adds with `out=`."""
    inputs = made_up_inputs(model.forward)
    if not model.statistics().why_not_replayed:
        model.prepare(*inputs)
    from_c = FromC(model.forward, inputs, flat_results(model.forward, inputs))
    results = model(*inputs)

    def time_call(out: Any) -> float:
        start = time.monotonic()
        model(*inputs) if out is None else model(*inputs, out=out)
        end = in_c.finish(GPU, from_c.stream)
        assert end >= 0, "the wait failed"
        return end - start * 1e6

    runners = from_c.time_call, lambda: time_call(None), lambda: time_call(results)
    rows = []
    for _ in range(turns + 1):
        c, python, with_out = (statistics.median(run() for _ in range(CALLS_IN_A_TURN)) for run in runners)
        rows.append([c, python - c, with_out - c])
    # The first turn is a warm-up.
    return [statistics.median(column) for column in zip(*rows[1:], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="models, such as the zoo's; by default three small ones")
    parser.add_argument("--turns", type=int, default=100)
    parser.add_argument("--no-target", action="store_true", help="succeed whatever the times are")
    arguments = parser.parse_args()
    print(f"Microseconds on {torch.cuda.get_device_name(GPU)}, with PyTorch {torch.__version__}")
    print("| Model | Inputs | Outputs | From C | Python adds | With `out=` |\n|---|" + "--:|" * 5)
    misses = []
    for file in arguments.files or map(model_file, MODELS):
        with devbound.load(file, GPU) as model:
            compare_results(model)
            _, added, _ = times = measure(model, arguments.turns)
            counts = f"{len(model.forward.inputs)} | {len(model.forward.outputs)}"
        print(f"| `{file.parent.name}` | {counts} | {' | '.join(f'{one:.1f}' for one in times)} |", flush=True)
        if added >= MOST_ADDED_MICROSECONDS and not arguments.no_target:
            misses.append(f"{file}: a call adds {added:.1f} microseconds; the target is {MOST_ADDED_MICROSECONDS}")
    sys.exit("\n".join(misses) or None)


if __name__ == "__main__":
    main()
