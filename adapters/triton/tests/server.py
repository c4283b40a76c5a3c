"""Starts the real server, through devbound-triton, on free ports of this machine."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

STAGE = Path(os.environ["DEVBOUND_TEST_STAGE"])
START_SECONDS = 300


@dataclass
class Server:
    http: str
    grpc: str
    metrics: str
    log: Path


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def serve(
    folder: Path, options: list[str], server_options: list[str], statuses: tuple[int, ...] = (0,)
) -> Iterator[Server]:
    ports = dict(zip(("http", "grpc", "metrics"), free_ports(3), strict=True))
    command = [str(STAGE / "triton/devbound-triton"), str(folder), f"--server={os.environ['TRITON_SERVER']}", *options]
    command += ["--", *(f"--{service}-port={port}" for service, port in ports.items()), *server_options]
    with tempfile.NamedTemporaryFile() as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        log, deadline = Path(file.name), time.monotonic() + START_SECONDS
        try:
            while "Started Metrics Service" not in log.read_text():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the server did not start:\n{log.read_text()}")
                time.sleep(0.05)
            http, grpc, metrics = (f"127.0.0.1:{port}" for port in ports.values())
            yield Server(http, grpc, metrics, log)
        finally:
            process.terminate()
        if process.wait() not in statuses:
            raise RuntimeError(f"the server ended with status {process.returncode}:\n{log.read_text()}")
