#!/usr/bin/env python3
"""Times requests whose shapes keep changing, in devbound from a cold process and in PyTorch's runner, and checks them.

A time is that of a call with its wait, from Python, on device tensors, with outputs that the call allocates.
"""

import argparse
import json
import math
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import exporting
import traffic_passes
from traffic_models import TRAFFIC
from traffic_passes import Job

CHECKED_REQUESTS = 16

Figure = dict[str, Any]


def job_for(name: str, options: argparse.Namespace, scratch: Path) -> Job:
    numbers = random.Random(options.seed).sample(range(options.requests), options.requests)
    return Job(
        name,
        file=exporting.model_file(options.out / name),
        answers=scratch / f"{name}.answers",
        requests=TRAFFIC[name].draw(options.requests, options.seed),
        checked=numbers[:CHECKED_REQUESTS],
        sample=numbers[: options.sample],
    )


def new_processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), max_tasks_per_child=1)


def in_cold_process(work: Callable[[Job], Figure], job: Job) -> Figure:
    print(f"{job.name}: {work.__name__.replace('_', ' ')}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as caches:
        environment = {"DEVBOUND_CACHE": f"{caches}/devbound", "CUDA_CACHE_PATH": f"{caches}/driver"}
        # Otherwise PyTorch would forget convolutions that it has seen.
        environment["TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT"] = "0"
        with mock.patch.dict(os.environ, environment), new_processes(1) as process:
            return process.submit(work, job).result()


def measure(jobs: list[Job], figures_file: Path) -> dict[str, Figure]:
    """Models are exported side by side, and then timed one at a time. One that fails is left out."""
    with new_processes(len(jobs)) as processes:
        exports = [processes.submit(traffic_passes.export, job) for job in jobs]
    figures = {}
    for job, export in zip(jobs, exports, strict=True):
        try:
            export.result()
            figure = in_cold_process(traffic_passes.through_devbound, job)
            figure |= in_cold_process(traffic_passes.through_pytorch, job)
        except Exception:
            traceback.print_exc()
            continue
        figures[job.name] = figure | {"requests": job.requests, "sample": job.sample}
        # A run that is cut short keeps what it has.
        figures_file.write_text(json.dumps(figures))
    return figures


def summary(times: list[float]) -> list[float]:
    """The mean, the median, and the 99th percentile by nearest rank."""
    return [statistics.mean(times), statistics.median(times), sorted(times)[math.ceil(len(times) * 0.99) - 1]]


def whole(*numbers: float) -> list[str]:
    return [f"{number:,.0f}" for number in numbers]


def time_cells(figure: Figure) -> list[str]:
    ratio = statistics.mean(figure["pytorch"]) / statistics.mean(figure["devbound"])
    times = *summary(figure["devbound"]), *summary(figure["pytorch"]), statistics.mean(figure["pytorch_first"])
    return [*whole(*times), f"{ratio:.2f}"]


def ideal_cells(figure: Figure) -> list[str]:
    ours, theirs = (statistics.mean(figure[it][at] for at in figure["sample"]) for it in ("devbound", "pytorch"))
    if not figure["ideal"]:
        return ["cannot be prepared", *whole(ours, theirs), ""]
    ideal = statistics.mean(figure["ideal"])
    return [*whole(ideal, ours, theirs), f"{ours / ideal:.2f}"]


def cost_cells(figure: Figure) -> list[str]:
    counters, memory = figure["counters"], (figure["devbound_mib"], figure["pytorch_mib"])
    counts = len(set(figure["requests"])), counters["replays"], counters["evictions"]
    return [*whole(*counts, *memory), f"{figure['difference']:.1e}"]


def print_table(titles: list[str], cells: Callable[[Figure], list[str]], figures: dict[str, Figure]) -> None:
    print(f"\n| Model | {' | '.join(titles)} |\n|---|{'--:|' * len(titles)}")
    for name, figure in figures.items():
        print(f"| `{name}` | {' | '.join(cells(figure))} |")


def report(figures: dict[str, Figure], requests: int, sample: int) -> None:
    print(f"Microseconds of {requests:,} requests. devbound starts cold, and PyTorch's runner is on its second pass.")
    titles = ["devbound's mean", "Median", "99th", "PyTorch's mean", "Median", "99th"]
    print_table([*titles, "Its first pass's mean", "Times faster"], time_cells, figures)
    if sample:
        print(f"\nThe ideal is a request that is prepared and repeated. It is estimated on {sample} of the requests,")
        print("since a prepare takes seconds. All means in this table are of that sample.")
        print_table(["Ideal", "devbound in traffic", "PyTorch", "devbound over the ideal"], ideal_cells, figures)
    print("\nGPU memory is what is taken after the last request, with inputs, outputs and what the allocators cache.")
    titles = ["Distinct shapes", "Replayed", "Plans evicted", "devbound's MiB", "PyTorch's"]
    print_table([*titles, "Difference from PyTorch's answers"], cost_cells, figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(TRAFFIC)}")
    parser.add_argument("--out", type=Path, required=True, help="for models and traffic.json; a model there is kept")
    parser.add_argument("--requests", type=int, default=5000, help="for each model")
    parser.add_argument("--sample", type=int, default=5, help="requests on which to estimate the ideal, or 0")
    parser.add_argument("--seed", type=int, default=0, help="of the shapes and the sample")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in TRAFFIC]:
        parser.error(f"there is no model {unknown[0]}; there are {', '.join(TRAFFIC)}")
    if options.requests < 1 or not 0 <= options.sample <= options.requests:
        parser.error("--requests must be at least 1, and --sample from 0 to that")
    names = list(dict.fromkeys(options.names or TRAFFIC))
    options.out = options.out.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure([job_for(name, options, Path(scratch)) for name in names], options.out / "traffic.json")
    report(figures, options.requests, options.sample)
    misses = [f"{name} failed" for name in names if name not in figures]
    for name, figure in figures.items():
        if not figure["share_of_allowed"] <= 1:
            misses.append(f"{name} is too far from the reference: {figure['where']}")
    sys.exit("\n".join(misses) or None)


if __name__ == "__main__":
    main()
