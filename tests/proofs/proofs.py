#!/usr/bin/env python3
"""Checks on seeded random models that no proof refuses a valid call, and that accepted calls agree with eager PyTorch.

README.md beside this file describes the steps.
"""

import argparse
import importlib
import json
import os
import shlex
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# For each step: its module, the file that a model's folder must have, and what must be counted for the step to pass.
STEPS = {
    "export": ("export_step", None, "models exported"),
    "run": ("run_step", "calls.json", "calls that agree with eager"),
    "replay": ("run_step", "accepted.json", "calls replayed"),
}


def work_here(folder: Path, options: argparse.Namespace) -> None:
    import torch

    with torch.no_grad():
        verdicts = getattr(importlib.import_module(STEPS[options.step][0]), options.step)(folder, options)
    (folder / f"{options.step}.json").write_text(json.dumps(verdicts))


def work_in_child(folder: Path, options: argparse.Namespace) -> Counter[str]:
    """Compiler settings are global and a fault ends the GPU's context, so each model has a process."""
    folder.mkdir(parents=True, exist_ok=True)
    environment = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1", **os.environ}
    if options.step == "replay":
        environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    command = [*shlex.split(options.under), sys.executable, *sys.argv, "--only-here", str(folder)]
    with (folder / f"{options.step}.log").open("w") as log:
        # In a group of its own, so that the compilers that it has started end with it.
        child = subprocess.Popen(command, env=environment, stdout=log, stderr=log, process_group=0)
    try:
        failure = f"failed with status {child.returncode}" if child.wait(options.timeout) else None
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        failure = "ran out of time"
    if failure:
        # A failed export is PyTorch's, and says nothing of devbound.
        verdicts = Counter([f"exports that {failure}" if options.step == "export" else f"WRONG: models that {failure}"])
    else:
        verdicts = Counter(json.loads((folder / f"{options.step}.json").read_text()))
    for verdict in verdicts:
        if failure or verdict.startswith("WRONG"):
            print(f"{log.name}: {verdict}", flush=True)
    return verdicts


def folders_for(options: argparse.Namespace) -> list[Path]:
    needed = STEPS[options.step][1]
    if needed:
        return sorted(file.parent for file in options.folder.glob(f"*/{needed}"))
    folders = [options.folder / str(seed) for seed in range(options.first_seed, options.first_seed + options.models)]
    return [folder for folder in folders if not (folder / "calls.json").exists()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=STEPS)
    parser.add_argument("folder", type=Path, help="has a folder for each model; an export keeps those that are there")
    parser.add_argument("--models", type=int, default=32, help="to export")
    parser.add_argument("--first-seed", type=int, default=0, help="of the models to export")
    parser.add_argument("--parts", type=int, default=5, help="for each model that is exported")
    parser.add_argument("--calls", type=int, default=200, help="to draw for each model that is exported")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="models to work on side by side")
    parser.add_argument("--timeout", type=float, default=240, help="seconds for one model")
    parser.add_argument("--below-2", action="store_true", help="vouch for sizes 0 and 1, in a run and in its replay")
    parser.add_argument(
        "--under", default="", metavar="COMMAND", help="starts each model's process, as a sanitizer does"
    )
    parser.add_argument("--only-here", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only_here:
        return work_here(options.only_here, options)

    folders = folders_for(options)
    with ThreadPoolExecutor(options.jobs) as pool:
        verdicts: Counter[str] = sum(pool.map(lambda folder: work_in_child(folder, options), folders), Counter())
    for verdict, count in verdicts.most_common():
        print(f"{count:7} {verdict}")
    if (folders or options.step != "export") and not verdicts[STEPS[options.step][2]]:
        sys.exit(f"there are no {STEPS[options.step][2]}")
    sys.exit(any(verdict.startswith("WRONG") for verdict in verdicts))


if __name__ == "__main__":
    main()
