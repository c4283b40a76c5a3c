"""What all the checks share."""

import faulthandler
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

STAGE = Path(__file__).resolve().parent.parent
IS_SIMULATED = "devbound_sim" in os.environ.get("DEVBOUND_DRIVER", "")

# A check that is stopped at its time limit says where it was.
faulthandler.register(signal.SIGTERM, chain=True)
faulthandler.enable()


def model_file(name: str) -> Path:
    [path] = (STAGE / "models" / name).glob("model.pt?")
    return path


def read_cases(name: str) -> list[dict[str, Any]]:
    """Each has lists of arrays, such as `inputs` and `outputs`."""
    folder = model_file(name).parent

    def with_arrays(one: dict[str, Any]) -> Any:
        return np.fromfile(folder / one["file"], one["dtype"]).reshape(one["shape"]) if "file" in one else one

    return json.loads((folder / "cases.json").read_text(), object_hook=with_arrays)


def assert_close(actual: Any, expected: Any) -> None:
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


def run_steps(steps: Iterable[tuple[str, Callable[[], None]]]) -> None:
    """Goes on after a failure, so that one run shows them all."""
    failures = 0
    for title, step in steps:
        try:
            step()
            print(f"passed: {title}")
        except Exception:  # noqa: BLE001
            print(f"failed: {title}\n{traceback.format_exc(limit=-3)}")
            failures += 1
    sys.exit(failures)


def run_functions(*steps: Callable[[], None]) -> None:
    run_steps((step.__name__.replace("_", " "), step) for step in steps)
