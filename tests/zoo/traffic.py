#!/usr/bin/env python3
"""Times requests whose shapes keep changing, from a cold process and after their range is prepared, and checks them.

A time is that of a call with its wait, on device tensors, with outputs that the call allocates. The Triton backend is
timed too if TRITON_SERVER names the server.
"""

import argparse
import itertools
import json
import math
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import exporting
import numpy as np
import traffic_passes
from traffic_from_c import cold_caches, other_figures, through_c
from traffic_models import OTHERS, TRAFFIC
from traffic_passes import Figure, Job

LATE_MICROSECONDS = 5000
# From the float32 reference, as a share of an output's largest value.
MOST_DIFFERENCE = 0.05


def new_processes(count: int) -> ProcessPoolExecutor:
    """They are forks of one that has imported the large packages, and has not started CUDA."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["traffic_passes"])
    return ProcessPoolExecutor(count, context, max_tasks_per_child=1)


def in_environment(environment: dict[str, str], work: Callable[[Job], Figure], job: Job) -> Figure:
    os.environ.update(environment)
    return work(job)


def in_new_process(work: Callable[[Job], Figure], job: Job, is_cold: bool = True) -> Figure:
    with tempfile.TemporaryDirectory() as caches:
        # Otherwise PyTorch would forget convolutions that it has seen.
        environment = {"TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT": "0"} | (cold_caches(caches) if is_cold else {})
        with new_processes(1) as process:
            return process.submit(in_environment, environment, work, job).result()


def through_python(job: Job) -> Figure:
    return {
        "cold": in_new_process(partial(traffic_passes.through_python, is_prepared=False), job),
        "prepared": in_new_process(partial(traffic_passes.through_python, is_prepared=True), job),
        "ideal": in_new_process(traffic_passes.ideal_through_python, job, is_cold=False),
        "pytorch": in_new_process(traffic_passes.through_pytorch, job),
    }


def through_triton(job: Job) -> Figure:
    import traffic_in_triton

    # Each server gets cold caches of its own.
    return in_new_process(traffic_in_triton.through_triton, job, is_cold=False)


INTERFACES = {"C": through_c, "Python": through_python, "Triton": through_triton}


def summarize(job: Job, figure: Figure) -> dict[str, float]:
    """Each request's ideal is read off the line through those of the sample."""
    elements = np.array([math.prod(sizes) for sizes in job.requests])
    ideals = np.interp(elements, elements[job.sample()], figure["ideal"]["times"])
    prepared = np.array(figure["prepared"]["times"])
    summary = {
        "ideal mean": ideals.mean(),
        "prepared mean": prepared.mean(),
        "over the ideal": prepared.mean() / ideals.mean(),
        "% that are 5 ms late": 100 * np.mean(prepared > ideals + LATE_MICROSECONDS),
        "seconds to prepare": figure["prepared"]["prepare_seconds"],
    }
    cold = np.array(figure["cold"]["times"])
    _, firsts = np.unique(job.requests, axis=0, return_index=True)
    summary |= {"cold median": np.median(cold), "over the ideal's": np.median(cold) / np.median(ideals)}
    summary |= {"at a shape's first call": np.median(cold[firsts]), "at others": np.median(np.delete(cold, firsts))}
    summary |= {"cold mean": np.mean(cold), "cold 99th": np.percentile(cold, 99)}
    if "pytorch" in figure:
        summary["PyTorch's median"] = np.median(figure["pytorch"]["times"])
    if "mib" in figure["prepared"]:
        summary["MiB"] = max(figure["prepared"]["mib"] + figure["cold"]["mib"])
    if "mib" in figure.get("threads", {}):
        summary["MiB on 8 threads"] = max(figure["threads"]["mib"])
    if "weight_bytes" in figure["prepared"]:
        needed = figure["prepared"]["weight_bytes"] + 1.5 * figure["prepared"]["scratch_bytes"]
        summary["MiB allowed"] = needed / 2**20 + 256
    return summary


def differences(figure: Figure) -> dict[str, float]:
    return {f"{key} {name}": it for key in figure for name, it in figure[key].items() if "difference" in name}


def wrong_answers(figure: Figure) -> list[str]:
    wrong = [f"{name} is {it:.1e}" for name, it in differences(figure).items() if not it <= MOST_DIFFERENCE]
    if "pytorch" in figure and not figure["pytorch"]["share_of_allowed"] <= 1:
        wrong.append(f"too far from the reference: {figure['pytorch']['where']}")
    return wrong


def show(title: str, numbers: dict[str, float]) -> None:
    parts = (f"{name} {number:,.{0 if number >= 100 else 2}f}" for name, number in numbers.items())
    print(f"{title}: {'; '.join(parts)}", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(TRAFFIC)}, others")
    parser.add_argument("--stage", type=Path, required=True, help="the release stage")
    parser.add_argument("--out", type=Path, required=True, help="for models and traffic.json; a model there is kept")
    parser.add_argument("--requests", type=int, default=5000, help="for each model")
    parser.add_argument("--strata", type=int, default=5, help="requests on which to time the ideal")
    parser.add_argument("--seed", type=int, default=0, help="of the shapes")
    parser.add_argument("--through", choices=INTERFACES, action="append", help="by default each that can run")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in [*TRAFFIC, "others"]]:
        parser.error(f"there is no model {unknown[0]}; there are {', '.join(TRAFFIC)}")
    if not 1 <= options.strata <= options.requests:
        parser.error("--strata must be from 1 to the number of requests")
    options.names = list(dict.fromkeys(options.names or [*TRAFFIC, "others"]))
    options.through = options.through or [it for it in INTERFACES if it != "Triton" or "TRITON_SERVER" in os.environ]
    options.out = options.out.resolve()
    return options


def job_for(name: str, options: argparse.Namespace, scratch: Path) -> Job:
    requests = TRAFFIC[name].draw(options.requests, options.seed)
    return Job(name, options.stage, exporting.model_file(options.out / name), scratch, requests, options.strata)


def main() -> None:
    options = parse_options()
    names = [name for name in options.names if name in TRAFFIC]
    needed = list({*names, *([*OTHERS, "minilm_f16"] if "others" in options.names else [])})
    with new_processes(len(needed)) as processes:
        list(processes.map(traffic_passes.export, needed, [options.out / name for name in needed]))
    figures, misses = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [job_for(name, options, Path(scratch)) for name in names]
        with new_processes(len(jobs) or 1) as processes:
            list(processes.map(traffic_passes.write_reference, jobs))
        for job, interface in itertools.product(jobs, options.through):
            title = f"{job.name}, {interface}"
            try:
                figure = figures[title] = INTERFACES[interface](job)
            except Exception:
                traceback.print_exc()
                misses.append(f"{title} failed")
                continue
            show(f"{title}, {len(set(job.requests)):,} shapes, µs", summarize(job, figure))
            show("  % from the reference", {name: 100 * it for name, it in differences(figure).items()})
            misses += [f"{title}: {wrong}" for wrong in wrong_answers(figure)]
            # A run that is cut short keeps what it has.
            (options.out / "traffic.json").write_text(json.dumps(figures))
    if "others" in options.names:
        show("From C", other_figures(options.stage, options.out))
    sys.exit("\n".join(misses) or None)


if __name__ == "__main__":
    main()
