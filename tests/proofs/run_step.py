"""Makes one random model's calls through devbound, and judges each against eager PyTorch on the CPU."""

import copy
import json
import re
import time
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

import devbound
import torch
from random_models import Call, Part, RandomModel, Tensors, read_calls
from torch import Tensor
from transfers import for_call, from_call

PROOF = re.compile("would (read|write|overflow|get a size|go over)|divides by")
# What devbound says of a call that it will not make. Any other error is a failure.
REFUSALS = (
    devbound.TensorMismatchError,
    devbound.InvalidArgumentError,
    devbound.UnsupportedError,
    devbound.ModelError,
    devbound.BadIndexError,
)
# As a share of the largest value, for the coarsest type among a part's inputs.
TOLERANCES = {torch.bfloat16: 4e-2, torch.float16: 5e-3}
USUAL_TOLERANCE = 2e-4


def gist(error: Exception) -> str:
    """The message without what differs from call to call."""
    start = re.split(r", or |; declare|\. |\n", str(error).removeprefix("Model.__call__: "))[0]
    general = re.sub(r"\w+ \[[^]]*\]", "TENSOR", start)
    return re.sub(r"\d+", "N", re.sub(r"\S*\.pt2|triton_\w+", "NAME", general))[:200]


def in_eager(model: RandomModel, inputs: list[Tensors]) -> list[Tensor] | None:
    try:
        return [part(*own) for part, own in zip(model.parts, inputs, strict=True)]
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
        return None


def difference(part: Part, inputs: Tensors, actual: Tensor, expected: Tensor) -> str | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"gives {actual.dtype} {list(actual.shape)} for {expected.dtype} {list(expected.shape)}"
    tolerance = max(TOLERANCES.get(it.dtype, USUAL_TOLERANCE) for it in inputs) * expected.is_floating_point()

    def count_wrong(reference: Tensor) -> int:
        finite = reference[reference.isfinite()].double().abs()
        allowed = tolerance * max(float(finite.max()) if finite.numel() else 0, 1)
        return int((~torch.isclose(actual.double(), reference.double(), 0, allowed, equal_nan=True)).sum())

    wrong = count_wrong(expected)
    if wrong and tolerance:
        # Eager rounds after each operation and a generated kernel does not, so a long sum may be nearer the truth.
        wide = [it.double() if it.is_floating_point() else it for it in inputs]
        wrong = min(wrong, count_wrong(copy.deepcopy(part).double()(*wide)))
    return f"has {wrong} of {actual.numel()} elements wrong" if wrong else None


def judge_refusal(call: Call, eager_accepts: bool, error: Exception) -> str:
    is_valid = eager_accepts and call.suits_export
    if not PROOF.search(str(error)):
        return f"{'valid' if is_valid else 'invalid'} calls refused: {gist(error)}"
    if not is_valid:
        return "invalid calls refused by a proof"
    if not call.suits_compiler:
        return "calls refused by a proof, outside what Inductor assumed"
    return "WRONG: valid calls refused by a proof"


def judge_answer(call: Call, problems: list[str]) -> str:
    if not problems:
        return "calls that agree with eager"
    if not call.suits_export:
        return "calls that differ, outside torch.export's guards"
    return (
        "WRONG: calls that differ from eager"
        if call.suits_compiler
        else "calls that differ, outside what Inductor assumed"
    )


def changed_parts(model: RandomModel, call: Call) -> str:
    pairs = zip(model.parts, call.shapes, strict=True)
    return "; ".join(
        f"{part.description} on {own}" for part, own in pairs if own != part.shapes_for(part.example_sizes)
    )


def load(folder: Path, options: Namespace) -> devbound.Model:
    declarations = (folder / "declarations.txt").read_text()
    return devbound.load(
        folder / "model.pt2", 0, precision="strict", declarations=declarations, allow_sizes_below_2=options.below_2
    )


def arguments(inputs: list[Tensors]) -> list[Any]:
    return [for_call(tensor) for own in inputs for tensor in own]


def run(folder: Path, options: Namespace) -> Counter[str]:
    """Leaves the accepted calls in the folder, for `replay`."""
    deadline = time.monotonic() + options.timeout * 0.7
    model, calls = read_calls(folder)
    verdicts: Counter[str] = Counter()
    accepted: dict[int, list[Any]] = {}
    (folder / "accepted.json").unlink(missing_ok=True)
    try:
        compiled = load(folder, options)
    except devbound.UnsupportedError as error:
        print(error)
        return Counter([f"models refused: {gist(error)}"])
    for call in calls:
        if time.monotonic() > deadline:
            verdicts["calls left out for lack of time"] += 1
            continue
        print(f"call {call.seed}: {changed_parts(model, call)}", flush=True)
        inputs = model.values_for(call.shapes, call.seed)
        expected = in_eager(model, inputs)
        try:
            outputs = [from_call(output) for output in compiled(*arguments(inputs))]
        except REFUSALS as error:
            verdict, details = judge_refusal(call, expected is not None, error), [str(error)]
        else:
            accepted[call.seed] = [(list(it.shape), str(it.dtype).removeprefix("torch.")) for it in outputs]
            verdict, details = "calls accepted that eager rejects", []
            if expected is not None:
                results = zip(model.parts, inputs, outputs, expected, strict=True)
                details = [f"{it[0].description} {problem}" for it in results if (problem := difference(*it))]
                verdict = judge_answer(call, details)
        print(f"    {verdict}", *details, sep="\n    ")
        verdicts[verdict] += 1
    (folder / "accepted.json").write_text(json.dumps(accepted))
    return verdicts


def replay(folder: Path, options: Namespace) -> Counter[str]:
    """PyTorch's cache must be off, so that each input and output is an allocation whose ends the sanitizer knows."""
    deadline = time.monotonic() + options.timeout * 0.7
    model, calls = read_calls(folder)
    accepted = json.loads((folder / "accepted.json").read_text())
    compiled = load(folder, options)
    verdicts: Counter[str] = Counter()
    # Those outside the guards are the likeliest to stray, so they come first.
    for call in sorted((it for it in calls if str(it.seed) in accepted), key=lambda it: it.suits_compiler):
        if time.monotonic() > deadline:
            verdicts["calls left out for lack of time"] += 1
            continue
        print(f"call {call.seed}: {changed_parts(model, call)}", flush=True)
        outputs = accepted[str(call.seed)]
        out = tuple(for_call(torch.empty(shape, dtype=getattr(torch, dtype))) for shape, dtype in outputs)
        compiled(*arguments(model.values_for(call.shapes, call.seed)), out=out)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        verdicts["calls replayed"] += 1
    return verdicts
