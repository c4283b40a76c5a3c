"""A model with the calls to make on it, and the `cases.json` that records what eager PyTorch answers."""

import copy
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Call:
    inputs: tuple[Tensor, ...]
    method: str = "forward"
    verdict: Literal["refused", "may_be_refused"] | None = None
    # Where eager PyTorch cannot give them.
    outputs: tuple[Tensor, ...] | None = None


@dataclass(frozen=True)
class Model:
    """The first call of each method is also its example for the exporter."""

    module: nn.Module
    calls: Sequence[Call]
    dynamic_shapes: tuple[dict[int, Any], ...] | None = None
    is_random: bool = False
    needs_strict_export: bool = False

    def examples(self) -> dict[str, tuple[Tensor, ...]]:
        return {call.method: call.inputs for call in reversed(self.calls)}


def calls(inputs: Iterable[Tensor | tuple[Tensor, ...]]) -> list[Call]:
    return [Call(as_tuple(each)) for each in inputs]


def as_tuple(value: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (value,) if isinstance(value, Tensor) else tuple(value)


def raw_bytes(tensor: Tensor) -> bytes:
    """The elements in row-major order, bit for bit."""
    packed = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
    return packed.view(torch.uint8).numpy().tobytes()


def read_tensor(folder: Path, entry: dict[str, Any]) -> Tensor:
    dtype = getattr(torch, entry["dtype"])
    data = bytearray((folder / entry["file"]).read_bytes())
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.reshape(entry["shape"])


def write_cases(model: Model, folder: Path) -> None:
    def store(prefix: str, tensors: Sequence[Tensor]) -> list[dict[str, Any]]:
        entries = []
        for index, tensor in enumerate(tensors):
            file = f"{prefix}{index}.bin"
            (folder / file).write_bytes(raw_bytes(tensor))
            entries.append({"file": file, "dtype": str(tensor.dtype).split(".")[1], "shape": list(tensor.shape)})
        return entries

    module = copy.deepcopy(model.module)
    cases = []
    for number, call in enumerate(model.calls):
        arguments = [tensor.clone() for tensor in call.inputs]
        case: dict[str, Any] = {"inputs": store(f"call{number}_in", call.inputs)}
        if call.verdict != "refused":
            outputs = call.outputs or as_tuple(getattr(module, call.method)(*arguments))
            case["outputs"] = store(f"call{number}_out", outputs)
        if call.verdict:
            case[call.verdict] = True
        if call.method != "forward":
            case["method"] = call.method
        if not all(map(torch.equal, arguments, call.inputs)):
            case["inputs_after"] = store(f"call{number}_after", arguments)
        if model.is_random:
            case["random"] = True
        cases.append(case)
    (folder / "cases.json").write_text(json.dumps(cases))
