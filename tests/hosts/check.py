"""Checks devbound beside other software, side by side. Start the copy in a stage's hosts folder.

With no names it runs every check but the soak, and skips those that this machine cannot run.
A check that is asked for by name fails instead of being skipped.
"""

import argparse
import ctypes
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
STAGE = HERE.parent
DRIVER = os.environ.get("DEVBOUND_DRIVER", "")
IS_SIMULATED = "devbound_sim" in DRIVER
NETWORKS = ["et16-mlp", "et16-convnet", "et16-encoder", "pt2-encoder"]
SHOWN_LINES = 60


@dataclass
class Check:
    name: str
    command: Sequence[object]
    packages: Sequence[str] = ()
    needs_real_gpu: bool = True
    runs_for: int = 0
    environment: Mapping[str, str] = field(default_factory=dict)

    def obstacle(self) -> str | None:
        if self.needs_real_gpu and IS_SIMULATED:
            return "it needs a real GPU"
        if not shutil.which(str(self.command[0])):
            return f"there is no {self.command[0]}"
        if self.command[0] == sys.executable and not (STAGE / "package").exists():
            return "it needs `make stage-package`"
        missing = [package for package in self.packages if not importlib.util.find_spec(package)]
        return f"this Python lacks {', '.join(missing)}" if missing else None


def script(name: str, *arguments: str) -> list[object]:
    return [sys.executable, HERE / f"{name}.py", *arguments]


def on_library(name: str, command: Sequence[object], library: str) -> Check:
    environment = {"LD_PRELOAD": str(STAGE / "lib/libsimulated_runtime.so")} if IS_SIMULATED else {}
    # Only PyTorch's copy of the CUDA runtime can be replaced.
    return Check(name, command, [library], library != "torch", environment=environment)


def all_checks(soak_seconds: int) -> list[Check]:
    # devbound looks at every status itself, and asks for some that are errors, as at the end of a parameter list.
    memcheck = ["compute-sanitizer", "--tool", "memcheck", "--report-api-errors", "no", "--error-exitcode", "1"]
    soaked = [STAGE / "models" / name for name in (NETWORKS[:1] if IS_SIMULATED else NETWORKS)]
    return [
        *(
            Check(f"frameworks-{allocator}", script("frameworks", allocator), ["torch", "cupy", "jax"])
            for allocator in ("native", "expandable", "async")
        ),
        on_library("package-torch-tensors", script("package_torch"), "torch"),
        on_library("package-torch-pool", script("package_torch_pool"), "torch"),
        on_library("package-torch-operators", script("package_torch_operators"), "torch"),
        on_library("package-torch-operators-pool", script("package_torch_operators", "shared-pool"), "torch"),
        on_library("package-torch-benchmark", script("call_cost", "--turns=1", "--no-target"), "torch"),
        on_library("package-cupy", script("package_cupy"), "cupy"),
        on_library("package-jax", script("package_jax"), "jax"),
        Check("profiler", script("profiler"), ["torch"]),
        Check("cholespy-first", script("with_cholespy", "cholespy"), ["cholespy"], needs_real_gpu=False),
        Check("cholespy-second", script("with_cholespy", "devbound"), ["cholespy"], needs_real_gpu=False),
        *(
            Check(f"memcheck-{name}", [*memcheck, STAGE / "bin/run_model", STAGE / "models" / name])
            for name in NETWORKS
        ),
        Check("nvtx-cupti", script("nvtx_ranges", "cupti"), ["nvidia"]),
        Check("nvtx-printer", script("nvtx_ranges", "printer"), needs_real_gpu=False),
        Check("joblib", script("workers", "joblib"), ["joblib"], needs_real_gpu=False),
        Check("torchrun", script("workers", "torchrun"), ["torch"], needs_real_gpu=False),
        Check("soak", [STAGE / "bin/soak", soak_seconds, *soaked], needs_real_gpu=False, runs_for=soak_seconds),
    ]


def add_to_search_path(variable: str, folder: Path) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def offer_driver_as_libcuda(folder: Path) -> None:
    """cholespy opens libcuda.so, which may be missing or a toolkit's stub. It has to get devbound's driver."""
    ctypes.CDLL(DRIVER or "libcuda.so.1")
    name = "libdevbound_sim.so" if IS_SIMULATED else "libcuda.so"
    mapped = (Path(word) for word in Path("/proc/self/maps").read_text().split())
    (folder / "libcuda.so").symlink_to(next(path for path in mapped if path.name.startswith(name)))
    add_to_search_path("LD_LIBRARY_PATH", folder)


def wait_or_stop(process: subprocess.Popen[bytes], seconds: int) -> str | None:
    """Returns what went wrong, if anything did."""
    try:
        return f"exit status {process.returncode}" if process.wait(seconds) else None
    except subprocess.TimeoutExpired:
        for request in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, request)
                process.wait(2)
        return "out of time"


def run(check: Check, limit: int, logs: Path) -> tuple[bool, str]:
    log, started = logs / f"{check.name}.log", time.monotonic()
    with log.open("w") as output:
        command = [str(word) for word in check.command]
        environment = {**os.environ, **check.environment}
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment, start_new_session=True)
        problem = wait_or_stop(process, check.runs_for + limit)
    lines = log.read_text(errors="replace").splitlines()
    title = f"{check.name} ({time.monotonic() - started:.0f} s)"
    if problem is None:
        return (
            True,
            f"ok      {title} {'; '.join([line for line in lines[:-1] if line.startswith('skipped: ')] + lines[-1:])}",
        )
    shown = [line[:300] for line in lines if line and not line.startswith("passed: ")][-SHOWN_LINES:]
    return False, "\n        ".join([f"FAILED  {title}: {problem}", *shown])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="checks to run, or the starts of their names")
    parser.add_argument("--limit", type=int, default=85, help="seconds that a check may take, beyond the soak's own")
    parser.add_argument("--soak-seconds", type=int, default=185)
    parser.add_argument("--logs", type=Path, help="a folder to keep each check's whole output in")
    arguments = parser.parse_args()
    checks, names = all_checks(arguments.soak_seconds), tuple(arguments.names)
    if unknown := [name for name in names if not any(check.name.startswith(name) for check in checks)]:
        parser.error(f"no check is called {unknown[0]}; there are {', '.join(check.name for check in checks)}")

    add_to_search_path("PYTHONPATH", STAGE / "package")
    add_to_search_path("LD_LIBRARY_PATH", STAGE / "lib")
    # The checks share the cores, so none should start a thread for each.
    os.environ.update(PYTHONUNBUFFERED="1", OMP_NUM_THREADS="2", OPENBLAS_NUM_THREADS="1")
    passed, runs = True, []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(checks)) as pool:
        offer_driver_as_libcuda(Path(scratch))
        logs = arguments.logs or Path(scratch)
        logs.mkdir(parents=True, exist_ok=True)
        for check in checks:
            if not (check.name.startswith(names) if names else check.name != "soak"):
                continue
            if obstacle := check.obstacle():
                print("FAILED " if names else "skipped", f"{check.name}: {obstacle}")
                passed &= not names
            else:
                runs.append(pool.submit(run, check, arguments.limit, logs))
        for finished in as_completed(runs):
            succeeded, report = finished.result()
            print(report, flush=True)
            passed &= succeeded
    sys.exit(not passed)


if __name__ == "__main__":
    main()
