"""Puts PyTorch on devbound's pool, and runs a model there: torch_allocator.py [GPU]

PyTorch and devbound's programs then share one cache and one limit. The interface is only an alloc and a free, so there
are two things that it cannot tell the pool:

- Other streams' use. `Tensor.record_stream` does not reach it. Before dropping a tensor that another stream has used,
  call devbound_record_use, or make the tensor's own stream wait for the other.
- Graphs. The pool is not told which tensors PyTorch's captured kernels use, or about `torch.cuda.graph`'s private
  pools. Keep every tensor from before the capture alive for as long as the graph, and share no pool between graphs.

The package's `share_pool_with_torch` has neither limit.
"""

import ctypes
import sys

import devbound
import torch


class MemoryStats(ctypes.Structure):
    """The start of devbound_memory_stats. `size` tells the library how much of it there is."""

    _fields_ = tuple((name, ctypes.c_size_t) for name in ("size", "in_use", "peak_in_use", "reserved"))


def main(gpu: int = 0) -> None:
    # There is no shutdown, since PyTorch holds some blocks until the process ends.
    devbound.call("init", gpu, None)
    # This must come before PyTorch's first use of CUDA.
    allocator = torch.cuda.memory.CUDAPluggableAllocator("libdevbound_torch_allocator.so", "pool_alloc", "pool_free")
    torch.cuda.memory.change_current_allocator(allocator)

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(d_model=256, nhead=4, dim_feedforward=512, batch_first=True)
    model, tokens = torch.nn.TransformerEncoder(layer, num_layers=2).eval(), torch.randn(4, 32, 256)
    with torch.no_grad():
        expected = model(tokens)
        model.cuda(gpu)
        for _ in range(10):
            torch.testing.assert_close(model(tokens.cuda(gpu)).cpu(), expected, rtol=0, atol=2e-3)

    stats = MemoryStats(size=ctypes.sizeof(MemoryStats))
    devbound.call("memory_get_stats", gpu, ctypes.byref(stats))
    weights = sum(weight.nbytes for weight in model.parameters())
    print(f"the outputs match the CPU's, with {weights} bytes of weights")
    print(f"devbound's pool: {stats.in_use} bytes in use, {stats.peak_in_use} at the peak, {stats.reserved} reserved")
    if not weights <= stats.in_use < stats.peak_in_use:
        sys.exit("PyTorch did not allocate and free through the pool")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
