"""The test models, whose folder DEVBOUND_TEST_MODELS names, and comparisons with their recorded results."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (It gives NumPy the name bfloat16.)
import numpy as np

import devbound

GPU = 1


def path_of(name: str) -> Path:
    [path] = Path(os.environ["DEVBOUND_TEST_MODELS"], name).glob("model.pt?")
    return path


def load(name: str, **options: Any) -> devbound.Model:
    return devbound.load(path_of(name), GPU, **options)


def cases(name: str) -> list[dict[str, Any]]:
    folder = path_of(name).parent

    def read(entry: dict[str, Any]) -> Any:
        return np.fromfile(folder / entry["file"], entry["dtype"]).reshape(entry["shape"]) if "file" in entry else entry

    return json.loads((folder / "cases.json").read_text(), object_hook=read)


def first_case(name: str) -> tuple[Any, Any]:
    case = cases(name)[0]
    return case["inputs"][0], case["outputs"][0]


def assert_close(actual: Any, expected: Any) -> None:
    if isinstance(expected, list):
        for one, other in zip(actual if len(expected) > 1 else [actual], expected, strict=True):
            assert_close(one, other)
    elif expected is None:
        assert actual is None
    else:
        actual = actual.numpy() if isinstance(actual, devbound.DeviceArray) else actual
        assert (type(actual), actual.dtype, actual.shape) == (np.ndarray, expected.dtype, expected.shape)
        tolerance = 2e-2 if expected.itemsize == 2 else 1e-4
        np.testing.assert_allclose(actual.astype(complex), expected.astype(complex), rtol=tolerance, atol=tolerance)


def in_new_process(code: str, **environment: str) -> str:
    tests = str(Path(__file__).parent)
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {tests!r})\n{code}"]
    return subprocess.check_output(command, text=True, env=os.environ | environment, timeout=120)
