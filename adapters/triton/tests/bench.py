"""Requests a second for rows that the server joins into batches, beside direct calls on the same GPU.

Each client is a process that sends one row at a time over HTTP, and holds its answers to those of a direct call.
"""

import argparse
import http.client
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from ctypes import byref, c_size_t, c_uint64
from pathlib import Path
from typing import Any

import devbound
import numpy as np
from devbound import Array

from server import serve

GPU = 0
ALLOW_SIZES_BELOW_2 = 2
TOLERANCES = {"float16": 3e-2, "float32": 2e-3}
MODEL_PATH = "/v2/models/model"
HEADER_LENGTH = "Inference-Header-Content-Length"


class Program(devbound.Program):
    """Loaded as the backend loads it."""

    def __init__(self, path: Path) -> None:
        self.gpu, self.handle = GPU, c_uint64()
        size_and_flags = (c_uint64 * 32)(32 * 8, ALLOW_SIZES_BELOW_2)
        devbound.call("load", GPU, os.fsencode(path), size_and_flags, byref(self.handle))

    def bind(self, inputs: list[Array], output_count: int) -> tuple[Callable[[], object], list[Array]]:
        """A prepared call from host to host, and the arrays that it fills."""
        given = [devbound.tensor(it.ctypes.data, it.shape, it.dtype) for it in inputs]
        listed = (devbound.Tensor * len(given))(*given)
        devbound.call("program_prepare", GPU, self.handle, listed, c_size_t(len(given)), c_size_t(1))
        outputs = []
        for made in self.execute(given, [devbound.Tensor()] * output_count):
            dtype = f"{devbound.DTYPE_KINDS[made.dtype_code]}{made.dtype_bits // 8}"
            outputs.append(np.empty(made.shape[: made.ndim], dtype))
            devbound.call("tensor_release", GPU, byref(made), None)
        places = [devbound.tensor(it.ctypes.data, it.shape, it.dtype) for it in outputs]
        self.execute(given, places)
        return lambda: self.execute(given, places), outputs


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

    with tempfile.TemporaryDirectory() as scratch, devbound.initialized(GPU):
        folder = Path(scratch, "model")
        folder.mkdir()
        (folder / f"model{options.model.suffix}").symlink_to(options.model.resolve())
        for weights in options.model.resolve().parent.glob("*.ptd"):
            (folder / weights.name).symlink_to(weights)
        placement = [] if options.server_sees_gpu else [f"--device={GPU}"]
        with serve(folder.parent, [f"--batch=model={options.batch}", *placement], []) as server:
            model, program, random = get(server.http, MODEL_PATH), Program(options.model), np.random.default_rng(0)

            def bind(rows: int) -> tuple[list[Array], Callable[[], object], list[Array]]:
                inputs = [draw(port, rows, options.size, random) for port in model["inputs"]]
                return inputs, *program.bind(inputs, len(model["outputs"]))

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
