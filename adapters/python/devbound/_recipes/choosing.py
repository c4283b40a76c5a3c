"""Finds the recipe for a model, and names the model in whatever goes wrong."""

import os

import torch
from transformers import AutoConfig

from .._export import export
from ..errors import ExportError
from . import encoders, speech, text
from .recipe import Options

_RECIPES = {
    "text-generation": text.text_generation,
    "embedding": encoders.embedding,
    "text-classification": encoders.text_classification,
    "image-classification": encoders.image_classification,
    "speech-recognition": speech.speech_recognition,
}
# By how the name of the checkpoint's class ends. The first that fits counts.
_TASKS = {
    "ForCausalLM": "text-generation",
    "LMHeadModel": "text-generation",
    "ForSequenceClassification": "text-classification",
    "ForImageClassification": "image-classification",
    "WhisperForConditionalGeneration": "speech-recognition",
    "Model": "embedding",
}


def _task_of(source: str, architecture: str) -> str:
    parts = encoders.read_json(source, "modules.json") or []
    if any(part["type"].endswith(".Pooling") for part in parts):
        return "embedding"
    for ending, task in _TASKS.items():
        if architecture.endswith(ending):
            return task
    raise ExportError(
        f"{source} is a {architecture}, which has no recipe; name one of the tasks {', '.join(_RECIPES)} if it fits, "
        "or pass the module to devbound.export"
    )


def export_by_recipe(
    options: Options, task: str | None, path: str | os.PathLike[str], tolerance: float | None, quiet: bool
) -> None:
    config = AutoConfig.from_pretrained(options.source, trust_remote_code=False)
    architecture = (config.architectures or [type(config).__name__])[0]
    task = task or _task_of(options.source, architecture)
    try:
        with torch.no_grad():
            module, methods, steps, metadata = _RECIPES[task](options)
        export(
            module.eval(),
            path,
            methods=methods,
            steps=steps,
            state="zeros",
            tolerance=tolerance,
            metadata=metadata,
            quiet=quiet,
        )
    except OSError:
        raise
    except Exception as error:
        raise ExportError(f"{options.source}, a {architecture}, cannot be exported for {task}: {error}") from error
