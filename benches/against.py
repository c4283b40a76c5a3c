"""Time this stage against another commit's on a real GPU, with this stage's models. A figure 3% worse is a failure.

It has the figures of run.py without those of other runtimes. One process can differ from the next by more than 3%, so a
ratio is the median over several pairs of them.
"""

import argparse
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import run
from run import PROGRAMS, STAGE
from workers import Worker, keep_to_near_cores

MOST_RATIO = 1.03
PAIRS_AT_ONCE = 7
Pair = tuple[float, float]


@dataclass(frozen=True)
class Part:
    """Contenders of one worker, with the samples in a turn. With no rounds, a process's first sample is the figure."""

    contenders: Sequence[str]
    block: int = 1
    rounds: int = 7


@dataclass(frozen=True)
class Group:
    worker: str
    model: str
    parts: Sequence[Part]
    batches: int = 1


def program_parts(name: str, block: int) -> list[Part]:
    calls = Part(["host", *run.ON_DEVICE, "bare_graph"], block, 5)
    threads = [Part(run.THREADS)] * (name == "encoder")
    return [Part(["gpu_mib"], rounds=0), Part(["load"], rounds=15), calls, *threads]


PRIMITIVES = [
    Part(run.LAUNCHES, 8, 100),
    Part(run.POOLS, 40, 50),
    Part(run.CHURNS, 8, 15),
    Part([*run.TRANSFERS, "empty_kernel_in_graph"], 40),
]
SCALING = [*(Part(pair, rounds=3) for pair in run.CONTENDED_POOLS), *map(Part, run.GROWTHS)]
WEIGHTS = [Part(["weight_mib"], rounds=0), Part(run.LOADS, rounds=15)]
GROUPS = {
    **{name: Group("models", f"et16-{name}", program_parts(name, block)) for name, block in PROGRAMS.items()},
    **{f"first-{name}": Group("models", f"et16-{name}", [Part(["load"], rounds=0)], 4) for name in PROGRAMS},
    **{f"adapter-{name}": Group("executorch", f"et16-{name}", [Part(["host"], PROGRAMS[name])]) for name in PROGRAMS},
    **{f"prepared-{name}": Group("models", f"et16-{name}", [Part(["prepared"], PROGRAMS[name])]) for name in PROGRAMS},
    **{
        f"default-{name}": Group("models", f"pt2default-{name}", [Part(["device", "bare_graph"], 132)])
        for name in ("mlp", "encoder")
    },
    "primitives": Group("primitives", "", PRIMITIVES),
    "shapes": Group("models", "et16-dynamic", [Part(run.SHAPES, 132, 15)]),
    "scaling": Group("scaling", "", SCALING),
    **{f"weights-{name}": Group("models", f"et16-{name}", WEIGHTS) for name in ("decoder", "minilm")},
}


def take_turns(workers: Sequence[Worker], contender: str, part: Part, first: int) -> Pair:
    """Each side's median. They go first in turn, and the first round and each block's first quarter are warm-ups."""
    samples: tuple[list[float], list[float]] = [], []
    for turn in range(part.rounds + 1):
        for side in ((first + turn) % 2, (first + turn + 1) % 2):
            block = workers[side].sample(contender, part.block)[part.block // 4 :]
            samples[side].extend(block if turn or not part.rounds else [])
    return statistics.median(samples[0]), statistics.median(samples[1])


def measure_batch(group: Group, stages: Sequence[Path]) -> Iterator[tuple[str, Pair]]:
    commands = [(stage / f"bin/bench_{group.worker}", STAGE / "models" / group.model) for stage in stages]
    with ExitStack() as stack:
        pairs = [[stack.enter_context(Worker(*command)) for command in commands] for _ in range(PAIRS_AT_ONCE)]
        # GPU memory is read for the whole device, so every worker must have its context first.
        for worker in (worker for pair in pairs for worker in pair):
            worker.sample("ready", 0)
        for part in group.parts:
            for contender in part.contenders:
                for index, pair in enumerate(pairs):
                    yield contender, take_turns(pair, contender, part, index)


def report(title: str, pairs: Sequence[Pair]) -> bool:
    """Prints a row, and says whether the figure holds."""
    ratios = [1 if after == before else after / max(before, sys.float_info.epsilon) for before, after in pairs]
    low, ratio, high = statistics.quantiles(ratios, method="inclusive")
    before, after = (statistics.median(side) for side in zip(*pairs, strict=True))
    verdict = "" if ratio <= MOST_RATIO else "  WORSE"
    print(f"{title:36}{before:12.3f}{after:12.3f}{ratio:8.3f}   {low:.3f} to {high:.3f}{verdict}", flush=True)
    return not verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", type=Path, help="what `make stage PROFILE=release` has built of the other commit")
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--repeat", type=int, default=1, help="how many times the usual number of pairs to take")
    arguments = parser.parse_args()
    keep_to_near_cores()
    print(f"{'':36}{'before':>12}{'after':>12}{'ratio':>8}   its quartiles")
    failures = 0
    for name in arguments.groups or GROUPS:
        group = GROUPS[name]
        figures: dict[str, list[Pair]] = {}
        try:
            for _ in range(group.batches * arguments.repeat):
                for contender, pair in measure_batch(group, (arguments.before, STAGE)):
                    figures.setdefault(contender, []).append(pair)
        except (RuntimeError, OSError) as failure:
            print(f"{name}: not measured: {failure}", flush=True)
            failures += 1
            continue
        failures += sum(not report(f"{name}/{contender}", pairs) for contender, pairs in figures.items())
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
