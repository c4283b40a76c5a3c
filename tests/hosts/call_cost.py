"""Times calls on PyTorch's tensors from the package, and the same calls from C, whose results must agree.

C is given its outputs, so the added time includes making and freeing the results. The target is for a call
that is timed until the GPU is done. In a loop with one wait at its end, only Python waits for each call's checks.

C's own call, timed inside C, is slower after a trip through the interpreter than straight after another. That is not
the package's doing, so the target compares calls that Python's loop makes one by one. The table has both.
"""

import argparse
import ctypes
import functools
import statistics
import sys
import time
from collections.abc import Callable
from ctypes import c_double, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import torch
from harness import STAGE, model_file

import devbound
from devbound import _abi, _dtypes, _library, _native

GPU = 0
MOST_ADDED_MICROSECONDS = 5
# A long call's own time drifts by microseconds over a hundred calls, so those that are timed alone take short turns.
CALLS_IN_A_TURN = 10
MODELS = "et16-mlp", "pt2default-token-lookup", "pt2-dynamic"

# After the package, whose copy of devbound it then shares.
in_c = ctypes.CDLL(str(STAGE / "lib/libcall_cost.so"))


class Shape(ctypes.Structure):
    _fields_ = (("ndim", c_int32), ("dtype", _abi.Dtype), ("sizes", c_int64 * 16))


def made_up_inputs(method: devbound.Method) -> list[torch.Tensor]:
    """Integers are 0, which is a valid index."""
    torch.default_generator.manual_seed(0)
    shapes = (Shape * len(method.inputs))()
    _library.check(in_c.least_shapes(GPU, c_uint64(method._program), shapes, c_size_t(len(shapes))))
    return [
        torch.rand(one.sizes[: one.ndim]).mul(0.9).to(getattr(torch, _dtypes.name_of(one.dtype))).cuda()
        for one in shapes
    ]


def descriptors(tensors: list[torch.Tensor | None]) -> tuple[Any, c_size_t]:
    def describe(tensor: torch.Tensor) -> _abi.Tensor:
        dtype = _abi.Dtype(*_dtypes._CODES[str(tensor.dtype).removeprefix("torch.")], 1)
        shape = (c_int64 * tensor.ndim)(*tensor.shape)
        return _abi.Tensor(tensor.data_ptr(), _abi.CUDA, GPU, tensor.ndim, dtype, shape)

    described = [_abi.Tensor() if tensor is None else describe(tensor) for tensor in tensors]
    return (_abi.Tensor * len(tensors))(*described), c_size_t(len(tensors))


def flat_results(method: devbound.Method, inputs: list[torch.Tensor]) -> list[torch.Tensor | None]:
    """All the program's outputs, with those that nesting leaves out."""
    outline = list(range(len(method.outputs)))
    paths = [one.path for one in method.inputs]
    is_changed = [one.is_changed for one in method.inputs]
    signature = _native.signature(method._program, method._owner.gpu, paths, is_changed, len(outline), outline)
    return _native.run(signature, method._owner.gpu, tuple(inputs), {})


class Caller:
    """Calls from C. It keeps only the tensors' addresses."""

    def __init__(self, method: devbound.Method, inputs: list[torch.Tensor], outputs: list[torch.Tensor | None]) -> None:
        self.stream, self.end = c_void_p(torch.cuda.current_stream().cuda_stream), c_double()
        self.event = c_uint64(method._owner.gpu.new_lane().event)
        self.arguments = GPU, c_uint64(method._program), *descriptors([*inputs]), *descriptors(outputs), self.stream
        self.finish = functools.partial(in_c.finish, GPU, self.stream, self.event, ctypes.byref(self.end))

    def time_calls(self, count: int) -> list[float]:
        times = (c_double * count)()
        _library.check(in_c.time_calls(*self.arguments, self.event, times, count))
        return list(times)

    def time_calls_one_by_one(self, count: int) -> list[float]:
        return [self.time_calls(1)[0] for _ in range(count)]

    def queue_calls(self, count: int) -> None:
        _library.check(in_c.queue_calls(*self.arguments, count))

    def lacks_shapes(self) -> bool:
        """If only the run tells them, the package waits for it."""
        *described, _, count, _ = self.arguments
        return bool(in_c.devbound_program_output_shapes(*described, (Shape * count.value)(), count))

    def time_until_done(self, queue: Callable[[], object]) -> float:
        start = time.monotonic()
        queue()
        _library.check(self.finish())
        return self.end.value - start * 1e6


