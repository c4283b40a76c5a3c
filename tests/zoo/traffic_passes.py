"""Sends a model's requests through one interface. Each `through_` function needs a new process."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import accuracy
import exporting
import runners
import torch
from architectures import Inputs, flatten
from cases import raw_bytes
from runners import Tensors
from timing import CALLS_IN_A_ROUND, PRECISION, UNTIMED_CALLS
from torch import Tensor
from torch.utils._pytree import tree_leaves
from traffic_models import TRAFFIC, Sizes, seeded_case

# The first requests: so many are compared in every element, and so many are given to PyTorch's runner.
COMPARED_WHOLE, FOR_PYTORCH = 16, 100
REFERENCES_AT_ONCE = 250
# These three are in benches/traffic.cpp too.
THREADS = 8
SKETCH_ELEMENTS = 256
ALIGNMENT = 256

Run = Callable[[Tensors], object]
Figure = dict[str, Any]


@dataclass
class Job:
    name: str
    stage: Path
    file: Path
    # Where processes leave their answers for each other.
    scratch: Path
    requests: list[Sizes]
    # How many requests stand for all when the ideal is timed.
    strata: int

    def inputs(self, number: int) -> Inputs:
        return TRAFFIC[self.name].inputs(number, self.requests[number])

    def sample(self) -> list[int]:
        """The middle request of each stratum, when all are sorted by their elements."""
        by_size = sorted(range(len(self.requests)), key=lambda number: math.prod(self.requests[number]))
        return [by_size[(2 * stratum + 1) * len(by_size) // (2 * self.strata)] for stratum in range(self.strata)]

    def path_of(self, name: str) -> Path:
        return self.scratch / f"{self.name}.{name}"

    def keep(self, name: str, answers: object) -> None:
        torch.save(answers, self.path_of(name))

    def kept(self, name: str) -> Any:
        return torch.load(self.path_of(name))


def export(name: str, folder: Path) -> None:
    torch.set_grad_enabled(False)
    if not exporting.model_file(folder).exists():
        exporting.obtain(seeded_case(name), folder)


def begin() -> None:
    torch.set_grad_enabled(False)
    runners.set_pytorch_precision(PRECISION)
    torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]


def timed(run: Run, inputs: Tensors) -> tuple[float, Tensors]:
    """The microseconds of a call with its wait, and its results."""
    wait = torch.cuda.current_stream().synchronize
    wait()
    start = time.perf_counter()
    results = run(inputs)
    wait()
    return (time.perf_counter() - start) * 1e6, tree_leaves(results)


def sketch(output: Tensor) -> Tensor:
    """Elements from all over it, so that thousands of answers can be kept."""
    return output.flatten()[:: output.numel() // SKETCH_ELEMENTS | 1].float().cpu()


def farthest(ours: Iterable[Tensors], theirs: Iterable[Tensors]) -> float:
    pairs = (pair for answers in zip(ours, theirs, strict=True) for pair in zip(*answers, strict=True))
    return max(accuracy.distance(our, their) for our, their in pairs)


def write_values(job: Job, name: str, numbers: Iterable[int]) -> None:
    with job.path_of(name).open("wb") as values:
        for tensor in (it for number in numbers for it in flatten(job.inputs(number))):
            values.write(raw_bytes(tensor) + bytes(-tensor.nbytes % ALIGNMENT))


def write_reference(job: Job) -> None:
    """Keeps a sketch of each answer of eager PyTorch in float32, and the inputs' values for C."""
    begin()
    # It would choose an algorithm for each of the thousands of shapes.
    torch.backends.cudnn.enabled = False
    case, numbers, sketches = seeded_case(job.name), range(len(job.requests)), []
    for start in numbers[::REFERENCES_AT_ONCE]:
        calls = [job.inputs(number) for number in numbers[start : start + REFERENCES_AT_ONCE]]
        sketches += [list(map(sketch, outputs)) for outputs in accuracy.reference(replace(case, calls=calls))]
    job.keep("sketches", sketches)
    write_values(job, "values", numbers)
    write_values(job, "sample", job.sample())


def one_pass(job: Job, run: Run, count: int) -> tuple[list[float], list[Tensors], list[Tensors]]:
    """The times, a sketch of every answer, and the first answers whole."""
    times, sketches, whole = [], [], []
    for number in range(count):
        taken, results = timed(run, flatten(job.inputs(number)))
        times.append(taken)
        sketches.append([sketch(output) for output in results])
        if number < COMPARED_WHOLE:
            whole.append([output.cpu() for output in results])
    return times, sketches, whole


def call(model: Callable[..., object], inputs: Tensors) -> object:
    return model(*inputs)


def on_threads(job: Job, run: Run) -> list[Tensors]:
    requests = [flatten(job.inputs(number)) for number in range(len(job.requests))]
    torch.cuda.synchronize()

    def answer(inputs: Tensors) -> Tensors:
        return [sketch(output) for output in tree_leaves(run(inputs))]

    with ThreadPoolExecutor(THREADS, initializer=begin) as threads:
        return list(threads.map(answer, requests))


def through_python(job: Job, is_prepared: bool) -> Figure:
    begin()
    with runners.load(job.file, PRECISION) as model:
        start = time.perf_counter()
        if is_prepared:
            model.prepare_range(TRAFFIC[job.name].to_prepare())
        figure: Figure = {"prepare_seconds": time.perf_counter() - start}
        figure["times"], sketches, whole = one_pass(job, partial(call, model), len(job.requests))
        exact = job.kept("sketches")
        figure["difference"] = farthest(sketches, exact)
        if is_prepared:
            job.keep("whole", whole)
            figure["difference_on_threads"] = farthest(on_threads(job, partial(call, model)), exact)
    return figure


def ideal_through_python(job: Job) -> Figure:
    begin()
    medians = []
    with runners.load(job.file, PRECISION) as model:
        for inputs in (flatten(job.inputs(number)) for number in job.sample()):
            model.prepare(*inputs)
            times = [timed(partial(call, model), inputs)[0] for _ in range(UNTIMED_CALLS + CALLS_IN_A_ROUND)]
            medians.append(statistics.median(times[UNTIMED_CALLS:]))
    return {"times": medians}


def worst_distance(job: Job, ours: list[Tensors], theirs: list[Tensors]) -> accuracy.Distance:
    """As in the zoo, the distance of PyTorch's runner from a float32 reference says how far an answer may be."""
    case = replace(seeded_case(job.name), calls=[job.inputs(number) for number in range(len(ours))])
    distances = []
    for number, exact in enumerate(accuracy.reference(case)):
        for index, (our, their, expected) in enumerate(zip(ours[number], theirs[number], exact, strict=True)):
            where = f"request {number} of sizes {job.requests[number]}, output {index}"
            distances.append(accuracy.Distance(where, *(accuracy.distance(it, expected) for it in (our, their))))
    return max(distances, key=lambda distance: distance.share_of_allowed)


def through_pytorch(job: Job) -> Figure:
    """Its times are those of a second pass, on shapes that it has seen."""
    begin()
    run, count = runners.pytorch_runner(job.file), min(FOR_PYTORCH, len(job.requests))
    one_pass(job, run, count)
    times, sketches, whole = one_pass(job, run, count)
    worst = worst_distance(job, job.kept("whole"), whole)
    difference = farthest(sketches, job.kept("sketches")[:count])
    return {"times": times, "difference": difference, "share_of_allowed": worst.share_of_allowed, "where": worst.where}
