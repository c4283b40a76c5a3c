#!/usr/bin/env python3
"""Compares devbound's operators with PyTorch's on a GPU, over seeded random shapes, strides and options."""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import attention_calls  # noqa: F401
import complex_calls  # noqa: F401
import devbound
import image_calls  # noqa: F401
import other_calls  # noqa: F401
import product_calls  # noqa: F401
import proxy
import statistics_calls  # noqa: F401
import torch
from bridge import DECLARED, Bridge, Imports
from cases import raw_bytes
from drawing import DEVICE, FAMILIES, Call, Draw
from torch import Tensor
from torch._subclasses.fake_tensor import DynamicOutputShapeException, FakeTensor, FakeTensorMode
from torch.utils._pytree import tree_map_only

# As a share of the largest value: a few units in its last place, and more where sums are long.
TOLERANCES = {1: 0.13, 2: 0.0, 4: 4e-6, 8: 1e-12}
TOLERANCES_16 = {torch.float16: 3e-3, torch.bfloat16: 2e-2}


def import_name(operator: Any) -> str:
    return "cuda_" + operator.__name__.removesuffix(".default").replace(".", "_")


def in_header_order(call: Call) -> Iterator[Any]:
    """With defaults, and with the output first."""
    given = call.keywords | {
        it.name: value for it, value in zip(call.operator._schema.arguments, call.arguments, strict=False)
    }
    for parameter in sorted(call.operator._schema.arguments, key=lambda parameter: not parameter.is_out):
        yield given.get(parameter.name, parameter.default_value)


def tensors_of(results: Any) -> list[Tensor | None]:
    return [it for it in (results if isinstance(results, tuple) else [results]) if it is None or torch.is_tensor(it)]


def assumed_strides(call: Call) -> list[Tensor | None] | None:
    """What the compiler takes the results to be on a GPU, unless their sizes depend on the data."""
    if not call.has_meta:
        return None
    mode = FakeTensorMode()

    def faked(tensor: Tensor) -> Tensor:
        storage = torch.empty(tensor.untyped_storage().nbytes() // tensor.itemsize, dtype=tensor.dtype, device="meta")
        view = storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return FakeTensor(mode, view, torch.device("cuda:0"))

    arguments, keywords = tree_map_only(Tensor, faked, (call.arguments, call.keywords))
    with mode, suppress(DynamicOutputShapeException):
        return tensors_of(call.operator(*arguments, **keywords))
    return None


def telling(shape: torch.Size, strides: Any) -> list[int]:
    return [] if 0 in shape else [stride for size, stride in zip(shape, strides, strict=True) if size > 1]


def difference(actual: Tensor, expected: Tensor, call: Call) -> str | None:
    if call.operator.is_view or not (expected.is_floating_point() or expected.is_complex()):
        return None if raw_bytes(actual) == raw_bytes(expected) else "the values differ"
    size = expected.real.itemsize if expected.is_complex() else expected.itemsize
    tolerance = max(call.tolerance, TOLERANCES[size], TOLERANCES_16.get(expected.dtype, 0))
    actual, expected = (
        torch.view_as_real(it.to(torch.complex128)) if it.is_complex() else it.double() for it in (actual, expected)
    )
    finite = expected[expected.isfinite()].abs()
    # A row that is hidden by the lowest number has a log sum near that number, which says nothing of the others.
    ordinary = finite[finite < 1e4] if len(call.compared) == 2 and call.tolerance else finite
    largest = float(ordinary.max()) if ordinary.numel() else 0.0
    wrong = ~torch.isclose(actual, expected, rtol=tolerance, atol=tolerance * largest, equal_nan=True)
    if not wrong.any():
        return None
    return f"{int(wrong.sum())} of {wrong.numel()} differ, first {actual[wrong][0]:.6g} for {expected[wrong][0]:.6g}"


def judge(library: Path, call: Call) -> str:
    name, values = import_name(call.operator), list(in_header_order(call))
    bridge = Bridge(library, None if name in DECLARED else proxy.node(call.operator, values))

    def run(imports: Imports) -> dict[int, tuple[Tensor, list[int]]]:
        if name in DECLARED:
            results = imports.prepare(name, iter(values))()
        else:
            results = imports.call_proxy(values, len(call.operator._schema.returns))
        return {number: imports.download(results[number]) for number in call.compared}

    ours = refusal = None
    try:
        ours = bridge.run(run)
    except devbound.Error as error:
        refusal = str(error)
    try:
        theirs, assumed = tensors_of(call.operator(*call.arguments, **call.keywords)), assumed_strides(call)
        # Some of PyTorch's kernels leave the error of an empty launch for the next one to find.
        torch.ones(1, device=DEVICE)
    except (RuntimeError, ValueError, AssertionError, IndexError):
        return "not in PyTorch"
    if any(theirs[number] is None for number in call.compared):
        return "not in PyTorch"
    if call.by_definition:
        theirs[0] = call.by_definition()
    if ours is None:
        return "refused" if call.may_refuse and call.may_refuse in str(refusal) else f"WRONG: {refusal}"
    for number, (actual, strides) in ours.items():
        expected = theirs[number]
        like = assumed[number] if assumed else expected
        assert expected is not None and like is not None
        if (actual.dtype, actual.shape) != (like.dtype, like.shape):
            return f"WRONG: result {number} is {describe(actual)}, not {describe(like)}"
        if (assumed or torch.cuda.is_available()) and telling(like.shape, strides) != telling(
            like.shape, like.stride()
        ):
            return f"WRONG: result {number} has strides {strides}, not {like.stride()}; ATen's are {expected.stride()}"
        actual, expected = (call.defined(number, it) for it in (actual, expected.cpu()))
        if problem := difference(actual, expected.reshape(actual.shape), call):
            return f"WRONG: in result {number}, {problem}"
    return "equal to the definition" if call.by_definition else "equal"


def describe(value: Any) -> str:
    if not torch.is_tensor(value):
        return str(value)
    return f"{str(value.dtype)[6:]}{list(value.shape)}@{list(value.stride())}+{value.storage_offset()}".replace(" ", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="model_bridge.so or model_bridge_libraries.so")
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"any of {', '.join(FAMILIES)}; by default all")
    parser.add_argument("--calls", type=int, default=200, help="for each family")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--reference", action="store_true", help="do without cuBLASLt and cuDNN")
    options = parser.parse_intermixed_args()
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    preferences = ["reference"] if options.reference else ["own", "library"]
    # It keeps the GPU and its kernels between the calls' loads.
    _first = Bridge(options.library)

    is_wrong = False
    for name in options.families or FAMILIES:
        verdicts: Counter[str] = Counter()
        for seed in range(options.first_seed, options.first_seed + options.calls):
            torch.manual_seed(seed)
            call, preference = FAMILIES[name](Draw(seed)), preferences[seed % len(preferences)]
            os.environ["DEVBOUND_PREFER"] = preference
            verdict = judge(options.library, call)
            verdicts[verdict.split(":")[0]] += 1
            if verdict.startswith("WRONG"):
                arguments = ", ".join(map(describe, in_header_order(call)))
                print(f"{name} {seed} ({preference}): {call.operator}({arguments}) {verdict}", flush=True)
        print(f"{name}: {', '.join(f'{count} {verdict}' for verdict, count in verdicts.most_common())}", flush=True)
        is_wrong |= "WRONG" in verdicts or not verdicts.keys() & {"equal", "refused"}
    sys.exit(is_wrong)


if __name__ == "__main__":
    main()
