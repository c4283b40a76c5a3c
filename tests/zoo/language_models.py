"""Decoders with other masks, of other families, and with quantized weights."""

import copy
from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from architectures import BF16, DEVICE, F16, Case, Inputs, decode_step, model, next_tokens
from deployed import built_on_device, llama_1b
from torch import Tensor, nn

# Weights above the usual size make attention uneven, so that each key matters.
SMALL: dict[str, Any] = {
    "num_hidden_layers": 2,
    "hidden_size": 512,
    "intermediate_size": 1408,
    "vocab_size": 4096,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "initializer_range": 0.05,
}
LEFT_PADDING = 0, 1, 7, 64, 65, 130, 255, 290


@model
def sliding_window_decode_bf16() -> Case:
    config = hf.MistralConfig(sliding_window=100, **SMALL)
    return decode_step(built_on_device(lambda: hf.MistralForCausalLM(config), BF16), positions=(300,))


class WithPaddedRows(hf.TorchExportableModuleWithStaticCache):
    """All rows write to one place in the cache, and the caller says which places and position each row has."""

    def forward(  # type: ignore[override]
        self, input_ids: Tensor, cache_position: Tensor, attention_mask: Tensor, position_ids: Tensor
    ) -> Tensor:
        for layer in self.static_cache.layers:
            layer.cumulative_length.copy_(cache_position[0])
        rows = {"input_ids": input_ids, "attention_mask": attention_mask, "position_ids": position_ids}
        return self.model(**rows, past_key_values=self.static_cache, use_cache=True).logits


def next_padded_tokens(batch: int, length: int, position: int) -> Inputs:
    """A row that is still in its padding sees its own key, since PyTorch's kernels disagree on a row with none."""
    starts = torch.tensor(LEFT_PADDING, device=DEVICE).clamp(max=position)[:, None]
    places = torch.arange(length, device=DEVICE)
    mask = (starts <= places) & (places <= position)
    return next_tokens(batch, length, position) | {"attention_mask": mask.long(), "position_ids": position - starts}


@model
def padded_rows_decode_f16() -> Case:
    network = built_on_device(lambda: hf.Qwen2ForCausalLM(hf.Qwen2Config(**SMALL)), F16)
    return decode_step(network, len(LEFT_PADDING), positions=(300,), wrapper=WithPaddedRows, draw=next_padded_tokens)


@model
def gemma3_4b_4_layers_decode_bf16() -> Case:
    sizes = {"hidden_size": 2560, "intermediate_size": 10240, "vocab_size": 32768, "sliding_window": 1024}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256}
    layers = ["sliding_attention"] * 3 + ["full_attention"]
    config = hf.Gemma3TextConfig(num_hidden_layers=len(layers), layer_types=layers, **heads, **sizes)
    network = built_on_device(lambda: hf.Gemma3ForCausalLM(config), BF16)
    return decode_step(network, length=4096, positions=(100, 4000))


@model
def phi3_mini_4_layers_decode_bf16() -> Case:
    network = built_on_device(lambda: hf.Phi3ForCausalLM(hf.Phi3Config(num_hidden_layers=4)), BF16)
    return decode_step(network, length=4096, positions=(100, 4000))


def quantized_llama(make_config: Callable[[Any], Any]) -> Case:
    """The reference has the rounded weights, since the error of rounding them would hide any other."""
    from torchao import quantization

    network = llama_1b(4)
    rounded = copy.deepcopy(network)
    quantization.quantize_(network, make_config(quantization))
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Linear):
            identity = torch.eye(layer.in_features, dtype=BF16, device=DEVICE)
            rounded.get_submodule(name).weight = nn.Parameter(layer(identity).T.contiguous())
    return decode_step(network, length=1024, plain=rounded)


@model
def llama_1b_4_layers_decode_int8() -> Case:
    return quantized_llama(lambda q: q.Int8WeightOnlyConfig(set_inductor_config=False))


@model
def llama_1b_4_layers_decode_float8() -> Case:
    return quantized_llama(lambda q: q.Float8WeightOnlyConfig(set_inductor_config=False))


@model
def llama_1b_4_layers_decode_int4() -> Case:
    packing = {"group_size": 128, "int4_packing_format": "tile_packed_to_4d"}
    return quantized_llama(lambda q: q.Int4WeightOnlyConfig(set_inductor_config=False, **packing))
