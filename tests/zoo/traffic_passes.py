"""Sends a model's requests through devbound or PyTorch's runner. Each `through_` function needs a new process."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import accuracy
import exporting
import runners
import torch
from architectures import Inputs, flatten
from runners import Tensors
from timing import CALLS_IN_A_ROUND, PRECISION, UNTIMED_CALLS
from torch.utils._pytree import tree_leaves
from traffic_models import TRAFFIC, Sizes

Run = Callable[[Tensors], object]
Answers = dict[int, Tensors]


@dataclass
class Job:
    name: str
    file: Path
    # Where devbound's process leaves its answers for PyTorch's.
    answers: Path
    requests: list[Sizes]
    # The numbers of the requests whose answers are checked, and of those that are also timed after a prepare.
    checked: list[int]
    sample: list[int]

    def inputs(self, number: int) -> Inputs:
        return TRAFFIC[self.name].inputs(number, self.requests[number])


def export(job: Job) -> None:
    torch.set_grad_enabled(False)
    if not job.file.exists():
        exporting.obtain(TRAFFIC[job.name].case(), job.file.parent)


def free_mib() -> float:
    return torch.cuda.mem_get_info()[0] / 2**20


def begin(job: Job) -> float:
    """Returns the free memory, once the context and the kernels that make inputs have taken theirs."""
    torch.set_grad_enabled(False)
    runners.set_pytorch_precision(PRECISION)
    torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
    job.inputs(0)
    return free_mib()


def timed(run: Run, inputs: Tensors) -> tuple[float, object]:
    """The microseconds of a call with its wait, and its results."""
    wait = torch.cuda.current_stream().synchronize
    wait()
    start = time.perf_counter()
    results = run(inputs)
    wait()
    return (time.perf_counter() - start) * 1e6, results


def one_pass(job: Job, run: Run) -> tuple[list[float], Answers]:
    times, answers = [], {}
    for number in range(len(job.requests)):
        taken, results = timed(run, flatten(job.inputs(number)))
        times.append(taken)
        if number in job.checked:
            answers[number] = [output.cpu() for output in tree_leaves(results)]
    return times, answers


def repeated(run: Run, inputs: Tensors) -> float:
    times = [timed(run, inputs)[0] for _ in range(UNTIMED_CALLS + CALLS_IN_A_ROUND)]
    return statistics.median(times[UNTIMED_CALLS:])


def call(model: Callable[..., object], inputs: Tensors) -> object:
    return model(*inputs)


def ideal_times(job: Job) -> list[float]:
    """A new load has none of the traffic's plans. A model that does not replay cannot be prepared, and has no times."""
    times = []
    with runners.load(job.file, PRECISION) as model:
        for inputs in (flatten(job.inputs(number)) for number in job.sample):
            model(*inputs)
            if model.statistics().why_not_replayed:
                return []
            model.prepare(*inputs)
            times.append(repeated(partial(call, model), inputs))
    return times


def through_devbound(job: Job) -> dict[str, Any]:
    free = begin(job)
    with runners.load(job.file, PRECISION) as model:
        times, answers = one_pass(job, partial(call, model))
        figures = {"devbound": times, "devbound_mib": free - free_mib(), "counters": model.statistics()._asdict()}
    torch.save(answers, job.answers)
    return figures | {"ideal": ideal_times(job)}


def compare(job: Job, ours: Answers, theirs: Answers) -> dict[str, Any]:
    """As in the zoo, the distance of PyTorch's runner from a float32 reference says how far an answer may be."""
    case = replace(TRAFFIC[job.name].case(), calls=[job.inputs(number) for number in job.checked])
    distances, differences = [], []
    for number, exact in zip(job.checked, accuracy.reference(case), strict=True):
        for index, (our, their, expected) in enumerate(zip(ours[number], theirs[number], exact, strict=True)):
            where = f"request {number} of sizes {job.requests[number]}, output {index}"
            distances.append(accuracy.Distance(where, *(accuracy.distance(it, expected) for it in (our, their))))
            differences.append(accuracy.distance(our, their.float()))
    worst = max(distances, key=lambda distance: distance.share_of_allowed)
    return {"share_of_allowed": worst.share_of_allowed, "where": worst.where, "difference": max(differences)}


def through_pytorch(job: Job) -> dict[str, Any]:
    free = begin(job)
    run = runners.pytorch_runner(job.file)
    first, _ = one_pass(job, run)
    second, answers = one_pass(job, run)
    figures = {"pytorch_first": first, "pytorch": second, "pytorch_mib": free - free_mib()}
    return figures | compare(job, torch.load(job.answers), answers)
