"""Exports one random model, and draws its calls while PyTorch's conditions on their sizes are at hand."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import inductor
import torch
from cases import Model, calls
from grammar import Draw
from random_models import Call, RandomModel, Tensors, write_calls
from torch._dynamo.source import LocalSource
from torch._inductor.exc import InductorError
from torch.export import ExportedProgram


def as_fixture(model: RandomModel) -> Model:
    example = tuple(tensor for part in model.parts for tensor in part.example())
    return Model(model, calls([example]), tuple(dims for part in model.parts for dims in part.dynamic_dims()))


def can_be_traced(number: int) -> bool:
    """One part that PyTorch cannot export should not cost the whole model."""
    try:
        inductor.trace_on(as_fixture(RandomModel([number])), "cpu")
    except Exception as error:
        print(f"part {number} is left out: {error}")
        return False
    return True


def examples_of(program: ExportedProgram) -> list[Any]:
    """The fake inputs, whose dynamic sizes are symbolic."""
    names = program.graph_signature.user_inputs
    return [node.meta["val"] for node in program.graph.nodes if node.name in names]


def relations(program: ExportedProgram) -> str:
    """Declares the sizes that the exporter takes for equal. Among so many, the file would not show which they are."""
    first: dict[Any, str] = {}
    statements = []
    for index, example in enumerate(examples_of(program)):
        for dim, size in enumerate(example.shape):
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                name = f"input{index}[{dim}]"
                if first.setdefault(size.node.expr, name) != name:
                    statements.append(f"{name} = {first[size.node.expr]}")
    return "; ".join(statements)


def export_guards(program: ExportedProgram) -> Callable[[Tensors], bool]:
    check: Any = program.module()._guards_fn

    def accepts(inputs: Tensors) -> bool:
        try:
            check(*inputs)
        except (AssertionError, ZeroDivisionError):
            return False
        return True

    return accepts


def compiler_guards(program: ExportedProgram) -> Callable[[Tensors], bool]:
    """For a compiled program. Inductor notes its assumptions beside the exporter's, and no file has them."""
    examples = examples_of(program)
    shapes = examples[0].fake_mode.shape_env
    # One by one, since the expression that PyTorch joins them into lacks the brackets that an `or` needs.
    guards = shapes.produce_guards(examples, [LocalSource(f"t{index}") for index in range(len(examples))])

    def accepts(inputs: Tensors) -> bool:
        try:
            return all(shapes.evaluate_guards_expression(guard, inputs) for guard in guards)
        except ZeroDivisionError:
            return False

    return accepts


def export(folder: Path, options: Namespace) -> Counter[str]:
    seed = int(folder.name)
    drawn = range(seed * options.parts, (seed + 1) * options.parts)
    if not torch.cuda.is_available():
        inductor.do_without_gpu(90)
    inductor.configure(full_tuning=False)
    numbers = list(filter(can_be_traced, drawn))
    model = RandomModel(numbers)
    print(*(part.description for part in model.parts), sep="\n", flush=True)
    program = inductor.trace_on(as_fixture(model), inductor.DEVICE)
    suits_export = export_guards(program)
    (folder / "declarations.txt").write_text(relations(program))
    try:
        inductor.compile_package(program, folder, {})
    except InductorError as error:
        # This analysis fails an assertion of its own on some fused reductions of dynamic sizes.
        print(f"trying again without the analysis of tilings, after {error}")
        inductor.compile_package(program, folder, {"triton.coalesce_tiling_analysis": False})
    suits_compiler = compiler_guards(program)

    draw, planned = Draw(seed), []
    for call in range(options.calls):
        shapes = model.draw_shapes(draw)
        inputs = tuple(torch.empty(shape, device="meta") for own in shapes for shape in own)
        planned.append(Call(call, shapes, suits_export(inputs), suits_compiler(inputs)))
    write_calls(folder, numbers, planned)
    return Counter(
        {"models exported": 1, "parts": len(numbers), "parts that PyTorch cannot export": len(drawn) - len(numbers)}
    )
