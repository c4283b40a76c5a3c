"""The steps of an export, from the module to the file."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils import _pytree as pytree

from .._model import load
from ..errors import Error, ExportError
from .checking import Checker
from .compiling import Compiled, pack
from .example import Example
from .state import State
from .tracing import Traced


class Request(NamedTuple):
    module: nn.Module
    methods: Mapping[str, Example]
    steps: Sequence[tuple[str, Sequence[Any]]]
    clears_state: bool
    keeps_state: bool
    tolerance: float | None
    metadata: Mapping[str, str]
    inductor_configs: Mapping[str, Any]


Report = Callable[[str], None]


def reporter(quiet: bool) -> Report:
    started = time.monotonic()

    def report(line: str) -> None:
        if not quiet:
            print(f"[{time.monotonic() - started:4.0f} s] {line}", file=sys.stderr, flush=True)

    return report


def _gpu_of(request: Request) -> int:
    arguments = pytree.tree_leaves([(it.args, dict(it.kwargs)) for it in request.methods.values()])
    tensors = [*request.module.parameters(), *request.module.buffers(), *arguments]
    gpus = {it.device.index for it in tensors if isinstance(it, torch.Tensor) and it.is_cuda}
    if len(gpus) != 1:
        where = f"on the GPUs {sorted(gpus)}" if gpus else "on the CPU"
        raise ExportError(f"the module and its examples are {where}; move them to one GPU")
    return gpus.pop()


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Its rounding would hide real differences from the check."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn]  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def _compile_and_check(request: Request, traces: list[Traced], state: State, draft: Path, report: Report) -> None:
    methods = []
    for traced in traces:
        report(f"compiling {traced.name}")
        methods.append(Compiled(traced, len(traces) == 1, request.inductor_configs))
    by_name = {method.traced.name: method for method in methods}
    asked = [{it: method.sizes.least_asked(it) for it in method.sizes.example} for method in methods]
    pack(methods, asked, request.metadata, draft)

    least = []
    try:
        with _without_tf32(), load(draft, _gpu_of(request), precision="strict", repeatable=True) as model:
            checker = Checker(request.module, state, methods, model, request.tolerance, report)
            report("checking the examples against eager PyTorch")
            checker.check_given([(by_name[name], inputs) for name, inputs in request.steps])
            for method in methods:
                report(f"checking {method.traced.name} at other shapes")
                checker.check_other_shapes(method)
                least.append(checker.least_sizes(method))
    except Error as error:
        raise ExportError(f"devbound cannot run the compiled model: {error}") from error
    finally:
        # The package's weights may be the module's own tensors.
        state.restore()
    if least != asked:
        pack(methods, least, request.metadata, draft)
    for method in methods:
        for guard in method.sizes.guards_that_matter():
            report(f"calls of {method.traced.name} must keep to {guard}")


def _check_request(request: Request, path: Path) -> None:
    """Before the minutes that a compilation takes."""
    if path.suffix != ".pt2":
        raise ExportError(f"the file's name must end in .pt2, and {path} does not")
    if path.is_dir() or path.exists() and not os.access(path, os.W_OK):
        raise ExportError(f"{path} is a folder or is write-protected")
    if {"forward", "model"} <= request.methods.keys():
        raise ExportError("a package calls its forward `model`, so no other method may have that name")
    for name, _ in request.steps:
        if name not in request.methods:
            raise ExportError(f"a step calls {name!r}, which is not among the methods")


def write_package(request: Request, path: Path, quiet: bool) -> None:
    report = reporter(quiet)
    _check_request(request, path)
    destination = path.resolve()
    # On the destination's file system, so that a rename replaces the file whole.
    scratch = tempfile.TemporaryDirectory(prefix=".devbound-", dir=destination.parent)
    with scratch as folder, torch.no_grad(), torch.cuda.device(_gpu_of(request)):
        traces = []
        for name, example in request.methods.items():
            report(f"tracing {name}")
            traces.append(Traced(request.module, name, example))
        written = [name for traced in traces for name in traced.state]
        callers_state = State(request.module, written)
        if (used := callers_state.names_not_zero()) and not (request.clears_state or request.keeps_state):
            raise ExportError(
                f"calls write the buffer {used[0]}, which is not all zeros, so it may hold what an earlier call left; "
                'pass state="zeros" to start from zeros, or state="current" to start from its present values'
            )
        draft = Path(folder, "model.pt2")
        try:
            if request.clears_state:
                callers_state.clear()
            _compile_and_check(request, traces, State(request.module, written), draft, report)
        finally:
            callers_state.restore()
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        if destination.exists():
            draft.chmod(destination.stat().st_mode & 0o777)
        draft.replace(destination)
    report(f"wrote {path}, {destination.stat().st_size / 1e6:,.1f} MB")
