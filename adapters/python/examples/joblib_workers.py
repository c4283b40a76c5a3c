"""One joblib worker per GPU, each with its share of the inputs: joblib_workers.py MODEL INPUTS.npy [WORKERS]"""

import json
import os
import sys
from multiprocessing import Manager
from threading import Barrier
from typing import Any

import devbound
import numpy as np
from contexts import gpus_with_a_context
from joblib import Parallel, delayed
from numpy.typing import NDArray


def work(gpu: int, path: str, inputs: NDArray[Any], all_started: Barrier) -> dict[str, object]:
    # joblib gives a task to any idle worker, so without this a quick worker would take a second GPU's.
    all_started.wait(timeout=60)
    with devbound.load(path, gpu) as model:
        outputs = [model(one).tolist() for one in inputs]
        return {"process": os.getpid(), "gpu": gpu, "contexts": gpus_with_a_context(), "outputs": outputs}


def main(path: str, inputs: str, workers: str = "") -> None:
    # Counting starts the driver here. That is safe since loky's workers are new processes, not forks.
    gpus = devbound.device_count()
    shares = np.array_split(np.load(inputs), int(workers or gpus))
    with Manager() as manager:
        all_started = manager.Barrier(len(shares))
        tasks = (delayed(work)(index % gpus, path, share, all_started) for index, share in enumerate(shares))
        for index, report in enumerate(Parallel(n_jobs=len(shares), backend="loky", batch_size=1)(tasks)):
            print(json.dumps({"worker": index} | report))


if __name__ == "__main__":
    main(*sys.argv[1:])
