"""Exports and checks one model, and times it when it is told to. Compiler settings are global, so it has a process."""

import argparse
import os
import signal
import sys
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Semaphore
from pathlib import Path


def log_file(name: str, options: argparse.Namespace) -> Path:
    """It is in the folder where the model is compiled."""
    return Path(options.out, "work", name, "log")


def serve(name: str, options: argparse.Namespace, cores: Semaphore, parent: Connection) -> None:
    """Sends the distances, waits for its turn, and sends the times."""
    work = log_file(name, options).parent
    work.mkdir(parents=True, exist_ok=True)
    log = log_file(name, options).open("w")
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log.fileno(), stream.fileno())
    os.environ.update(OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1", TORCHINDUCTOR_CACHE_DIR=str(work))
    # Choices that are timed beside the other models' checks are not worth keeping.
    os.environ.update(DEVBOUND_CACHE="off", CUDA_CACHE_PATH=str(work / "caches/driver"))
    if options.kernels:
        os.environ["DEVBOUND_KERNELS"] = "emitted"

    # These read the environment.
    import accuracy
    import devbound
    import emitted
    import exporting
    import timing
    import torch
    from devbound import _native

    torch.set_grad_enabled(False)
    with cores:
        signal.alarm(options.limit)
        case = exporting.seeded_case(name)
        file = exporting.obtain(case, options.out / name)
        if options.pack:
            exporting.pack(case, file.parent)
        # It keeps the GPU initialized between loads, as a program that serves models would.
        gpu = _native.Gpu(0)
        # All models' checks at once would not fit on the GPU.
        worst = {} if options.no_checks else accuracy.worst(case, file, options.stage)
        devbound.trim(gpu.device)
        torch.cuda.empty_cache()
    signal.alarm(0)
    parent.send(worst)
    parent.recv()
    if options.kernels:
        return parent.send({"kernels": emitted.compare(case, file, options.stage)})
    os.environ["DEVBOUND_CACHE"] = str(work / "caches/devbound")
    if file.suffix == ".pt2":
        contest = timing.Contest(case, file, work / "caches", options.passes, with_starts=not options.no_starts)
        figures = contest.figures(options.guards)
        if options.profile:
            contest.write_profiles(options.out / f"{name}.profile.txt")
    else:
        backends = timing.executorch_medians(case, file, options.stage) if case.positions else None
        figures = {"microseconds": {}, "executorch": backends}
    parent.send(figures)
    # An exit would disturb the next model's timing, so it waits for the parent's.
    parent.poll(None)
