"""Matches a Python call's arguments to a program's inputs, and nests its outputs as the model's were."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

Node = dict[str, Any]


def _leaves(value: Any, path: str, has_key: bool) -> Iterator[tuple[str | None, Any]]:
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dlpack__"):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple | list):
        for position, child in enumerate(value):
            yield from _leaves(child, f"{path}.{position}", has_key)
    elif isinstance(value, Mapping):
        for key, child in value.items():
            yield from _leaves(child, f"{path}.{key}", True)
    elif type(value) in (bool, int, float, str):
        raise TypeError(
            f"argument {path} is a Python {type(value).__name__}; pass only arrays, as export fixed the rest"
        )
    elif value is not None:
        yield path if has_key else None, value


def match(paths: Sequence[str], positional: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The array for each path, in order. Those that no key leads to fill the paths that the others leave."""
    leaves = [leaf for index, value in enumerate(positional) for leaf in _leaves(value, str(index), False)]
    leaves += [leaf for key, value in keywords.items() for leaf in _leaves(value, key, True)]
    named: dict[str, Any] = {}
    for path, array in leaves:
        if path is not None:
            if path not in paths or path in named:
                problem = "was given twice" if path in named else "is no input of the model"
                raise TypeError(f"{path} {problem}; it takes {', '.join(paths)}")
            named[path] = array
    if len(leaves) != len(paths):
        raise TypeError(f"the model takes {len(paths)} arrays ({', '.join(paths)}), but was given {len(leaves)}")
    unnamed = (array for path, array in leaves if path is None)
    return {path: named[path] if path in named else next(unnamed) for path in paths}


def nester(out_spec: str | None, count: int, most_extra: int = 0) -> Callable[[list[Any]], Any]:
    """Up to `most_extra` leading outputs may be left out. With no description that fits, all are a flat tuple."""
    protocol, root = json.loads(out_spec) if out_spec else (None, {})
    if protocol != 1 or not 0 <= (extra := count - _count(root)) <= most_extra:
        return lambda outputs: outputs[0] if count == 1 else tuple(outputs)
    return lambda outputs: _nest(root, iter(outputs[extra:]))


def _count(node: Node) -> int:
    return 1 if node["type"] is None else sum(map(_count, node["children_spec"]))


def _nest(node: Node, outputs: Iterator[Any]) -> Any:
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
