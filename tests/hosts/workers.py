"""Runs an example with one worker per GPU, and at least two: workers.py joblib|torchrun"""

import json
import subprocess
import sys
import tempfile

import devbound
import numpy as np
from harness import STAGE, assert_close
from support import Fixture


def main(launcher: str) -> None:
    fixture, gpus = Fixture("et16-mlp"), devbound.device_count()
    workers = max(gpus, 2)
    # Neighbours get different cases, so a worker with the wrong share is noticed.
    order = [(worker + call) % 2 for worker in range(workers) for call in range(3)]
    with tempfile.NamedTemporaryFile(suffix=".npy") as inputs:
        np.save(inputs.name, np.stack(fixture.inputs)[order])
        example = [str(STAGE / f"package/{launcher}_workers.py"), str(fixture.path), inputs.name]
        torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        command = (
            [*example, str(workers)] if launcher == "joblib" else [*torchrun, f"--nproc-per-node={workers}", *example]
        )
        printed = subprocess.check_output([sys.executable, *command], text=True)

    reports = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    reports.sort(key=lambda report: report["worker"])
    assert len({report["process"] for report in reports}) == len(reports) == workers, printed
    assert [report["contexts"] for report in reports] == [[worker % gpus] for worker in range(workers)], printed
    assert_close(np.concatenate([report["outputs"] for report in reports]), np.stack(fixture.outputs)[order])
    print(f"{workers} workers, with contexts on {[report['contexts'] for report in reports]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
