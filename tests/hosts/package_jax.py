"""The package on JAX's arrays."""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp
import numpy as np
from harness import assert_close, model_file, read_cases, run_functions

import devbound

GPU = 0
BUSY_ELEMENTS = 1 << 28

stir = jax.jit(jnp.cos, donate_argnums=0)
# Since `busy` is at most 1, this adds nothing, but only the GPU can know that.
after = jax.jit(lambda busy, array: array + (busy[0] > 2).astype(array.dtype))


def round_trip(name: str) -> bool:
    """Says whether the inputs were still being computed at the call."""
    case, device = read_cases(name)[0], jax.devices("gpu")[GPU]
    ready, busy = jax.device_put(case["inputs"], device), jnp.zeros(BUSY_ELEMENTS, jnp.float32, device=device)
    with devbound.load(model_file(name), GPU, precision="strict") as model:
        # Compiling and a first call wait for much, which could hide a missing order. They leave other values behind.
        busy = stir(busy)
        model(*(after(busy, jnp.zeros_like(array)) for array in ready))
        for _ in range(100):
            busy = stir(busy)
        late = [after(busy, array) for array in ready]
        was_queued = not late[-1].is_ready()
        results = model(*late)
    # The results outlive their model, and JAX computes with them.
    for result, expected in zip(results if len(case["outputs"]) > 1 else [results], case["outputs"], strict=True):
        assert isinstance(result, jax.Array) and (result.devices(), result.dtype) == ({device}, expected.dtype)
        assert_close(np.asarray(-result), -expected)
    return was_queued


def arrays_make_the_round_trip_behind_queued_work() -> None:
    for name in ("et16-mlp", "pt2-dynamic"):
        assert any(round_trip(name) for _ in range(5)), "the work was never still queued"


if __name__ == "__main__":
    run_functions(arrays_make_the_round_trip_behind_queued_work)
