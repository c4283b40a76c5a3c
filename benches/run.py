"""Run every benchmark on a real GPU, and print each figure and whether each target holds. A miss is a failure.

Start the copy in a stage's benches folder, with a Python that has ExecuTorch 1.6 and PyTorch for CUDA.
"""

import argparse
import dataclasses
import itertools
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from targets import report
from workers import Figure, Worker, keep_to_near_cores, package_folders, race

STAGE = Path(__file__).resolve().parent.parent
# Each model, and how many calls make a block.
PROGRAMS = {"mlp": 132, "convnet": 132, "encoder": 132, "minilm": 40, "resnet18": 20}
# Contenders that take turns with each other. against.py times the same ones.
ON_DEVICE = "device", "device_on_host_stream", "device_moving"
THREADS = "threads_1", "threads_4"
LAUNCHES = "checked_launch", "raw_launch"
POOLS = "pool_on_our_stream", "pool_on_host_stream", "drivers_pool", "driver_questions"
CHURNS = "churn_1000", "churn_10000", "churn_all_10000"
TRANSFERS = [f"{route}_{kib}" for kib in (16, 64, 256, 1024, 4096) for route in ("mapped", "copied")]
SHAPES = "new_shapes", "new_shapes_without_replay"
CONTENDED_POOLS = [(f"pool_{threads}", f"pool_behind_mutex_{threads}") for threads in (2, 200)]
GROWTHS = [(f"{work}_plans_1000", f"{work}_plans_10000") for work in ("record", "clone")]
GROWTHS += [("clones_5000", "clones_50000")]
LOADS = "load_only", "load_host_mib"
Figures = dict[str, Figure]


def ours(model: str) -> Worker:
    return Worker(STAGE / "bin/bench_models", STAGE / "models" / model)


def in_executorch(model: str, *, is_stock: bool, graphs: bool = False) -> Worker:
    stock = package_folders("executorch")[0] / "lib/libexecutorch_backend_cuda.so"
    return Worker(
        STAGE / "bin/bench_executorch",
        STAGE / "models" / model,
        *["graphs"] * graphs,
        preload=stock if is_stock else None,
    )


def each(worker: Worker, *contenders: str) -> dict[str, tuple[Worker, str]]:
    return {contender: (worker, contender) for contender in contenders}


def once(worker: Worker, contender: str) -> Figure:
    value = worker.sample(contender, 1)[0]
    return Figure(value, value)


def measure_program(name: str) -> Figures:
    model = f"et16-{name}"
    with (
        ours(model) as native,
        in_executorch(model, is_stock=False) as adapter,
        in_executorch(model, is_stock=True) as stock,
        in_executorch(model, is_stock=True, graphs=True) as graphs,
    ):
        # GPU memory is read for the whole device, so every worker must have its context first.
        for worker in (native, adapter, stock, graphs):
            worker.sample("ready", 0)
        figures = {"gpu_mib": once(native, "gpu_mib"), "stock_graphs_gpu_mib": once(graphs, "gpu_mib")}
        figures |= race({"load": (native, "load"), "stock_load": (stock, "load")}, 1)
        peers = {"adapter": (adapter, "host"), "stock": (stock, "host"), "stock_graphs": (graphs, "host")}
        on_device = each(native, *ON_DEVICE, "prepared", "bare_graph")
        figures |= race(each(native, "host") | on_device | peers, PROGRAMS[name])
        return figures | (race(each(native, *THREADS), 1) if name == "encoder" else {})


def measure_first_load(name: str) -> Figures:
    """Each sample needs a new process. All have their contexts before the first is timed."""
    model = f"et16-{name}"
    with ExitStack() as stack:
        pairs = [
            [stack.enter_context(it) for it in (ours(model), in_executorch(model, is_stock=True))] for _ in range(5)
        ]
        for worker in itertools.chain(*pairs):
            worker.sample("ready", 0)
        native, stock = zip(*([worker.sample("load", 1)[0] for worker in pair] for pair in pairs), strict=True)
    return {"load": Figure.of(native), "stock_load": Figure.of(stock)}


