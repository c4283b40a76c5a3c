"""One torchrun worker per GPU, each with its share of the inputs.

torchrun --standalone --nproc-per-node gpu torchrun_workers.py MODEL INPUTS.npy
"""

import json
import os
import sys

import devbound
import numpy as np
from contexts import gpus_with_a_context


def main(path: str, inputs: str) -> None:
    rank = int(os.environ["RANK"])
    gpu = int(os.environ["LOCAL_RANK"]) % devbound.device_count()
    share = np.array_split(np.load(inputs), int(os.environ["WORLD_SIZE"]))[rank]
    with devbound.load(path, gpu) as model:
        outputs = [model(one).tolist() for one in share]
        report = {"worker": rank, "process": os.getpid(), "gpu": gpu, "contexts": gpus_with_a_context()}
    # One write, since the workers share their standard output.
    sys.stdout.write(json.dumps(report | {"outputs": outputs}) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
