"""`devbound.export`. PyTorch is imported only when it is called."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from .example import Example


def export(
    module: Any,
    path: str | os.PathLike[str],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    methods: Mapping[str, Example] | None = None,
    steps: Sequence[tuple[str, Sequence[Any]]] = (),
    state: Literal["zeros", "current"] | None = None,
    tolerance: float | None = None,
    metadata: Mapping[str, str] | None = None,
    inductor_configs: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> None:
    """Compiles a module that is on a GPU to a .pt2, checks that against eager PyTorch, and only then writes it.

    `args`, `kwargs` and `dynamic_shapes` are those of `torch.export.export`, for `forward`. Or else `methods` has an
    `Example` for each method to export, by name. They share the module's weights and buffers.
    `steps` are further calls to check, in order from the first state: each a method's name and its input tensors.
    `state` says how written buffers start, if they are not all zeros now: as `"zeros"`, or with their `"current"`
    values. `tolerance` is how far a result may be off, as a share of its largest value. It defaults by type.
    `metadata` is stored with each method. `quiet` prints no progress. The module is left as it was.
    """
    from .writing import Request, write_package

    if methods is None:
        methods = {"forward": Example(args, kwargs or {}, dynamic_shapes)}
    elif not methods or len(args) or kwargs or dynamic_shapes is not None:
        raise TypeError("give either the arguments of forward, or an Example for each of one or more methods")
    if state not in (None, "zeros", "current"):
        raise ValueError(f"state is {state!r}, but must be zeros or current")
    request = Request(
        module, methods, steps, state == "zeros", state == "current", tolerance, metadata or {}, inductor_configs or {}
    )
    write_package(request, Path(path), quiet)