def build_pytorch_worker() -> Path:
    torch, worker = package_folders("torch")[0], STAGE / "bin/bench_pytorch"
    cuda = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    if not worker.exists():
        headers = [f"-isystem{folder}/include" for folder in (torch, cuda)]
        libraries = [f"-L{torch}/lib", f"-Wl,--no-as-needed,--allow-shlib-undefined,-rpath,{torch}/lib"]
        libraries += ["-ltorch", "-ltorch_cpu", "-ltorch_cuda", "-lc10", "-lc10_cuda", f"-L{cuda}/lib64", "-lcudart"]
        subprocess.run(
            ["c++", "-std=c++20", "-O2", *headers, f"{STAGE}/benches/pytorch.cpp", "-o", str(worker), *libraries],
            check=True,
        )
    return worker


def in_pytorch(model: str) -> Worker:
    return Worker(build_pytorch_worker(), STAGE / "models" / model)


def measure_package(name: str) -> Figures:
    with ours(f"pt2default-{name}") as native, in_pytorch(f"pt2default-{name}") as pytorch:
        return race(each(native, "device", "bare_graph") | {"pytorch": (pytorch, "device")}, 132)


def measure_primitives(_: str) -> Figures:
    with Worker(STAGE / "bin/bench_primitives") as native, in_pytorch("pt2default-mlp") as pytorch:
        # Or PyTorch would still be starting, on the same cores and GPU, while the launches are timed.
        pytorch.sample("ready", 0)
        return (
            # These differ by less than the processor's speed drifts, so their turns are short and many.
            race(each(native, *LAUNCHES), 8, rounds=200)
            | race(each(native, *POOLS) | each(pytorch, "caching_allocator"), 40, rounds=200)
            | race(each(native, *CHURNS), 8)
            | race(each(native, *TRANSFERS, "empty_kernel_in_graph"), 40)
        )


def measure_shapes(_: str) -> Figures:
    with ours("et16-dynamic") as native:
        return race(each(native, *SHAPES), 132)


def measure_scaling(_: str) -> Figures:
    with Worker(STAGE / "bin/bench_scaling", STAGE / "models") as native:
        pairs = CONTENDED_POOLS + GROWTHS
        return {title: it for pair in pairs for title, it in race(each(native, *pair), 1, rounds=7).items()}


def measure_weights(name: str) -> Figures:
    with ours(f"et16-{name}") as native:
        return {"weight_mib": once(native, "weight_mib")} | race(each(native, *LOADS), 1, rounds=7)


GROUPS = {
    **{name: (measure_program, name) for name in PROGRAMS},
    **{f"first-{name}": (measure_first_load, name) for name in PROGRAMS},
    **{f"default-{name}": (measure_package, name) for name in ("mlp", "encoder")},
    "primitives": (measure_primitives, ""),
    "shapes": (measure_shapes, ""),
    "scaling": (measure_scaling, ""),
    **{f"weights-{name}": (measure_weights, name) for name in ("decoder", "minilm")},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--json", type=Path, help="also write the figures here, for chart.py")
    arguments = parser.parse_args()
    keep_to_near_cores()

    figures: Figures = {}
    failures = 0
    for group in arguments.groups or GROUPS:
        measure, name = GROUPS[group]
        try:
            measured = measure(name)
        except (RuntimeError, OSError, subprocess.CalledProcessError) as failure:
            print(f"{group}: not measured: {failure}", flush=True)
            failures += 1
            continue
        for title, figure in measured.items():
            figures[f"{group}/{title}"] = figure
            print(f"{group}/{title}".ljust(36), f"median {figure.median:10.3f}  p99 {figure.p99:10.3f}", flush=True)
    if arguments.json:
        arguments.json.write_text(
            json.dumps({title: dataclasses.asdict(it) for title, it in figures.items()}, indent=1)
        )
    print("\nFigures are microseconds, or MiB where their name says so.\n")
    failures += report({title: figure.median for title, figure in figures.items()})
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
