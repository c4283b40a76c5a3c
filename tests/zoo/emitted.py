"""Compares each of a model's generated kernels with the copy that devbound emits, and times both."""

import os
import re
import statistics
from pathlib import Path
from typing import Any

import runners
from architectures import Case, flatten

AGREES = re.compile(r"kernel (\S+) agrees with its emitted copy, which takes (\d+) ns against (\d+) ns")
LEFT_OUT = re.compile(r"kernel (\S+) is not (?:emitted|compared), because (.*)")


def compare(case: Case, file: Path, stage: Path) -> dict[str, Any]:
    """The command fails if a copy differs."""
    environment = os.environ | {"DEVBOUND_KERNELS": "compared", "DEVBOUND_LOG": "info"}
    _, log = runners.run_logged_command(stage, file, "pytorch", flatten(case.calls[0]), environment)
    times = [(name, int(emitted), int(original)) for name, emitted, original in AGREES.findall(log)]
    return {"nanoseconds": times, "left_out": dict(LEFT_OUT.findall(log))}


def report(figures: dict[str, dict[str, Any]]) -> list[str]:
    """Prints the table, and returns what was missed."""
    misses, all_ratios = [], []
    print("| Model | Kernels that agree | Left out | Emitted time over Triton's | Worst |\n|---|" + "--:|" * 4)
    for name, figure in figures.items():
        if "kernels" not in figure or not figure.get("share_of_allowed", 0) <= 1:
            misses.append(f"{name} failed, or is wrong with emitted kernels")
            continue
        ratios = [emitted / original for _, emitted, original in figure["kernels"]["nanoseconds"]]
        summary = f"{statistics.geometric_mean(ratios):.2f} | {max(ratios):.2f}" if ratios else " | "
        print(f"| `{name}` | {len(ratios)} | {len(figure['kernels']['left_out'])} | {summary} |")
        all_ratios += ratios
    if all_ratios:
        print(f"\nGeometric mean over {len(all_ratios)} kernels: {statistics.geometric_mean(all_ratios):.3f}")
    return misses