def compare_results(model: devbound.Model) -> None:
    def fresh_inputs() -> list[torch.Tensor]:
        model.reset()
        model.seed(0)
        torch.cuda.synchronize()
        return made_up_inputs(model.forward)

    ours = flat_results(model.forward, fresh_inputs())
    inputs, theirs = (
        fresh_inputs(),
        [None if one is None else torch.ones_like(one, device="cpu").cuda() for one in ours],
    )
    Caller(model.forward, inputs, theirs).time_calls(1)
    for one, other in zip(ours, theirs, strict=True):
        if one is not None and other is not None:
            # Sums by atomics do not repeat exactly.
            torch.testing.assert_close(one.cpu(), other.cpu(), rtol=2e-2, atol=1e-3, equal_nan=True)


def base_and_added(turns: list[list[float]]) -> tuple[float, float]:
    """Each has C's time and Python's. The first is a warm-up."""
    return statistics.median(c for c, _ in turns[1:]), statistics.median(python - c for c, python in turns[1:])


def measure(model: devbound.Model, rounds: int, calls: int) -> list[float]:
    """The table's times."""
    method = model.forward
    inputs = made_up_inputs(method)
    if is_replayed := not method.statistics().why_not_replayed:
        model.prepare(*inputs)
    # Where an output lies can move a long call by a few microseconds. So these are freed at once, and C writes to
    # the blocks that PyTorch then gives to each call from Python.
    from_c = Caller(method, inputs, flat_results(method, inputs))
    has_waited = not is_replayed and from_c.lacks_shapes()

    def time_calls(count: int) -> list[float]:
        times, clock = [], time.monotonic
        for _ in range(count):
            start = clock()
            model(*inputs)
            returned = clock()
            _library.check(from_c.finish())
            times.append((returned * 1e6 if has_waited else from_c.end.value) - start * 1e6)
        return times

    def queue_calls() -> None:
        for _ in range(calls):
            model(*inputs)

    alone, against_tight, loops = [], [], []
    runners = from_c.time_calls, from_c.time_calls_one_by_one, time_calls
    for _ in range(rounds + 1):
        for done in range(0, calls, CALLS_IN_A_TURN):
            count = min(CALLS_IN_A_TURN, calls - done)
            tight, one_by_one, python = (statistics.median(timed(count)) for timed in runners)
            alone.append([one_by_one, python])
            against_tight.append([tight, python])
        loops.append(
            [from_c.time_until_done(queue) / calls for queue in (lambda: from_c.queue_calls(calls), queue_calls)]
        )
    return [*base_and_added(alone), base_and_added(against_tight)[1], *base_and_added(loops)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="models, such as the zoo's; by default three small ones")
    parser.add_argument("--rounds", type=int, default=41)
    parser.add_argument("--calls", type=int, default=100, help="in each round, for each runner")
    parser.add_argument("--no-target", action="store_true", help="succeed whatever the times are")
    arguments = parser.parse_args()
    print(f"Microseconds on {torch.cuda.get_device_name(GPU)}, with PyTorch {torch.__version__}")
    columns = "C, with its wait | Python adds | Or, to C's calls back to back | C, in a loop | Python adds"
    print(f"| Model | Inputs | Outputs | {columns} |\n|---|" + "--:|" * 7)
    misses = []
    for file in arguments.files or map(model_file, MODELS):
        with devbound.load(file, GPU) as model:
            compare_results(model)
            _, added, *_ = times = measure(model, arguments.rounds, arguments.calls)
            counts = f"{len(model.forward.inputs)} | {len(model.forward.outputs)}"
        print(f"| `{file.parent.name}` | {counts} | {' | '.join(f'{one:.1f}' for one in times)} |", flush=True)
        if added >= MOST_ADDED_MICROSECONDS and not arguments.no_target:
            misses.append(
                f"{file}: a call adds {added:.1f} microseconds, and the target is under {MOST_ADDED_MICROSECONDS}"
            )
    sys.exit("\n".join(misses) or None)


if __name__ == "__main__":
    main()
