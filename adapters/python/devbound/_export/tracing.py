"""Traces one method, and finds what it takes and what it writes."""

import copy
import inspect
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.graph_signature import InputKind
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree

from ..errors import ExportError
from .example import Example


def as_module(module: nn.Module, method: str) -> nn.Module:
    """A module with the same tensors under the same names, whose `forward` is that method."""
    if method == "forward":
        return module
    if not callable(getattr(module, method, None)):
        raise ExportError(f"{type(module).__name__} has no method {method!r}")
    view = copy.copy(module)
    vars(view).update(forward=getattr(module, method), _forward_hooks=OrderedDict(), _forward_pre_hooks=OrderedDict())
    return view


def _written_values(node: torch.fx.Node) -> Iterator[Any]:
    parameters = node.target._schema.arguments if isinstance(node.target, torch._ops.OpOverload) else []
    for place, parameter in enumerate(parameters):
        if parameter.alias_info and parameter.alias_info.is_write:
            given = node.args[place] if place < len(node.args) else node.kwargs.get(parameter.name)
            yield from (it.meta.get("val") for it in pytree.tree_leaves(given) if isinstance(it, torch.fx.Node))


def _written_storages(program: torch.export.ExportedProgram) -> set[StorageWeakRef]:
    """Storages, since a write through a view counts too."""
    graphs = [it.graph for it in program.graph_module.modules() if isinstance(it, torch.fx.GraphModule)]
    values = [value for graph in graphs for node in graph.nodes for value in _written_values(node)]
    return {StorageWeakRef(value.untyped_storage()) for value in values if isinstance(value, Tensor)}


def _step_of(key: Any) -> str:
    return str(next(getattr(key, member) for member in ("key", "idx", "name") if hasattr(key, member)))


class Traced:
    """Its inputs are the tensors among the arguments, in order. The other arguments have become constants."""

    def __init__(self, module: nn.Module, name: str, example: Example) -> None:
        self.name = name
        self.compare = example.compare
        self.module = as_module(module, name)
        positional = (example.args,) if isinstance(example.args, Tensor) else tuple(example.args)
        # A copy has no gaps between its elements, and shares no memory with another argument.
        self.args, self.kwargs = pytree.tree_map_only(
            Tensor, lambda it: it.detach().clone(), (positional, dict(example.kwargs))
        )
        self._leaves, self._nesting = pytree.tree_flatten((self.args, self.kwargs))
        self.inputs: list[Tensor] = [leaf for leaf in self._leaves if isinstance(leaf, Tensor)]
        self.dynamic_shapes = example.dynamic_shapes
        self.program = torch.export.export(
            self.module,
            self.args,
            self.kwargs,
            dynamic_shapes=self.dynamic_shapes,
            # Otherwise a guard that PyTorch cannot prove for a `Dim`'s whole range ends the export, even a true one.
            prefer_deferred_runtime_asserts_over_guards=True,
        )

        # Fake tensors, with symbols for their dynamic sizes.
        self.symbolic_inputs: list[Tensor] = []
        self.changes_input: list[bool] = []
        self.state: list[str] = []
        written = _written_storages(self.program)
        placeholders = self.program.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, self.program.graph_signature.input_specs, strict=True):
            if not isinstance(value := node.meta.get("val"), Tensor):
                continue
            is_written = StorageWeakRef(value.untyped_storage()) in written
            if spec.kind == InputKind.USER_INPUT:
                self.symbolic_inputs.append(value)
                self.changes_input.append(is_written)
            elif is_written and spec.kind == InputKind.BUFFER:
                self.state.append(str(spec.target))
            elif is_written and spec.kind == InputKind.PARAMETER:
                raise ExportError(f"{name} writes the parameter {spec.target}; make it a buffer")

    def input_names(self) -> list[str]:
        """Each is the parameter's name, and then the keys and positions inside that argument."""
        parameters = inspect.signature(self.module.forward).parameters.values()
        named = [it.name for it in parameters if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)]
        names: list[str] = []
        for (half, first, *inner), leaf in pytree.tree_leaves_with_path((self.args, self.kwargs)):
            if not isinstance(leaf, Tensor):
                continue
            steps = [_step_of(key) for key in inner]
            if half.idx == 1:
                names.append(".".join([first.key, *steps]))
            elif any(not hasattr(key, "idx") for key in inner):
                # A call matches the keys inside a positional argument by that argument's position.
                names.append(".".join([str(first.idx), *steps]))
            else:
                names.append(".".join([named[first.idx], *steps]) if first.idx < len(named) else f"input{len(names)}")
        return names

    def run_eagerly(self, inputs: Sequence[Tensor]) -> list[Any]:
        given = iter(inputs)
        leaves = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._nesting)
        return pytree.tree_leaves(self.module(*args, **kwargs))
