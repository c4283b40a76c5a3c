"""Matches a call's arguments to a method's inputs, and nests its outputs as the model's were."""

import dataclasses
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

Node = dict[str, Any]
# Tuples, lists and dictionaries, with an output's index at each leaf.
Outline = Any


def _collect(entries: Iterable[tuple[Any, Any]], prefix: str, has_key: bool, found: list[tuple[str, Any]]) -> None:
    """Adds each array with its path, which is empty if no key leads to it."""
    for step, value in entries:
        path = f"{prefix}{step}"
        if hasattr(value, "__dlpack__"):
            found.append((path if has_key else "", value))
        elif isinstance(value, tuple | list):
            _collect(enumerate(value), f"{path}.", has_key, found)
        elif isinstance(value, Mapping):
            _collect(value.items(), f"{path}.", True, found)
        elif dataclasses.is_dataclass(value):
            fields = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
            _collect(fields, f"{path}.", True, found)
        elif type(value) in (bool, int, float, str):
            kind = type(value).__name__
            raise TypeError(f"argument {path} is a Python {kind}; pass only arrays, as export fixed the rest")
        elif value is not None:
            found.append((path if has_key else "", value))


def match(indices: Mapping[str, int], positional: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    """The array for each input, in order. Those that no key leads to fill the inputs that the others leave."""
    found: list[tuple[str, Any]] = []
    _collect(enumerate(positional), "", False, found)
    _collect(keywords.items(), "", True, found)
    arrays: list[Any] = [None] * len(indices)
    unnamed = []
    for path, array in found:
        if not path:
            unnamed.append(array)
        elif path not in indices:
            raise TypeError(f"{path} is no input of the model; it takes {', '.join(indices)}")
        elif arrays[indices[path]] is not None:
            raise TypeError(f"{path} was given twice; the model takes {', '.join(indices)}")
        else:
            arrays[indices[path]] = array
    if len(found) != len(indices):
        raise TypeError(f"the model takes {len(indices)} arrays ({', '.join(indices)}), but was given {len(found)}")
    return [unnamed.pop(0) if array is None else array for array in arrays]


def nest(outline: Outline, outputs: Sequence[Any]) -> Any:
    if type(outline) is int:
        return outputs[outline]
    if type(outline) is dict:
        return {key: nest(child, outputs) for key, child in outline.items()}
    return type(outline)([nest(child, outputs) for child in outline])


def unnest(outline: Outline, nested: Any, outputs: list[Any]) -> None:
    """The reverse of `nest`, for `out=`."""
    if type(outline) is int:
        outputs[outline] = nested
    elif type(outline) is not dict and isinstance(nested, tuple | list) and len(nested) == len(outline):
        for place, child in enumerate(outline):
            unnest(child, nested[place], outputs)
    elif type(outline) is dict and isinstance(nested, Mapping) and nested.keys() == outline.keys():
        for key, child in outline.items():
            unnest(child, nested[key], outputs)
    else:
        raise TypeError(f"out must be nested as the results are, with arrays in place of the numbers in {outline}")


def outline(out_spec: str | None, count: int, most_extra: int = 0) -> Outline:
    """The results, with each output's index in its place.

    Up to `most_extra` leading outputs may be left out. With no description that fits, all are a flat tuple.
    """
    protocol, root = json.loads(out_spec) if out_spec else (None, {})
    if protocol != 1 or not 0 <= (extra := count - _count(root)) <= most_extra:
        return 0 if count == 1 else tuple(range(count))
    return _outline_of(root, iter(range(extra, count)))


def _count(node: Node) -> int:
    return 1 if node["type"] is None else sum(map(_count, node["children_spec"]))


def _outline_of(node: Node, outputs: Iterator[int]) -> Outline:
    if node["type"] is None:
        return next(outputs)
    children = [_outline_of(child, outputs) for child in node["children_spec"]]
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
