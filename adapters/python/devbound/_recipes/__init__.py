"""`devbound.export_pretrained`. PyTorch and transformers are imported only when it is called."""

import os

from .._device import ordinal_of

TASKS = ("text-generation", "embedding", "text-classification", "image-classification", "speech-recognition")
DTYPES = ("float32", "bfloat16", "float16")


def export_pretrained(
    source: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    task: str | None = None,
    dtype: str | None = None,
    device: int | str = 0,
    max_batch: int | None = None,
    max_length: int | None = None,
    tolerance: float | None = None,
    quiet: bool = False,
) -> None:
    """Exports a model of transformers, given its name on the Hugging Face Hub or its folder.

    `task` and `dtype` are those of the checkpoint, unless you name them. `device` is the GPU that compiles and checks
    it. `max_batch` is the most rows of a call, or the most conversations at once.
    `max_length` is the most tokens of each. `tolerance` is that of `export`.
    """
    if task not in (None, *TASKS):
        raise ValueError(f"task is {task!r}, but must be one of {', '.join(TASKS)}")
    if dtype not in (None, *DTYPES):
        raise ValueError(f"dtype is {dtype!r}, but must be one of {', '.join(DTYPES)}")
    if max_batch is not None and max_batch < 1:
        raise ValueError(f"max_batch is {max_batch}, but must be 1 or more")
    if max_length is not None and max_length < 8:
        raise ValueError(f"max_length is {max_length}, but must be 8 or more")
    from .choosing import export_by_recipe
    from .recipe import Options

    options = Options(os.fspath(source), dtype or "auto", f"cuda:{ordinal_of(device)}", max_batch, max_length)
    export_by_recipe(options, task, path, tolerance, quiet)
