"""Models that answer in one call: embeddings, reranking and other text classification, and image classification."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.export import Dim
from transformers.utils import cached_file

from .._export.example import Example
from .recipe import Options, Recipe, batch_dim

BATCH = 256
LENGTH = 512
# The name of each kind of pooling, by its switch in the files of sentence-transformers before version 6.
_SWITCHES = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


def read_json(source: str, name: str) -> Any:
    """None if the model has no such file."""
    path = cached_file(source, name, _raise_exceptions_for_missing_entries=False)
    return path and json.loads(Path(path).read_text(encoding="utf-8"))


def _run_on_text(model: Any, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None) -> Any:
    types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
    return model(input_ids=input_ids, attention_mask=attention_mask, **types)


def _pool(mode: str, states: Tensor, mask: Tensor) -> Tensor:
    is_token = mask[:, :, None] != 0
    if mode == "mean":
        return states.where(is_token, 0).sum(1) / is_token.sum(1).clamp(min=1)
    if mode == "max":
        return states.where(is_token, -torch.inf).amax(1)
    # Padding may be on either side.
    places = torch.arange(mask.shape[1], device=mask.device)
    first, last = places.where(mask != 0, mask.shape[1] - 1).amin(1), places.where(mask != 0, 0).amax(1)
    return states[torch.arange(mask.shape[0], device=mask.device), first if mode == "cls" else last]


class Embedder(nn.Module):
    """It pools as the model's files for sentence-transformers say, or else takes the mean, as that library does."""

    def __init__(self, model: Any, source: str) -> None:
        super().__init__()
        self.model = model
        self._mode = "mean"
        self._normalizes = False
        for part in read_json(source, "modules.json") or []:
            kind = part["type"].rpartition(".")[2]
            if kind == "Pooling":
                self._mode = _pooling_mode(read_json(source, f"{part['path']}/config.json"))
            elif kind == "Normalize":
                self._normalizes = True
            elif kind != "Transformer":
                raise ValueError(f"it has a module of the type {part['type']}")

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Tensor:
        states = _run_on_text(self.model, input_ids, attention_mask, token_type_ids).last_hidden_state.float()
        pooled = _pool(self._mode, states, attention_mask)
        return nn.functional.normalize(pooled, dim=-1) if self._normalizes else pooled


def _pooling_mode(config: dict[str, Any]) -> str:
    switched = [key.removeprefix("pooling_mode_") for key, it in config.items() if "pooling_mode_" in key and it]
    stated = config.get("pooling_mode") or [_SWITCHES.get(it, it) for it in switched]
    modes = [stated] if isinstance(stated, str) else stated
    if len(modes) != 1 or modes[0] not in ("cls", "mean", "max", "lasttoken") or not config.get("include_prompt", True):
        raise ValueError(f"its pooling is {config}, and not one of cls, mean, max and lasttoken over all tokens")
    return modes[0]


class TextClassifier(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Tensor:
        return _run_on_text(self.model, input_ids, attention_mask, token_type_ids).logits.float()


class ImageClassifier(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Tensor) -> Tensor:
        return self.model(pixel_values=pixel_values.to(self.model.dtype)).logits.float()


def _recipe(module: nn.Module, inputs: dict[str, Tensor], options: Options, length: int | None = None) -> Recipe:
    """`inputs` has three rows."""
    most = options.max_batch or BATCH
    dims = {0: batch_dim(most)} if most > 1 else {}
    if length:
        dims[1] = Dim("length", min=1, max=length)
    inputs = {name: tensor[: 3 if most > 1 else 1].to(options.device) for name, tensor in inputs.items()}
    example = Example(kwargs=inputs, dynamic_shapes=dict.fromkeys(inputs, dims))
    # As a step, a batch of one must work or the export fails.
    return Recipe(module, {"forward": example}, [("forward", [tensor[:1] for tensor in inputs.values()])])


def _on_text(module: Any, options: Options, usual_length: int | None, takes_pairs: bool) -> Recipe:
    """The inputs are those that the model's tokenizer gives."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.source, trust_remote_code=False)
    positions = getattr(module.model.config, "max_position_embeddings", tokenizer.model_max_length)
    longest = min(positions, tokenizer.model_max_length)
    length = options.length(usual_length or LENGTH, longest)
    texts = ["A short one.", "This sentence is longer, so that the others are padded.", "And a third."]
    pairs = texts[::-1] if takes_pairs else None
    inputs = tokenizer(texts, pairs, padding=True, truncation=True, max_length=length, return_tensors="pt")
    names = [name for name in ("input_ids", "attention_mask", "token_type_ids") if name in inputs]
    return _recipe(module, {name: inputs[name] for name in names}, options, length)


def embedding(options: Options) -> Recipe:
    module = Embedder(options.load(transformers.AutoModel), options.source)
    usual_length = (read_json(options.source, "sentence_bert_config.json") or {}).get("max_seq_length")
    return _on_text(module, options, usual_length, takes_pairs=False)


def text_classification(options: Options) -> Recipe:
    module = TextClassifier(options.load(transformers.AutoModelForSequenceClassification))
    return _on_text(module, options, None, takes_pairs=True)


def image_classification(options: Options) -> Recipe:
    """The images have the size that the model's processor gives."""
    module = ImageClassifier(options.load(transformers.AutoModelForImageClassification))
    images = list(np.random.default_rng(0).integers(256, size=(3, 256, 256, 3), dtype=np.uint8))
    processor = transformers.AutoImageProcessor.from_pretrained(options.source, trust_remote_code=False)
    pixels = processor(images, return_tensors="pt")["pixel_values"]
    return _recipe(module, {"pixel_values": pixels.contiguous()}, options)
