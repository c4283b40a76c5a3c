#!/usr/bin/env python3
"""Makes the test models whose names start with `exported-`, in the folder that is named: fixtures.py OUT"""

import json
import sys
from pathlib import Path

import torch
from torch.export import Dim

import archives
import devbound
import modules
import simulated_gpu
import tiny_models
from cases import Call, Model, write_cases
from devbound._recipes.text import TextDecoder

SLOTS, CONTEXT = 4, 40
PROMPTS = [[5], [7, 8, 9], list(range(10, 44)), [3, 4], [60, 1, 61, 17, 33], [90] * 7]


def windows(folder: Path) -> None:
    module, scales = modules.WholeWindows(), torch.randn(3)
    calls = [Call((torch.randn(*shape), scales)) for shape in [(40, 6), (16, 1), (72, 5)]]
    write_cases(Model(module, [*calls, Call((torch.randn(43, 6), scales), verdict="refused")]), folder)
    shapes = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, {0: Dim.DYNAMIC}]
    devbound.export(module, folder / "model.pt2", [it.cuda() for it in calls[0].inputs], dynamic_shapes=shapes)


def decoder(folder: Path) -> None:
    """answers.json has transformers' greedy tokens for each prompt, up to a stop token or the end of the cache."""
    source = folder.with_name("tiny-llama")
    model = tiny_models.decoder(source)
    devbound.export_pretrained(source, folder / "model.pt2", max_batch=SLOTS, max_length=CONTEXT)
    answers = [{"prompt": it, "tokens": tiny_models.greedy(model, it, CONTEXT + 1 - len(it))} for it in PROMPTS]
    (folder / "answers.json").write_text(json.dumps(answers))

    eager, tensor = TextDecoder(model, SLOTS, CONTEXT), torch.tensor
    steps = [
        ("prefill", (tensor([[7, 8, 9]]), tensor([0]))),
        ("prefill", (tensor([[5, -1]]), tensor([1]))),
        ("decode", (tensor([11, 12]), tensor([3, 1]))),
        ("decode", (tensor([13]), tensor([4]))),
    ]
    calls = [Call(inputs, name, outputs=tuple(getattr(eager, name)(*inputs).values())) for name, inputs in steps]
    write_cases(Model(eager, calls), folder)


if __name__ == "__main__":
    simulated_gpu.install_if_simulated()
    for make in (windows, decoder):
        folder = Path(sys.argv[1], f"exported-{make.__name__}")
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        with torch.no_grad():
            make(folder)
        archives.pack(folder, folder.with_suffix(".tar.xz"))
