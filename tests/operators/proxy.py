"""A call of an operator that has no function in PyTorch's C interface, as a package lists it for its proxy executor."""

from typing import Any

import torch
from torch._export.serde import serialize


def listed(value: Any) -> dict[str, Any]:
    if value is None:
        return {"as_none": True}
    if torch.is_tensor(value):
        return {"as_tensor": {"name": ""}}
    if isinstance(value, torch.dtype):
        return {"as_scalar_type": serialize._TORCH_TO_SERIALIZE_DTYPE[value]}
    if isinstance(value, torch.memory_format):
        return {"as_memory_format": serialize._TORCH_TO_SERIALIZE_MEMORY_FORMAT[value]}
    if isinstance(value, torch.device):
        return {"as_device": {"type": "cuda", "index": 0}}
    return {"as_ints" if isinstance(value, list) else f"as_{type(value).__name__}": value}


def node(operator: Any, values: list[Any]) -> dict[str, Any]:
    """`values` has one for each of the schema's arguments."""
    schema = operator._schema
    inputs = [{"name": it.name, "arg": listed(value)} for it, value in zip(schema.arguments, values, strict=True)]
    outputs = [listed(torch.empty(0))] * len(schema.returns)
    return {"node": {"target": operator.name(), "inputs": inputs, "outputs": outputs}}
