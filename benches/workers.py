"""Starts the benchmark's worker processes, and takes samples from them in turn."""

import importlib.util
import os
import statistics
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROUNDS = 20
# The libraries of ExecuTorch and CUDA print to the same output as a worker does.
ANSWER = "samples:"


def package_folders(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    if not spec or not spec.submodule_search_locations:
        raise SystemExit(f"the benchmark needs the Python package {name}; see docs/performance.md")
    return [Path(folder) for folder in spec.submodule_search_locations]


def keep_to_near_cores() -> None:
    """A worker that is moved away from the GPU's side of the machine is slower through no fault of its own."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:8])


class Worker:
    """A process that offers contenders, as worker.hpp describes."""

    def __init__(self, *command: object, preload: Path | None = None) -> None:
        search = [str(lib) for folder in package_folders("nvidia") for lib in folder.glob("*/lib")]
        search += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
        environment = os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(search), "LD_PRELOAD": str(preload or "")}
        words = [str(word) for word in command]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            words, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True
        )

    def sample(self, contender: str, count: int) -> list[float]:
        assert self.process.stdin and self.process.stdout
        print(contender, count, file=self.process.stdin, flush=True)
        said = []
        for line in self.process.stdout:
            if line.startswith(ANSWER):
                return [float(word) for word in line.removeprefix(ANSWER).split()]
            said.append(line)
        raise RuntimeError(f"{self.process.args!r} failed in {contender}:\n{''.join(said[-10:])}")

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()


@dataclass(frozen=True)
class Figure:
    median: float
    p99: float

    @staticmethod
    def of(samples: Sequence[float]) -> "Figure":
        return Figure(statistics.median(samples), statistics.quantiles(samples, n=100, method="inclusive")[-1])


def race(contenders: dict[str, tuple[Worker, str]], block: int, rounds: int = ROUNDS) -> dict[str, Figure]:
    """Contenders take turns, so that a drifting clock or a busy neighbour weighs on all alike.

    The first round is a warm-up, and so is the first quarter of each block.
    """
    samples: dict[str, list[float]] = {title: [] for title in contenders}
    for is_counted in [False] + [True] * rounds:
        for title, (worker, contender) in contenders.items():
            samples[title] += worker.sample(contender, block)[block // 4 :] * is_counted
    return {title: Figure.of(taken) for title, taken in samples.items()}
