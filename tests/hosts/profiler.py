"""Starts and stops torch.profiler three times in each of two processes, while other threads replay models."""

import json
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.synchronize import Barrier
from pathlib import Path
from threading import Event

import devbound
import torch
from support import GPU, Fixture

PROCESSES, TRACES, ROUNDS_PER_TRACE = 2, 3, 5


class Traffic:
    def __init__(self, name: str, pool: ThreadPoolExecutor, stop: Event) -> None:
        self.fixture, self.rounds = Fixture(name), 0
        self.outcome = pool.submit(self.run, self.fixture.load(), stop)

    def run(self, model: devbound.Model, stop: Event) -> None:
        # The pause keeps a trace small, however long the profiler takes to start and stop.
        while not stop.wait(0.002):
            self.fixture.check(model)
            self.rounds += 1

    def wait_for_more_rounds(self) -> None:
        goal = self.rounds + ROUNDS_PER_TRACE
        while self.rounds < goal:
            if self.outcome.done():
                self.outcome.result()
            time.sleep(0.005)


def kernels_in_a_trace(traffic: list[Traffic]) -> list[str]:
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile:
        for one in traffic:
            one.wait_for_more_rounds()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profile.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text(errors="replace"), strict=False)["traceEvents"]
    return [event["name"] for event in events if event.get("cat") == "kernel"]


def profile_traffic(together: Barrier) -> None:
    # As in a real job, PyTorch has work of its own on the GPU. None of it is compiled by Triton.
    torch.ones(1, device=f"cuda:{GPU}").item()
    stop, counts = Event(), []
    with ThreadPoolExecutor() as pool:
        try:
            traffic = [Traffic(name, pool, stop) for name in ("et16-convnet", "et16-encoder")]
            for _ in range(TRACES):
                for one in traffic:
                    one.wait_for_more_rounds()
                together.wait(timeout=60)
                counts.append(sum("triton" in name for name in kernels_in_a_trace(traffic)))
        finally:
            stop.set()
        for one in traffic:
            one.outcome.result()
    print(f"{sum(one.rounds for one in traffic)} rounds were right; the traces have {counts} of the models' kernels")
    assert all(counts)


def main() -> None:
    context = multiprocessing.get_context("spawn")
    together = context.Barrier(PROCESSES)
    processes = [context.Process(target=profile_traffic, args=(together,)) for _ in range(PROCESSES)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if any(statuses := [process.exitcode for process in processes]):
        sys.exit(f"the processes ended with {statuses}")


if __name__ == "__main__":
    main()
