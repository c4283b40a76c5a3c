"""Sends a model's requests to the Triton backend over HTTP. A time is what the server counts for the backend."""

import http.client
import json
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import torch
from architectures import flatten
from cases import raw_bytes
from torch import Tensor
from traffic_from_c import cold_caches
from traffic_models import TRAFFIC
from traffic_passes import THREADS, Figure, Job, begin, farthest, sketch

from server import serve

MODEL_PATH = "/v2/models/model"
HEADER_LENGTH = "Inference-Header-Content-Length"
TYPES = {"FP16": torch.float16, "BF16": torch.bfloat16, "FP32": torch.float32}
REPEATS = 60


class Client:
    def __init__(self, address: str) -> None:
        self.connection = http.client.HTTPConnection(address)
        self.model = self.get(MODEL_PATH)
        self.nanoseconds = 0

    def close(self) -> None:
        self.connection.close()

    def get(self, path: str) -> Any:
        self.connection.request("GET", path)
        return json.load(self.connection.getresponse())

    def ask(self, inputs: list[Tensor]) -> Tensor:
        """Asks only for the last output, which is the smallest, and gives its sketch."""
        data = [raw_bytes(it) for it in inputs]
        ports, wanted = zip(self.model["inputs"], inputs, data, strict=True), self.model["outputs"][-1]
        listed = [{**port, "shape": it.shape, "parameters": {"binary_data_size": len(raw)}} for port, it, raw in ports]
        outputs = [{"name": wanted["name"], "parameters": {"binary_data": True}}]
        header = json.dumps({"inputs": listed, "outputs": outputs}).encode()
        self.connection.request(
            "POST", f"{MODEL_PATH}/infer", header + b"".join(data), {HEADER_LENGTH: str(len(header))}
        )
        response = self.connection.getresponse()
        body = bytearray(response.read())
        if response.status != 200:
            raise RuntimeError(body.decode())
        answer = torch.frombuffer(body[int(response.headers[HEADER_LENGTH]) :], dtype=TYPES[wanted["datatype"]])
        return sketch(answer)

    def ask_and_time(self, inputs: list[Tensor]) -> tuple[float, Tensor]:
        """For a server's only client."""
        answer = self.ask(inputs)
        return self.time_since_last(), answer

    def time_since_last(self) -> float:
        parts, before = ("compute_input", "compute_infer", "compute_output"), self.nanoseconds
        # The server may count a request only after it has answered.
        while self.nanoseconds == before:
            counts = self.get(f"{MODEL_PATH}/stats")["model_stats"][0]["inference_stats"]
            self.nanoseconds = sum(counts[part]["ns"] for part in parts)
        return (self.nanoseconds - before) / 1e3


@contextmanager
def serving(job: Job, ranges: str, instances: int) -> Iterator[tuple[str, Figure]]:
    """Gives the address of a new server with cold caches. Its figure has the time of the load, and later the memory."""
    parameters = {"device": "0", "precision": "pytorch", "ranges": ranges}
    config = ['backend: "devbound"', f"instance_group {{ kind: KIND_MODEL count: {instances} }}"]
    config += [
        f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}' for key, value in parameters.items()
    ]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as caches:
        os.environ.update(cold_caches(caches))
        Path(folder, "model/1").mkdir(parents=True)
        Path(folder, "model/1/model.pt2").symlink_to(job.file)
        Path(folder, "model/config.pbtxt").write_text("\n".join(config))
        with serve(Path(folder), [], ["--model-control-mode=explicit"]) as server:
            before, start = used_mib(), time.perf_counter()
            urlopen(f"http://{server.http}/v2/repository/models/model/load", b"").close()
            figure: Figure = {"prepare_seconds": time.perf_counter() - start}
            yield server.http, figure
            figure["mib"] = [used_mib() - before]


def used_mib() -> float:
    free, total = torch.cuda.mem_get_info()
    return (total - free) / 2**20


def through_triton(job: Job) -> Figure:
    """The backend always prepares a range, so a cold one gets a range of one shape.

    It cannot tune one shape of a range, so its ideal is only a request that is repeated.
    """
    begin()
    requests = [[it.cpu() for it in flatten(job.inputs(number))] for number in range(len(job.requests))]
    exact, to_prepare = [it[-1:] for it in job.kept("sketches")], TRAFFIC[job.name].to_prepare

    def timed_pass(client: Client) -> Figure:
        results = [client.ask_and_time(inputs) for inputs in requests]
        difference = farthest(([answer] for _, answer in results), exact)
        return {"times": [taken for taken, _ in results], "difference": difference}

    def share(address: str, first: int) -> float:
        with closing(Client(address)) as client:
            return farthest(([client.ask(inputs)] for inputs in requests[first::THREADS]), exact[first::THREADS])

    with serving(job, to_prepare(is_whole=False), 1) as (address, cold), closing(Client(address)) as client:
        cold |= timed_pass(client)
    with serving(job, to_prepare(), 1) as (address, prepared), closing(Client(address)) as client:
        prepared |= timed_pass(client)
        samples = (requests[number] for number in job.sample())
        ideal = [statistics.median(client.ask_and_time(inputs)[0] for _ in range(REPEATS)) for inputs in samples]
    with serving(job, to_prepare(is_whole=False), THREADS) as (address, threads), ThreadPoolExecutor(THREADS) as pool:
        threads["difference"] = max(pool.map(partial(share, address), range(THREADS)))
    return {"cold": cold, "prepared": prepared, "threads": threads, "ideal": {"times": ideal}}
