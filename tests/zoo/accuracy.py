"""How far devbound's answers are from a strict float32 reference, beside PyTorch's own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import devbound
import runners
import torch
from architectures import Case, Inputs, flatten, split
from runners import Tensors
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

SLACK = 1e-5


@dataclass
class Distance:
    """The largest differences in one output of one call, as shares of the reference's largest value."""

    where: str
    ours: float
    pytorch: float

    @property
    def share_of_allowed(self) -> float:
        """Never a NaN, since `max` would pass over one."""
        return math.inf if math.isinf(self.ours) else self.ours / (2 * self.pytorch + SLACK)


def distance(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return math.inf
    difference = (actual.to(expected) - expected).abs().max() / expected.abs().max()
    return float(difference.nan_to_num(math.inf, math.inf))


def eager(module: nn.Module, calls: list[Inputs]) -> list[Tensors]:
    return [tree_leaves(module(*arguments, **keywords)) for arguments, keywords in map(split, calls)]


def reference(case: Case) -> list[Tensors]:
    runners.set_pytorch_precision("strict")
    widened = tree_map_only(Tensor, lambda it: it.float() if it.is_floating_point() else it, case.calls)
    answers = eager(case.reference(case.module), widened)
    if not all(output.isfinite().all() and output.any() for outputs in answers for output in outputs):
        raise ValueError("the reference is zero or not finite, so it proves nothing")
    return answers


def pytorch_answers(case: Case, file: Path) -> list[Tensors]:
    """PyTorch has no runner for a .pte, so the module itself stands in."""
    if file.suffix == ".pte":
        return eager(case.module, case.calls)
    run = runners.pytorch_runner(file)
    return [run(flatten(call)) for call in case.calls]


def survive_bad_indices(model: devbound.Model, call: Tensors) -> None:
    """Not every input of integers is an index, so a call may also succeed."""
    for place in (place for place, tensor in enumerate(call) if tensor.dtype == torch.int64):
        spoilt = [torch.full_like(it, 1 << 40) if index == place else it for index, it in enumerate(call)]
        torch.cuda.synchronize()
        try:
            model(*spoilt)
        except devbound.Error as error:
            if "failed in kernel" not in str(error):
                raise
            print(f"input {place} survived: {error}")
        model.reset()


def our_answers(
    case: Case, file: Path, stage: Path, precision: runners.Precision
) -> Iterator[tuple[str, int, Tensors]]:
    """Each with its way and the number of its call. The command loads for each call, so it gets each shape once."""
    calls = [flatten(call) for call in case.calls]
    model = runners.load(file, precision)
    # A .pte is only run at the strict precision, and a decoder's fastest kernels are made when it is prepared.
    if case.can_be_captured and (precision != "strict" or (case.step and file.suffix == ".pte")):
        model.prepare(*calls[0])
    if precision != "strict":
        survive_bad_indices(model, calls[0])
    yield from (("Python", number, runners.run_model(model, call)) for number, call in enumerate(calls))
    if reason := model.statistics().why_unguarded:
        raise ValueError(f"a bad index would be a fault, because {reason}")
    model.close()
    shapes = [[tensor.shape for tensor in call] for call in calls]
    for number in sorted({shapes.index(shape) for shape in shapes}):
        yield "command", number, runners.run_command(stage, file, precision, calls[number])
    if file.suffix == ".pte":
        yield from (("ExecuTorch", *each) for each in enumerate(runners.run_in_executorch(stage, file, calls)))


def precisions(case: Case, file: Path) -> list[runners.Precision]:
    # A .pte has no call that the precision applies to.
    if file.suffix == ".pte":
        return ["strict"]
    return ["pytorch"] if case.is_slow_to_check else ["strict", "pytorch"]


def distances(case: Case, file: Path, stage: Path) -> Iterator[Distance]:
    exact = reference(case)
    for precision in precisions(case, file):
        runners.set_pytorch_precision(precision)
        theirs = pytorch_answers(case, file)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        for way, number, ours in our_answers(case, file, stage, precision):
            for index, (our, their, expected) in enumerate(zip(ours, theirs[number], exact[number], strict=True)):
                where = f"{way} at {precision}, call {number}, output {index}"
                yield Distance(where, distance(our, expected), distance(their, expected))


def worst(case: Case, file: Path, stage: Path) -> dict[str, float | str]:
    """Prints every distance, for the log."""
    found = list(distances(case, file, stage))
    print(*found, sep="\n", flush=True)
    it = max(found, key=lambda distance: distance.share_of_allowed)
    return {"share_of_allowed": it.share_of_allowed, "where": it.where, "error": it.ours, "pytorch_error": it.pytorch}
