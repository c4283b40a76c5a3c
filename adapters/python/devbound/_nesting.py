"""What the extension needs to match arguments to inputs, and to nest outputs as the model's were."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

Node = dict[str, Any]


def unpack(value: Any, path: str) -> dict[Any, Any] | None:
    """The entries of a data class or a mapping, and None for what may be an array."""
    if hasattr(value, "__dlpack__"):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if type(value) in (bool, int, float, str):
        raise TypeError(
            f"argument {path} is a Python {type(value).__name__}; pass only arrays, as export fixed the rest"
        )
    return dict(value) if isinstance(value, Mapping) else None


def outline(out_spec: str | None, count: int, most_extra: int = 0) -> Any:
    """The results, with each output's index in its place.

    Up to `most_extra` leading outputs may be left out. With no description that fits, all are a flat tuple.
    """
    protocol, root = json.loads(out_spec) if out_spec else (None, {})
    if protocol != 1 or not 0 <= (extra := count - _count(root)) <= most_extra:
        return 0 if count == 1 else tuple(range(count))
    return _nest(root, iter(range(extra, count)))


def _count(node: Node) -> int:
    return 1 if node["type"] is None else sum(map(_count, node["children_spec"]))


def _nest(node: Node, outputs: Iterator[int]) -> Any:
    if node["type"] is None:
        return next(outputs)
    children = [_nest(child, outputs) for child in node["children_spec"]]
    if (keys := _keys(node)) is not None and len(keys) == len(children):
        return dict(zip(keys, children, strict=True))
    return children if node["type"] == "builtins.list" else tuple(children)


def _keys(node: Node) -> list[Any] | None:
    """A dictionary lists its keys, and a data class its fields and then those that are None."""
    context = node["context"]
    try:
        context = context.get("dict_context") if isinstance(context, dict) else json.loads(context)
    except (TypeError, ValueError):
        return None
    match context:
        case [list(fields), list()] if not node["type"].lower().endswith("dict"):
            return fields
        case list(keys) if all(isinstance(key, str | int) for key in keys):
            return keys
    return None
