"""Times requests through the C interface, with benches/traffic.cpp."""

import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import exporting
import torch
from traffic_models import DECODER_LAYERS, TRAFFIC, Sizes
from traffic_passes import Figure, Job, farthest

TOKENS = range(3, 600)
MANY_SHAPES = 20_000


def flat_sizes(name: str, sizes: Sizes) -> Sizes:
    """Those of all inputs."""
    match len(sizes), TRAFFIC[name].dimensions[0]:
        case 1, _:
            return 1, *sizes
        case _, 0:
            return sizes * 2
        case _:
            return 1, 3, *sizes


def cold_caches(folder: str) -> dict[str, str]:
    return {"DEVBOUND_CACHE": f"{folder}/devbound", "CUDA_CACHE_PATH": f"{folder}/driver"}


def time_calls(stage: Path, file: Path, mode: str, calls: Iterable[Sequence[int]], *files: Path) -> Figure:
    """Only the ideal may use the caches on disk. The `files` are for the inputs' values and the answers' sketches."""
    lines = "".join(" ".join(map(str, call)) + "\n" for call in calls)
    with tempfile.TemporaryDirectory() as caches:
        environment = os.environ | ({} if mode == "ideal" else cold_caches(caches))
        command = [str(stage / "bin/bench_traffic"), str(file), mode, *map(str, files)]
        figure: Figure = json.loads(subprocess.check_output(command, input=lines, text=True, env=environment))
        return figure


def through_c(job: Job) -> Figure:
    traffic, references, answers = TRAFFIC[job.name], job.kept("sketches"), job.path_of("answers")

    def checked(mode: str, values: str, numbers: Sequence[int]) -> Figure:
        calls = [flat_sizes(job.name, job.requests[number]) for number in numbers]
        figure = time_calls(job.stage, job.file, mode, calls, job.path_of(values), answers)
        exact = [sketch for number in numbers for sketch in references[number]]
        ours = torch.frombuffer(bytearray(answers.read_bytes()), dtype=traffic.output_type)
        return figure | {"difference": farthest([list(ours.split([len(it) for it in exact]))], [exact])}

    modes = {"cold": "cold", "prepared": traffic.to_prepare(), "threads": "threads"}
    figure = {name: checked(mode, "values", range(len(job.requests))) for name, mode in modes.items()}
    return figure | {"ideal": checked("ideal", "sample", job.sample())}


def other_figures(stage: Path, out: Path) -> dict[str, float]:
    def run(name: str, mode: str, calls: Iterable[Sequence[int]]) -> Figure:
        return time_calls(stage, exporting.model_file(out / name), mode, calls)

    def mean(name: str, mode: str, calls: Iterable[Sequence[int]]) -> float:
        return float(statistics.mean(run(name, mode, calls)["times"]))

    steps = [(1, 1, *(1, 3, length, 64) * 2 * DECODER_LAYERS) for length in TOKENS]
    image = [(1, 3, 224, 224)]
    texts = sorted(
        ((batch, length) * 2 for batch in range(2, 2048) for length in range(2, 513)), key=lambda it: it[0] * it[1]
    )
    # The largest come first, so that only the number of shapes grows.
    mib = run("minilm_f16", "cold", reversed(texts[:MANY_SHAPES]))["mib"]
    return {
        "A token with a static cache, prepared, µs": mean("llama_decode_bf16", "ideal", [(1, 1, 1)]),
        "With a growing cache, cold": mean("growing_cache", "cold", steps),
        "With its range prepared": mean("growing_cache", f"input1[2] = {TOKENS[0]}..{TOKENS[-1]}", steps),
        "ResNet-50, µs": mean("resnet50_f16", "ideal", image),
        "A selection by mask": mean("selection", "ideal", [(1, 1000)]),
        "Both in one model": mean("resnet50_and_selection", "ideal", image),
        "MiB for MiniLM after 2,000 shapes": mib[1],
        f"After {MANY_SHAPES:,}": mib[-1],
    }
