#!/usr/bin/env python3
"""Exports the zoo, checks devbound's answers and times it beside PyTorch. docs/performance.md has the method."""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import worker

# How many times faster than PyTorch in a CUDA graph devbound must be.
LEAST_SPEED, LEAST_MEAN_SPEED = 0.98, 1.5
# A decoder's figure holds at each of its positions, unless one is named.
LEAST_SPEEDS: dict[str | tuple[str, int | None], float] = {
    "bert_f16": 1.2,
    "minilm_f32": 1.2,
    "t5_f32": 1.2,
    "resnet50_f16": 1.45,
    "resnet50_batch64_f16": 1.35,
    "bert_large_batch32_f16": 1.2,
    "hifigan_f32": 1.7,
    **dict.fromkeys(("vit_bf16", "gpt2_f16", "dinov2_batch16_f16", "efficientnet_f16"), 1.25),
    "llama_decode_bf16": 3.0,
    "llama_1b_decode_bf16": 2.2,
    ("llama_1b_decode_bf16", 4000): 1.9,
    "qwen3_8b_4_layers_decode_bf16": 1.5,
    "llama_1b_4_layers_batch16_decode_bf16": 1.8,
    "mixtral_bf16": 1.5,
    "sampler_f32": 1.0,
}
MOST_COLD_MS = 30_000
# How much later than PyTorch it may start. A start happens once, so no user feels this.
SPARE_START_MS = 5
PROGRAMS = "vit_bf16-pte", "llama_decode_bf16-pte", "int4_weights-pte"


def receive(connection: Connection) -> Any:
    """`None` if the worker has failed."""
    with suppress(EOFError):
        return connection.recv()


