"""Draw a chart of docs/performance.md from the figures that `run.py --json` or the zoo wrote."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from targets import PROGRAMS

BARS = {
    "stock": ("ExecuTorch 1.6", "#bbbbbb"),
    "stock_graphs": ("with its graph option", "#888888"),
    "adapter": ("with devbound's backend", "#7fb2dc"),
    "host": ("devbound's C interface", "#1f6fb2"),
}


def draw_calls(figures: dict[str, Any]) -> Figure:
    figure, axes = plt.subplots(figsize=(8, 3), layout="constrained")
    for place, (key, (label, colour)) in enumerate(BARS.items()):
        times = [figures[f"{name}/{key}"]["median"] / figures[f"{name}/bare_graph"]["median"] for name in PROGRAMS]
        axes.bar([index + (place - 1.5) / 5 for index in range(len(PROGRAMS))], times, 0.19, label=label, color=colour)
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(range(len(PROGRAMS)), PROGRAMS)
    axes.set_ylabel("time of a call / bare graph")
    axes.legend(frameon=False)
    return figure


def draw_zoo(figures: dict[str, Any]) -> Figure:
    timed = {name: figure["microseconds"] for name, figure in figures.items() if figure.get("microseconds")}
    speeds = sorted((times.get("graph", times["pytorch"]) / times["devbound"], name) for name, times in timed.items())
    figure, axes = plt.subplots(figsize=(8, 1 + len(speeds) / 5), layout="constrained")
    bars = axes.barh([name for _, name in speeds], [speed for speed, _ in speeds], color=BARS["host"][1])
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.margins(x=0.1, y=0.01)
    axes.axvline(1, color="black", linewidth=0.6)
    axes.set_xlabel("times faster than PyTorch in a CUDA graph")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("chart", type=Path)
    arguments = parser.parse_args()
    figures = json.loads(arguments.figures.read_text())
    plt.rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
    is_zoo = any("microseconds" in figure for figure in figures.values())
    (draw_zoo if is_zoo else draw_calls)(figures).savefig(arguments.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
