"""Times a call with its wait, on device tensors: in PyTorch's runner, in a CUDA graph of that, and in devbound."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import runners
import torch
from architectures import Case, flatten
from torch.profiler import ProfilerActivity, profile

PRECISION = "pytorch"
ROUNDS, CALLS_IN_A_ROUND, UNTIMED_CALLS = 5, 40, 3
PROFILED_CALLS = 10

Call = Callable[[], object]


class Contest:
    def __init__(self, case: Case, file: Path) -> None:
        runners.set_pytorch_precision(PRECISION)
        self.inputs, self.stream = flatten(case.calls[0]), torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self.calls: dict[str, Call] = {}
        self.enter_pytorch(runners.pytorch_runner(file), case.can_be_captured)
        program = runners.Program(file, PRECISION)
        outputs = self.outputs if case.can_be_captured else len(self.outputs)
        self.calls["devbound"] = program.bound_call(self.inputs, outputs, self.stream.cuda_stream)
        torch.cuda.synchronize()
        for call in self.calls.values():
            self.microseconds(call, UNTIMED_CALLS)

    def enter_pytorch(self, run: Callable[[runners.Tensors], runners.Tensors], can_be_captured: bool) -> None:
        self.calls["pytorch"] = lambda: run(self.inputs)
        with torch.cuda.stream(self.stream):
            self.outputs = [torch.empty(it.shape, dtype=it.dtype, device=it.device) for it in run(self.inputs)]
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

    def medians(self) -> dict[str, float]:
        """The runners take turns, so that a drift of the clocks meets all alike."""
        samples: dict[str, list[float]] = defaultdict(list)
        for _ in range(ROUNDS):
            for name, call in self.calls.items():
                samples[name] += self.microseconds(call, UNTIMED_CALLS + CALLS_IN_A_ROUND)[UNTIMED_CALLS:]
        return {name: statistics.median(each) for name, each in samples.items()}

    def profiles(self) -> Iterator[str]:
        """For devbound and its closest rival, each kernel's time and launches in a call."""
        for name, call in list(self.calls.items())[-2:]:
            with profile(activities=[ProfilerActivity.CUDA]) as profiler:
                self.microseconds(call, PROFILED_CALLS)
            kernels = sorted(profiler.key_averages(), key=lambda kernel: -kernel.device_time_total)
            yield f"{name}: {sum(kernel.device_time_total for kernel in kernels) / PROFILED_CALLS:.1f} µs in kernels"
            for kernel in filter(lambda kernel: kernel.device_time_total, kernels):
                launches = kernel.count / PROFILED_CALLS
                yield f"{kernel.device_time_total / PROFILED_CALLS:9.1f} {launches:4g} × {kernel.key[:140]}"
