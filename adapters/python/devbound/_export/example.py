"""What a caller says about a method to export. It needs no PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# It gets the package's outputs and eager PyTorch's as flat lists, and the tolerance. It raises AssertionError.
Compare = Callable[[list[Any], list[Any], float], None]


@dataclass(frozen=True)
class Example:
    """A method's arguments and dynamic shapes, as `torch.export.export` takes them.

    `compare` replaces the usual comparison with eager PyTorch, as for a model that draws random numbers.
    """

    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    dynamic_shapes: Any = None
    compare: Compare | None = None
