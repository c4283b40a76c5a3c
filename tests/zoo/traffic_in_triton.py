"""Sends a model's requests to the Triton backend over HTTP. A time is what the server counts for the backend."""

import http.client
import json
import statistics
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from architectures import flatten
from torch import Tensor
from traffic_models import TRAFFIC
from traffic_passes import Figure, Job, begin, farthest, sketch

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

    def ask(self, inputs: list[Tensor]) -> tuple[float, Tensor]:
        """Asks only for the last output, which is the smallest."""
        data = [it.cpu().view(torch.uint8).numpy().tobytes() for it in inputs]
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
        return self.time_since_last(), answer

    def time_since_last(self) -> float:
        parts, before = ("compute_input", "compute_infer", "compute_output"), self.nanoseconds
        # The server may count a request only after it has answered.
        while self.nanoseconds == before:
            counts = self.get(f"{MODEL_PATH}/stats")["model_stats"][0]["inference_stats"]
            self.nanoseconds = sum(counts[part]["ns"] for part in parts)
        return (self.nanoseconds - before) / 1e3


def through_triton(job: Job) -> Figure:
    """The backend cannot tune one shape of a range, so its ideal is only a request that is repeated."""
    begin()
    parameters = {"device": "0", "precision": "pytorch", "ranges": TRAFFIC[job.name].to_prepare()}
    config = ['backend: "devbound"', "instance_group { kind: KIND_MODEL }"]
    config += [
        f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}' for key, value in parameters.items()
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model/1").mkdir(parents=True)
        Path(folder, "model/1/model.pt2").symlink_to(job.file)
        Path(folder, "model/config.pbtxt").write_text("\n".join(config))
        with serve(Path(folder), ["--device=0"], []) as server, closing(Client(server.http)) as client:
            results = [client.ask(flatten(job.inputs(number))) for number in range(len(job.requests))]
            samples = [flatten(job.inputs(number)) for number in job.sample()]
            ideal = [statistics.median(client.ask(inputs)[0] for _ in range(REPEATS)) for inputs in samples]
    difference = farthest(([sketch(answer)] for _, answer in results), (it[-1:] for it in job.kept("sketches")))
    return {"prepared": {"times": [time for time, _ in results], "difference": difference}, "ideal": {"times": ideal}}