def measure(options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """Models are exported and checked side by side, and then timed one at a time."""
    processes = multiprocessing.get_context("spawn")
    cores, workers = processes.Semaphore(options.jobs), {}
    for name in options.names:
        workers[name], theirs = processes.Pipe()
        processes.Process(target=worker.serve, args=(name, options, cores, theirs), daemon=True).start()
        theirs.close()
    figures: dict[str, dict[str, Any]] = {name: {} for name in workers}
    ready = {}
    for name, connection in workers.items():
        if (worst := receive(connection)) is None:
            print(f"{name}: failed; see {worker.log_file(name, options)}", file=sys.stderr)
        else:
            print(f"{name}: {'checked' if worst else 'ready'}", file=sys.stderr)
            figures[name], ready[name] = worst, connection
    for name, connection in ready.items():
        connection.send("time")
        figures[name] |= receive(connection) or {}
        # A run that is cut short keeps what it has.
        (options.out / "figures.json").write_text(json.dumps(figures, indent=2))
    return figures


def speed(times: dict[str, float], runner: str = "devbound") -> float:
    return times.get("graph", times["pytorch"]) / times[runner]


def title(name: str, position: int | None) -> str:
    return f"`{name}`" if position is None else f"`{name}` at {position:,}"


def report_model(name: str, figure: dict[str, Any]) -> list[str]:
    """Prints its row, or one for each position of a decoder, and returns what was missed."""
    misses = []
    errors = [f"{figure[key]:.1e}" if key in figure else "" for key in ("error", "pytorch_error")]
    reading = f"{figure['weight_bytes'] / figure['bytes_per_microsecond']:,.0f}" if "weight_bytes" in figure else ""
    for position, times in figure.get("positions", [(None, figure["microseconds"])]):
        cells = [f"{times[runner]:,.0f}" if runner in times else "" for runner in ("pytorch", "graph", "devbound")]
        cells += reading, f"{speed(times):.2f}" if times else "", *errors
        print(f"| {title(name, position)} | {' | '.join(cells)} |")
        least = LEAST_SPEEDS.get((name, position), LEAST_SPEEDS.get(name, LEAST_SPEED))
        if times and speed(times) < least:
            misses.append(
                f"{title(name, position)} is only {speed(times):.3f} times as fast as in PyTorch, not {least}"
            )
    if not figure.get("share_of_allowed", 0) <= 1:
        misses.append(f"{name} is too far from the reference: {figure['where']}")
    return misses


def report(figures: dict[str, dict[str, Any]]) -> list[str]:
    """Prints the table, and returns what was missed."""
    misses = []
    print("| Model | PyTorch | In a graph | devbound | Reading the weights | Times faster | Error | PyTorch's error |")
    print("|---|" + "--:|" * 7)
    for name, figure in figures.items():
        misses += report_model(name, figure) if "microseconds" in figure else [f"{name} failed"]
    if rates := [figure["bytes_per_microsecond"] for figure in figures.values() if "weight_bytes" in figure]:
        print(f"\nThe GPU reads {statistics.median(rates) / 1e6:.2f} TB/s")
    timed = [figure["microseconds"] for figure in figures.values() if figure.get("microseconds")]
    ratios = [speed(times) for times in timed]
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nGeometric mean of the ratios: {mean:.2f}")
        if len(ratios) == len(all_names()) - len(PROGRAMS) and mean < LEAST_MEAN_SPEED:
            misses.append(f"the geometric mean is only {mean:.3f}")
        for runner in filter(lambda runner: runner.startswith("without"), timed[0]):
            print(f"The same {runner}: {statistics.geometric_mean(speed(times, runner) for times in timed):.3f}")
    return misses


def report_executorch(figures: dict[str, dict[str, Any]]) -> list[str]:
    """Prints the table of decoders in ExecuTorch's Python runtime, and returns what was missed."""
    misses, backends = [], ("stock", "stock_graphs", "devbound")
    timed = {name: figure["executorch"] for name, figure in figures.items() if figure.get("executorch") is not None}
    if timed:
        print("\n| Model | Stock ExecuTorch | With its graphs | With devbound's backend |\n|---|" + "--:|" * 3)
    for name, times in timed.items():
        print(f"| `{name}` | {' | '.join(f'{times[it]:,.0f}' if it in times else '' for it in backends)} |")
        misses += [f"{name} failed on ExecuTorch's backend {it}" for it in backends if it not in times]
    return misses


def report_costs(figures: dict[str, dict[str, Any]]) -> list[str]:
    """Prints the table, and returns what was missed."""
    misses = []
    print("\n| Model | PyTorch's start, ms | devbound's | With cold caches | PyTorch's MiB | devbound's |")
    print("|---|" + "--:|" * 5)
    for name, costs in ((name, figure["costs"]) for name, figure in figures.items() if figure.get("costs")):
        cells = [costs[key] for key in ("pytorch_ms", "devbound_ms", "cold_ms", "pytorch_mib", "devbound_mib")]
        print(f"| `{name}` | {' | '.join(f'{cell:,.0f}' for cell in cells)} |")
        limits = {
            "devbound_ms": costs["pytorch_ms"] + SPARE_START_MS,
            "cold_ms": MOST_COLD_MS,
            "devbound_mib": costs["pytorch_mib"],
        }
        misses += [
            f"{name}: {key} is {costs[key]:.1f}, above {most:.1f}" for key, most in limits.items() if costs[key] > most
        ]
    return misses


def report_guards(figures: dict[str, dict[str, Any]]) -> None:
    costs = {name: figure["costs"] for name, figure in figures.items() if "guards_ms" in figure.get("costs", {})}
    print("\n| Model | Guards add to a call | And to a load, ms |\n|---|--:|--:|")
    for name, cost in costs.items():
        print(f"| `{name}` | {cost['guards_ratio'] - 1:.1%} | {cost['guards_ms']:.1f} |")
    print(f"\nGeometric mean: {statistics.geometric_mean(cost['guards_ratio'] for cost in costs.values()) - 1:.2%}")


def all_names() -> list[str]:
    import others
    from exporting import MODELS

    return [*(name for name in MODELS if name not in others.NAMES), *PROGRAMS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="a model, with -pte for ExecuTorch's format; by default all"
    )
    parser.add_argument("--stage", type=Path, required=True, help="what `make stage PROFILE=release` has built")
    parser.add_argument("--out", type=Path, required=True, help="for models, logs and figures; a model there is kept")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="models to export and check side by side")
    parser.add_argument("--limit", type=int, default=1200, help="seconds for one model's export and checks")
    parser.add_argument("--pack", action="store_true", help="also archive each model without its seeded weights")
    parser.add_argument("--profile", action="store_true", help="write each model's kernels to NAME.profile.txt")
    parser.add_argument("--passes", action="store_true", help="also time each model with each pass turned off")
    parser.add_argument("--guards", action="store_true", help="also measure what guarding indices costs")
    parser.add_argument("--kernels", action="store_true", help="instead check and time the kernels that devbound emits")
    parser.add_argument("--no-starts", action="store_true", help="leave out the slow table of starts and memory")
    parser.add_argument("--no-checks", action="store_true", help="do not compare the answers with the reference")
    options = parser.parse_args()
    options.names = options.names or all_names()
    options.stage, options.out = options.stage.resolve(), options.out.resolve()
    figures = measure(options)
    (options.out / "figures.json").write_text(json.dumps(figures, indent=2))
    if options.kernels:
        import emitted

        sys.exit("\n".join(emitted.report(figures)) or None)
    misses = report(figures) + report_executorch(figures)
    if not options.no_starts:
        misses += report_costs(figures)
    if options.guards:
        report_guards(figures)
    sys.exit("\n".join(misses) or None)


if __name__ == "__main__":
    main()
