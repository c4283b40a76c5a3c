"""The steps of frameworks.py that are about PyTorch alone: its allocators, its stream order and its graphs."""

# Much of torch.cuda has no annotations.
# mypy: allow-untyped-calls

from collections.abc import Callable
from ctypes import c_size_t, c_void_p
from functools import partial

import devbound
import numpy as np
import torch
from harness import assert_close
from support import GPU, Fixture, call_c

# About 50 ms, in which a call that ignored the stream would run on a stale input.
DELAY_CYCLES = 100_000_000


def blanks(fixture: Fixture) -> tuple[torch.Tensor, torch.Tensor]:
    given, result = (torch.full(array.shape, torch.nan, device="cuda") for array in fixture.cases()[0])
    return given, result


def the_chosen_allocator_is_in_use(allocator: str) -> None:
    assert torch.cuda.get_allocator_backend() == ("cudaMallocAsync" if allocator == "async" else "native")
    if allocator != "async":
        assert {segment["is_expandable"] for segment in torch.cuda.memory_snapshot()} == {allocator == "expandable"}


def a_call_keeps_its_place_between_two_kernels(fixture: Fixture) -> None:
    model = fixture.load()
    with torch.cuda.stream(torch.cuda.Stream()):
        given, result = blanks(fixture)
        for values, expected in fixture.cases() * 2:
            ready = torch.from_numpy(values).cuda()
            torch.cuda._sleep(DELAY_CYCLES)
            given.copy_(ready)
            model(given, out=result)
            assert_close(result.clone().cpu().numpy(), expected)


def memory_that_was_given_back_is_refused() -> None:
    held = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    extent = c_void_p(held.data_ptr()), c_size_t(held.nbytes)
    call_c("check_pointer", GPU, *extent)
    del held
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    np.testing.assert_raises(RuntimeError, call_c, "check_pointer", GPU, *extent)


def a_captured_call_replays(fixture: Fixture, allocates_in_capture: bool) -> None:
    model, graph = fixture.load(), torch.cuda.CUDAGraph()
    given, result = blanks(fixture)
    with torch.cuda.graph(graph):
        if allocates_in_capture:
            copied, made = given.clone(), torch.empty_like(result)
            model(copied, out=made)
            result.copy_(made)
            del copied, made
        else:
            model(given, out=result)

    def replay() -> None:
        for values, expected in fixture.cases() * 2:
            given.copy_(torch.from_numpy(values))
            graph.replay()
            assert_close(result.cpu().numpy(), expected)

    replay()
    # The graph keeps the weights, scratch and kernels.
    model.close()
    devbound.trim(GPU)
    replay()


def memory_that_the_graph_allocates_is_refused(fixture: Fixture) -> None:
    """The driver knows nothing of it until the graph runs."""
    model, graph, refusal = fixture.load(), torch.cuda.CUDAGraph(), ""
    given, result = blanks(fixture)
    with torch.cuda.graph(graph):
        made = given.clone()
        try:
            model(made, out=result)
        except devbound.Error as error:
            refusal = str(error)
        del made
        result.fill_(7)
    graph.replay()
    assert "input 0" in refusal and bool((result == 7).all()), refusal


def steps(allocator: str, fixture: Fixture) -> list[tuple[str, Callable[[], None]]]:
    return [
        ("the chosen allocator is in use", partial(the_chosen_allocator_is_in_use, allocator)),
        ("a call keeps its place between two kernels", partial(a_call_keeps_its_place_between_two_kernels, fixture)),
        ("memory that was given back is refused", memory_that_was_given_back_is_refused),
        ("a captured call replays", partial(a_captured_call_replays, fixture, False)),
        ("memory that the graph allocates is refused", partial(memory_that_the_graph_allocates_is_refused, fixture))
        if allocator == "async"
        else (
            "a captured call replays on tensors made in the capture",
            partial(a_captured_call_replays, fixture, True),
        ),
    ]
