"""The least time that a decoder's step can take: that of reading its weights once."""

import archives
import torch
from torch import nn

# Far more than the GPU's caches hold.
READ_BYTES = 4 << 30
READS = 10


def weight_bytes(module: nn.Module) -> int:
    """A step reads little of an embedding, unless the head shares it."""
    layers = [layer for layer in module.modules() if not isinstance(layer, nn.Embedding)]
    weights = {id(weight): weight for layer in layers for weight in layer.parameters(recurse=False)}
    return sum(part.nbytes for weight in weights.values() for _, part in archives.plain_parts("", weight))


def bytes_per_microsecond() -> float:
    """The best of several sums of one large tensor."""
    data = torch.ones(READ_BYTES, dtype=torch.uint8, device="cuda").view(torch.float32)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(READS + 1)]  # type: ignore[no-untyped-call]
    for mark in marks:
        data.sum()
        mark.record()
    torch.cuda.synchronize()
    milliseconds = min(start.elapsed_time(end) for start, end in zip(marks, marks[1:], strict=False))
    del data
    torch.cuda.empty_cache()
    return READ_BYTES / (milliseconds * 1e3)
