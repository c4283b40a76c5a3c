"""Times a call with its wait, on device tensors: in PyTorch's runner, in a CUDA graph of that, and in devbound."""

import itertools
import os
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import bandwidth
import devbound
import runners
import torch
from architectures import Case, Inputs, flatten
from devbound import _native, _nesting
from torch.profiler import ProfilerActivity, profile

PRECISION: runners.Precision = "pytorch"
ROUNDS, CALLS_IN_A_ROUND, UNTIMED_CALLS = 5, 40, 3
PROFILED_CALLS, STARTS, GUARD_COPIES = 10, 11, 5
GUARD_MICROSECONDS = 2500
PASSES = ["values", "masks", "views", "repeats", "own_products", "merge", "constants", "branches"]
PASSES += ["fuse", "layouts", "attention", "tiles", "kernels", "bundle", "timing", "early_launch"]

Call = Callable[[], object]
Result = TypeVar("Result")


def milliseconds(work: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = work()
    return (time.perf_counter() - start) * 1e3, result


def empty(caches: Path) -> None:
    for kept in filter(Path.is_file, list(caches.rglob("*"))):
        kept.unlink()


def executorch_medians(case: Case, file: Path, stage: Path) -> dict[str, float]:
    """Of the first timed call, on CPU tensors. A backend that fails is left out, and the log says why."""
    calls, medians = [flatten(case.timed_calls()[0])], {}
    for backend in "stock", "stock_graphs", "devbound":
        with suppress(subprocess.CalledProcessError):
            [medians[backend]] = runners.run_in_executorch(stage, file, calls, backend, "times")
    return medians


class Contest:
    """It needs the GPU to itself, since preparing a program times its steps."""

    def __init__(self, case: Case, file: Path, caches: Path, with_passes_off: bool, with_starts: bool) -> None:
        runners.set_pytorch_precision(PRECISION)
        self.case, self.file = case, file
        self.timed_calls = case.timed_calls()
        self.inputs = [tensor.clone() for tensor in flatten(self.timed_calls[0])]
        self.stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self.calls: dict[str, Call] = {}
        self.costs: dict[str, float] = {}
        with self.noting_memory("pytorch_mib"):
            run, self.outputs = self.start_pytorch()
            self.enter_pytorch(run, case.can_be_captured)
        if with_starts:
            self.time_starts(caches)
        else:
            empty(caches)
        devbound.trim(runners.GPU)
        with self.noting_memory("devbound_mib"):
            self.calls["devbound"] = self.start_devbound()
        for skipped in ["all", *PASSES] if with_passes_off else []:
            with mock.patch.dict(os.environ, DEVBOUND_SKIP_PASSES=",".join(PASSES) if skipped == "all" else skipped):
                self.calls[f"without {skipped}"] = self.start_devbound()
        for call in self.calls.values():
            self.microseconds(call, UNTIMED_CALLS)

    def time_starts(self, caches: Path) -> None:
        with runners.load(self.file, PRECISION) as model:
            self.source = model._source
        self.gpu = _native.Gpu(runners.GPU)
        devbound.trim(runners.GPU)
        empty(caches)
        self.costs["cold_ms"] = self.devbound_start_ms()
        starts = [(milliseconds(self.start_pytorch)[0], self.devbound_start_ms()) for _ in range(STARTS)]
        self.costs["pytorch_ms"], self.costs["devbound_ms"] = map(statistics.median, zip(*starts, strict=True))

    def take_inputs(self, inputs: Inputs) -> None:
        """In place, since PyTorch's graph holds the addresses."""
        for kept, new in zip(self.inputs, flatten(inputs), strict=True):
            kept.copy_(new)
        torch.cuda.synchronize()

    def for_each_timed_call(self, measure: Callable[[], Result]) -> list[Result]:
        results = []
        for inputs in self.timed_calls:
            self.take_inputs(inputs)
            results.append(measure())
        self.take_inputs(self.timed_calls[0])
        return results

    @contextmanager
    def noting_memory(self, name: str) -> Iterator[None]:
        """Notes the GPU memory that the block leaves taken."""
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        free = torch.cuda.mem_get_info()[0]
        yield
        torch.cuda.synchronize()
        self.costs[name] = (free - torch.cuda.mem_get_info()[0]) / 2**20

    def start_pytorch(self) -> tuple[Callable[[runners.Tensors], runners.Tensors], runners.Tensors]:
        """Loads and calls once. Returns the runner, and room for outputs like its own."""
        run = runners.pytorch_runner(self.file)
        with torch.cuda.stream(self.stream):
            outputs = [torch.empty(it.shape, dtype=it.dtype, device=it.device) for it in run(self.inputs)]
        self.stream.synchronize()
        return run, outputs

    def devbound_start_ms(self) -> float:
        """Like PyTorch's, it leaves out the Python around the library."""
        described = _native.if_all_pytorch_on(runners.GPU, self.inputs, False)
        assert described is not None, "the inputs are not on the GPU"

        def start() -> _native.Model:
            model = _native.load(self.gpu, self.source.path, self.source.options)
            [program] = model.programs().values()
            if self.case.can_be_captured:
                program.prepare(described, 1)
            self.microseconds(partial(program.execute_on_pytorch, self.inputs, self.outputs), 1)
            return model

        taken, model = milliseconds(start)
        model.close()
        return taken

    def guard_costs(self) -> dict[str, float]:
        """Where a program's memory happens to lie moves its time by as much as guards do, so each side has several."""
        loads, calls = defaultdict(list), {}
        for copy, guards in itertools.product(range(GUARD_COPIES), ("on", "off")):
            with mock.patch.dict(os.environ, DEVBOUND_INDEX_GUARDS=guards, DEVBOUND_SKIP_PASSES="timing"):
                taken, loaded = milliseconds(lambda: runners.load(self.file, PRECISION))
                loads[guards].append(taken)
                loaded.close()
                calls[f"{guards} {copy}"] = self.start_devbound()
        # A short call's time is the least sure, and the cheapest to make surer.
        rounds = max(ROUNDS, round(GUARD_MICROSECONDS / self.microseconds(calls["on 0"], UNTIMED_CALLS)[-1]))
        ratios = []
        for times in (self.medians(calls, 1) for _ in range(rounds)):
            ratios += [times[f"on {copy}"] / times[f"off {copy}"] for copy in range(GUARD_COPIES)]
        added_to_load = statistics.median(loads["on"]) - statistics.median(loads["off"])
        return {"guards_ratio": statistics.median(ratios), "guards_ms": added_to_load}

    def start_devbound(self) -> Call:
        """Loads, prepares and calls once."""
        model = runners.load(self.file, PRECISION)
        if self.case.can_be_captured:
            model.prepare(*self.inputs)
        call = partial(model, *self.inputs, out=_nesting.nest(model.forward._caller._outline, self.outputs))
        self.microseconds(call, 1)
        return call

    def enter_pytorch(self, run: Callable[[runners.Tensors], runners.Tensors], can_be_captured: bool) -> None:
        self.calls["pytorch"] = lambda: run(self.inputs)
        if can_be_captured:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self.stream):
                self.captured_outputs = run(self.inputs)
            self.calls["graph"] = graph.replay

    def microseconds(self, call: Call, count: int) -> list[float]:
        samples, wait = [], self.stream.synchronize
        with torch.cuda.stream(self.stream):
            for _ in range(count):
                start = time.perf_counter()
                call()
                wait()
                samples.append((time.perf_counter() - start) * 1e6)
        return samples

    def medians(self, calls: dict[str, Call], rounds: int = ROUNDS) -> dict[str, float]:
        """The runners take turns, so that a drift of the clocks meets all alike."""
        samples: dict[str, list[float]] = defaultdict(list)
        for _ in range(rounds):
            for name, call in calls.items():
                samples[name] += self.microseconds(call, UNTIMED_CALLS + CALLS_IN_A_ROUND)[UNTIMED_CALLS:]
        return {name: statistics.median(each) for name, each in samples.items()}

    def figures(self, with_guards: bool) -> dict[str, Any]:
        """A decoder's `microseconds` are those of its first position."""
        medians = self.for_each_timed_call(lambda: self.medians(self.calls))
        figures = {"microseconds": medians[0], "costs": self.costs | (self.guard_costs() if with_guards else {})}
        if not self.case.positions:
            return figures
        return figures | {
            "positions": list(zip(self.case.positions, medians, strict=True)),
            "weight_bytes": bandwidth.weight_bytes(self.case.module),
            "bytes_per_microsecond": bandwidth.bytes_per_microsecond(),
        }

    def write_profiles(self, file: Path) -> None:
        """One for each position, in their order."""
        file.write_text("\n".join(self.for_each_timed_call(lambda: "\n".join(self.profiles()) + "\n")))

    def profiles(self) -> Iterator[str]:
        """For devbound and its closest rival, each kernel's time and launches in a call."""
        for name in "graph" if "graph" in self.calls else "pytorch", "devbound":
            with profile(activities=[ProfilerActivity.CUDA]) as profiler:
                self.microseconds(self.calls[name], PROFILED_CALLS)
            kernels = sorted(profiler.key_averages(), key=lambda kernel: -kernel.device_time_total)
            yield f"{name}: {sum(kernel.device_time_total for kernel in kernels) / PROFILED_CALLS:.1f} µs in kernels"
            for kernel in filter(lambda kernel: kernel.device_time_total, kernels):
                launches = kernel.count / PROFILED_CALLS
                yield f"{kernel.device_time_total / PROFILED_CALLS:9.1f} {launches:4g} × {kernel.key[:140]}"
