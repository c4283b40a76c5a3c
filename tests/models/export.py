#!/usr/bin/env python3
"""Exports the test models. See README.md beside this file."""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import archives
import inductor
import no_gpu
import stock
from cases import write_cases
from catalog import FIXTURES, LARGE


def archive_of(name: str, out: Path) -> Path:
    return out / f"{name}{'.stripped' * (name in LARGE)}.tar.xz"


def export_here(name: str, options: argparse.Namespace) -> None:
    """Compiler settings are global, so a process exports one model."""
    fixture, folder = FIXTURES[name], options.out / name
    folder.mkdir(parents=True, exist_ok=True)
    if options.no_gpu:
        inductor.do_without_gpu(options.no_gpu)
    inductor.configure(options.full_tuning)
    model = fixture.seeded_model()
    write_cases(model, folder)
    fixture.export(model, folder)
    if name in LARGE:
        strip(name, options)
    else:
        archives.pack(folder, archive_of(name, options.out))


def export_in_child(name: str, options: argparse.Namespace) -> bool:
    work = options.out.resolve() / "work" / name
    work.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, __file__, "export-here", name, "--out", options.out]
    command += ["--full-tuning"] * options.full_tuning
    command += ["--no-gpu", str(options.no_gpu)] if options.no_gpu else []
    one_core = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    environment = one_core | dict(os.environ) | {"TORCHINDUCTOR_CACHE_DIR": str(work)}
    started = time.monotonic()
    with (work / "log").open("w") as log:
        try:
            subprocess.run(command, env=environment, stdout=log, stderr=log, timeout=options.timeout, check=True)
        except subprocess.SubprocessError as error:
            print(f"{name}: failed ({type(error).__name__}); see {log.name}", flush=True)
            return False
    print(f"{name}: exported in {time.monotonic() - started:.0f} s", flush=True)
    return True


def strip(name: str, options: argparse.Namespace) -> None:
    archives.strip(options.out / name, FIXTURES[name].seeded_model().module, archive_of(name, options.out))


def restore(name: str, options: argparse.Namespace) -> None:
    archives.restore(archive_of(name, options.archives), FIXTURES[name].seeded_model().module, options.out / name)


def check(name: str, options: argparse.Namespace) -> None:
    stock.report(options.out / name, FIXTURES[name].seeded_model())


def main() -> None:
    in_this_process = {"export-here": export_here, "strip": strip, "restore": restore, "check": check}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["export", *in_this_process])
    parser.add_argument("names", nargs="+", choices=FIXTURES, metavar="NAME", help="one of: %(choices)s")
    parser.add_argument("--out", type=Path, required=True, help="the folder that holds a folder for each model")
    parser.add_argument("--archives", type=Path, default=Path(), help="where restore finds the stripped archives")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="exports to run side by side")
    parser.add_argument("--timeout", type=float, help="seconds after which one export is given up")
    parser.add_argument("--full-tuning", action="store_true", help="search for the fastest kernels, which is slow")
    parser.add_argument("--no-gpu", type=int, choices=no_gpu.SHARED_BYTES, help="compile for this sm_ with no GPU")
    options = parser.parse_args()
    if options.no_gpu and (options.full_tuning or not all(name.startswith("pt2default-") for name in options.names)):
        parser.error("--no-gpu makes only pt2default- models, and tunes nothing")

    if options.command == "export":
        with ThreadPoolExecutor(options.jobs) as pool:
            succeeded = list(pool.map(lambda name: export_in_child(name, options), options.names))
        sys.exit(not all(succeeded))
    with torch.no_grad():
        for name in options.names:
            in_this_process[options.command](name, options)


if __name__ == "__main__":
    main()
