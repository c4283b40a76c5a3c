"""Requests a second for rows that the server joins into batches, beside direct calls on the same GPU.

Each client is a process that sends one row at a time over HTTP, and holds its answers to those of a direct call.
"""

import argparse
import http.client
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import devbound
import numpy as np
from numpy.typing import NDArray

from server import serve

Array = NDArray[Any]

GPU = 0
TOLERANCES = {"float16": 3e-2, "float32": 2e-3}
MODEL_PATH = "/v2/models/model"
HEADER_LENGTH = "Inference-Header-Content-Length"


def prepared_call(model: devbound.Model, inputs: list[Array]) -> tuple[Callable[[], object], list[Array]]:
    """A call on arrays in the CPU's memory, and the arrays that it fills."""
    model.prepare(*inputs)
    results = model(*inputs)
    return partial(model, *inputs, out=results), leaves(results)


def leaves(results: Any) -> list[Array]:
    if isinstance(results, np.ndarray):
        return [results]
    return [leaf for child in (results.values() if isinstance(results, dict) else results) for leaf in leaves(child)]


def get(address: str, path: str) -> Any:
    connection = http.client.HTTPConnection(address)
    connection.request("GET", path)
    return json.load(connection.getresponse())


def draw(port: Any, rows: int, free_size: int, random: np.random.Generator) -> Array:
    """Integers are 0 or 1, which suits both tokens and masks."""
    dtype = np.dtype(port["datatype"].lower().replace("fp", "float"))
    shape = [rows, *(free_size if size < 0 else size for size in port["shape"][1:])]
    return (random.standard_normal(shape) if dtype.kind == "f" else random.random(shape) < 0.8).astype(dtype)


def rate(call: Callable[[], object], seconds: float) -> float:
    start, count = time.monotonic(), 0
    while (elapsed := time.monotonic() - start) < seconds:
        call()
        count += 1
    return count / elapsed


def run_client(address: str, model: Any, inputs: list[Array], expected: list[Array], seconds: float) -> float:
    ports = zip(model["inputs"], inputs, strict=True)
    listed = [{**port, "shape": it.shape, "parameters": {"binary_data_size": it.nbytes}} for port, it in ports]
    outputs = [{"name": port["name"], "parameters": {"binary_data": True}} for port in model["outputs"]]
    header = json.dumps({"inputs": listed, "outputs": outputs}).encode()
    body, connection = header + b"".join(it.tobytes() for it in inputs), http.client.HTTPConnection(address)

    def ask() -> tuple[bytes, int]:
        connection.request("POST", f"{MODEL_PATH}/infer", body, {HEADER_LENGTH: str(len(header))})
        response = connection.getresponse()
        if response.status != 200:
            raise RuntimeError(response.read().decode())
        return response.read(), int(response.headers[HEADER_LENGTH])

    def ask_and_check() -> None:
        answer, start = ask()
        wanted = {port["name"]: it for port, it in zip(model["outputs"], expected, strict=True)}
        for output in json.loads(answer[:start])["outputs"]:
            it = wanted.pop(output["name"])
            tolerance = TOLERANCES.get(it.dtype.name, 0)
            np.testing.assert_allclose(
                np.frombuffer(answer, it.dtype, it.size, start), it.ravel(), tolerance, tolerance
            )
            start += it.nbytes
        assert not wanted, f"the answer lacks {list(wanted)}"

    rate(ask_and_check, seconds / 2)
    return rate(ask, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a .pt2 or .pte without bfloat16 inputs and outputs")
    parser.add_argument("--batch", type=int, default=8, help="max_batch_size")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--size", type=int, default=64, help="for each other dynamic dimension")
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--server-sees-gpu", action="store_true", help="use KIND_GPU instances")
    options = parser.parse_args()

    # As the backend loads it.
    direct = devbound.load(options.model, GPU, precision="strict", allow_sizes_below_2=True)
    with direct, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        folder.mkdir()
        (folder / f"model{options.model.suffix}").symlink_to(options.model.resolve())
        for weights in options.model.resolve().parent.glob("*.ptd"):
            (folder / weights.name).symlink_to(weights)
        placement = [] if options.server_sees_gpu else [f"--device={GPU}"]
        with serve(folder.parent, [f"--batch=model={options.batch}", *placement], []) as server:
            model = get(server.http, MODEL_PATH)
            random = np.random.default_rng(0)

            def bind(rows: int) -> tuple[list[Array], Callable[[], object], list[Array]]:
                inputs = [draw(port, rows, options.size, random) for port in model["inputs"]]
                return inputs, *prepared_call(direct, inputs)

            for rows in (1, options.batch):
                inputs, call, outputs = bind(rows)
                print(f"direct calls of {rows}: {rows * rate(call, options.seconds):,.0f} rows a second")
            calls = [bind(1) for _ in range(options.clients)]
            jobs = [(server.http, model, inputs, outputs, options.seconds) for inputs, _, outputs in calls]
            with multiprocessing.get_context("spawn").Pool(options.clients) as pool:
                served = sum(pool.starmap(run_client, jobs, chunksize=1))
            counts = get(server.http, f"{MODEL_PATH}/stats")["model_stats"][0]
            mean = counts["inference_count"] / counts["execution_count"]
            print(f"served to {options.clients} clients: {served:,.0f} requests a second, {mean:.1f} to a batch")


if __name__ == "__main__":
    main()
