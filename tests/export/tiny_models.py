"""Real architectures of transformers, tiny and with seeded weights, saved as their publishers save them."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    *["a", "short", "one", "this", "sentence", "is", "longer", "and", "third", "."],
]
SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
# With the usual 0.02, a model's answer hardly depends on its input.
SPREAD = 0.3


def save(architecture: str, folder: Path, **settings: Any) -> Any:
    torch.manual_seed(0)
    model_class = getattr(transformers, architecture)
    model = model_class(model_class.config_class(**settings)).eval()
    model.save_pretrained(folder)
    return model


def decoder(folder: Path, architecture: str = "LlamaForCausalLM", **settings: Any) -> Any:
    usual = SMALL | {"num_hidden_layers": 2, "num_key_value_heads": 1, "vocab_size": 96, "eos_token_id": 2}
    return save(architecture, folder, initializer_range=SPREAD, tie_word_embeddings=True, **usual | settings)


def greedy(model: Any, prompt: list[int], count: int) -> list[int]:
    output = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=count, pad_token_id=0)
    return output[0, len(prompt) :].tolist()


def encoder(folder: Path, architecture: str) -> Any:
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=32).save_pretrained(folder)
    return save(architecture, folder, vocab_size=len(WORDS), initializer_range=SPREAD, **SMALL)


def add_pooling(folder: Path, *kinds: str, **pooling: Any) -> None:
    parts = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in ("Transformer", *kinds)]
    (folder / "modules.json").write_text(json.dumps(parts))
    (folder / "Pooling").mkdir(exist_ok=True)
    (folder / "Pooling/config.json").write_text(json.dumps(pooling))


def vision(folder: Path) -> Any:
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    return save("ViTForImageClassification", folder, image_size=16, patch_size=8, initializer_range=SPREAD, **SMALL)


def whisper(folder: Path) -> Any:
    sides = {"layers": 1, "attention_heads": 2, "ffn_dim": 48}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sides.items()}
    sizes |= {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 12, "max_target_positions": 16}
    tokens = {"eos_token_id": 50, "bos_token_id": 50, "pad_token_id": 50, "decoder_start_token_id": 51}
    model = save("WhisperForConditionalGeneration", folder, vocab_size=57, init_std=SPREAD, **sizes, **tokens)
    model.generation_config = transformers.GenerationConfig(
        **tokens,
        max_length=16,
        is_multilingual=True,
        lang_to_id={"<|en|>": 52, "<|de|>": 53},
        task_to_id={"translate": 54, "transcribe": 55},
        no_timestamps_token_id=56,
        suppress_tokens=[*range(10), *range(51, 57)],
        begin_suppress_tokens=[50],
    )
    model.save_pretrained(folder)
    return model
