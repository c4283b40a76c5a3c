"""PyTorch on devbound's pool. All but the training step also runs on simulated_runtime.c."""

import copy
import gc

import torch
from harness import IS_SIMULATED, run_functions
from package_torch import DEVICE, GPU, a_call_follows_the_current_stream, delay, raises

import devbound

COUNT = 1 << 16
BYTES = 4 * COUNT


def filled(value: int) -> torch.Tensor:
    return torch.full((COUNT,), value, dtype=torch.int32).to(DEVICE)


def holds(tensor: torch.Tensor, value: int) -> bool:
    return bool((tensor.cpu() == value).all())


def in_use() -> int:
    return devbound.memory_stats(GPU).in_use_bytes


def tensors_are_in_the_pool() -> None:
    first = filled(1)
    before = in_use()
    second, nothing = first.clone(), torch.empty(0, device=DEVICE)
    assert in_use() == before + BYTES and holds(second, 1)
    del first, second, nothing
    assert in_use() == before - BYTES
    assert devbound.memory_stats(GPU).reserved_bytes > 0
    torch.cuda.empty_cache()
    assert devbound.memory_stats(GPU).reserved_bytes == 0


def record_stream_covers_the_work_until_the_free() -> None:
    for owner, user in (
        (torch.cuda.default_stream(), torch.cuda.Stream()),
        (torch.cuda.Stream(), torch.cuda.default_stream()),
    ):
        with torch.cuda.stream(owner):
            twos, result, shared = filled(2), filled(0), filled(1)
        # Before the work is queued, which PyTorch allows.
        shared.record_stream(user)
        with torch.cuda.stream(user):
            delay()
            result.copy_(shared)
        del shared
        with torch.cuda.stream(owner):
            overwriting = [twos.clone() for _ in range(4)]
        torch.cuda.synchronize()
        assert holds(result, 1) and all(holds(one, 2) for one in overwriting)


def captured_copies(
    source: torch.Tensor, pool: tuple[int, int] | None = None
) -> tuple[torch.cuda.CUDAGraph, torch.Tensor, set[int]]:
    """Also gives the addresses of the twenty tensors on the way."""
    graph, addresses = torch.cuda.CUDAGraph(), set()
    with torch.cuda.graph(graph, pool=pool):  # type: ignore[arg-type]
        for _ in range(20):
            source = source.clone()
            addresses.add(source.data_ptr())
    return graph, source, addresses


def a_graph_reuses_its_memory_and_keeps_it_from_others() -> None:
    source = filled(0)
    graph, result, addresses = captured_copies(source)
    assert len(addresses) == 2
    others = [filled(7) for _ in range(8)]
    assert not addresses & {other.data_ptr() for other in others}
    for value in (1, 2):
        source.copy_(filled(value))
        graph.replay()
        assert holds(result, value) and all(holds(other, 7) for other in others)


def graphs_share_a_pool_until_the_last_ends() -> None:
    source = filled(3)
    before = in_use()
    first, middle, addresses = captured_copies(source)
    second, result, more = captured_copies(middle, first.pool())
    assert len(addresses | more) == 3
    first.replay()
    del first, middle
    others = [filled(7) for _ in range(8)]
    delay()
    second.replay()
    # The result outlives its graph, and is read on another stream than the captured one.
    del second
    kept = result.clone()
    del result
    with torch.cuda.stream(torch.cuda.graph.default_capture_stream):
        others += [others[0].clone() for _ in range(8)]
    torch.cuda.synchronize()
    assert holds(kept, 3) and all(holds(other, 7) for other in others)
    del kept, others
    gc.collect()
    # PyTorch keeps a few numbers for its generator.
    assert in_use() - before < BYTES


def a_free_does_not_break_a_capture() -> None:
    source, earlier, graph = filled(4), filled(5), torch.cuda.CUDAGraph()
    earlier.record_stream(torch.cuda.Stream())
    plain = filled(6)
    with torch.cuda.graph(graph):
        del earlier, plain
        result = source.clone()
    graph.replay()
    assert holds(result, 4)


def running_out_of_memory_is_an_error() -> None:
    with raises(RuntimeError, f"CUDA out of memory.*GPU {GPU} is out of memory: {1 << 42} bytes requested"):
        torch.empty(1 << 42, dtype=torch.uint8, device=DEVICE)
    total = torch.cuda.get_device_properties(DEVICE).total_memory
    torch.cuda.set_per_process_memory_fraction(0.25, DEVICE)
    try:
        with raises(RuntimeError, "with a limit of"):
            torch.empty(total // 2, dtype=torch.uint8, device=DEVICE)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, DEVICE)
    assert holds(filled(1), 1)


def a_late_call_is_refused_and_a_second_one_does_nothing() -> None:
    devbound.share_pool_with_torch()
    with raises(devbound.InvalidArgumentError, "already started CUDA"):
        devbound.share_pool_with_torch.__wrapped__()


def training_and_a_captured_network_match_the_cpu() -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.Tanh(), torch.nn.Flatten(), torch.nn.Linear(8 * 14 * 14, 10)
    on_cpu, images = torch.nn.Sequential(*layers), torch.randn(4, 3, 16, 16)
    on_gpu, there = copy.deepcopy(on_cpu).to(DEVICE), images.to(DEVICE)
    for network, given in ((on_cpu, images), (on_gpu, there)):
        for _ in range(5):
            gradients = torch.autograd.grad(network(given).square().mean(), list(network.parameters()))
            for weight, gradient in zip(network.parameters(), gradients, strict=True):
                weight.detach().sub_(0.01 * gradient)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.no_grad():
        with torch.cuda.stream(stream):
            on_gpu(there)
        with torch.cuda.graph(graph, stream=stream):
            result = on_gpu(there)
        graph.replay()
        torch.testing.assert_close(result.cpu(), on_cpu(images), rtol=0, atol=1e-3)


if __name__ == "__main__":
    devbound.share_pool_with_torch()
    torch.cuda.set_device(DEVICE)
    if IS_SIMULATED:
        print("skipped: training and a captured network, which need PyTorch's kernels")
    run_functions(
        tensors_are_in_the_pool,
        record_stream_covers_the_work_until_the_free,
        a_graph_reuses_its_memory_and_keeps_it_from_others,
        graphs_share_a_pool_until_the_last_ends,
        a_free_does_not_break_a_capture,
        running_out_of_memory_is_an_error,
        a_late_call_is_refused_and_a_second_one_does_nothing,
        a_call_follows_the_current_stream,
        *([] if IS_SIMULATED else [training_and_a_captured_network_match_the_cpu]),
    )
