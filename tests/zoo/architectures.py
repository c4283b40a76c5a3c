"""Well-known architectures with seeded random weights, set up as their users export them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import timm
import torch
import torchvision
import transformers as hf
from torch import Tensor, nn
from torch.export import Dim

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CALLS = 3
DECODER_STEPS = 200
# A cache of up to this many tokens is filled by stepping.
LONGEST_FILLED_CACHE = 512

Inputs = tuple[Tensor, ...] | dict[str, Tensor]


def in_float32(module: nn.Module) -> nn.Module:
    return copy.deepcopy(module).float()


def split(inputs: Inputs) -> tuple[tuple[Tensor, ...], dict[str, Tensor]]:
    return ((), inputs) if isinstance(inputs, dict) else (inputs, {})


def flatten(inputs: Inputs) -> list[Tensor]:
    return list(inputs.values() if isinstance(inputs, dict) else inputs)


@dataclass
class Case:
    """The first of `calls` is also the example for the exporter, and the one that is timed, except in a decoder."""

    module: nn.Module
    calls: list[Inputs]
    dynamic_shapes: Any = None
    strict: bool = False
    can_be_captured: bool = True
    reference: Callable[[nn.Module], nn.Module] = in_float32
    # For a decoder: how many tokens its cache holds when it is timed.
    positions: tuple[int, ...] = ()
    # For a decoder: the inputs of a step at a position.
    step: Callable[[int], Inputs] | None = None
    is_slow_to_check: bool = False

    def timed_calls(self) -> list[Inputs]:
        return [self.step(position) for position in self.positions] if self.step else self.calls[:1]

    def export(self) -> torch.export.ExportedProgram:
        return torch.export.export(
            self.module, *split(self.calls[0]), dynamic_shapes=self.dynamic_shapes, strict=self.strict
        )


MODELS: dict[str, Callable[[], Case]] = {}


def model(make: Callable[[], Case]) -> Callable[[], Case]:
    MODELS[make.__name__] = make
    return make


def ready(module: nn.Module, dtype: torch.dtype) -> nn.Module:
    return module.to(DEVICE, dtype).eval()


def floats(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randn(*shape, device=DEVICE).to(dtype)


def tokens(*shape: int) -> Tensor:
    return torch.randint(5, 1000, shape, device=DEVICE)


def several(draw: Callable[[], Inputs]) -> list[Inputs]:
    return [draw() for _ in range(CALLS)]


def images(module: nn.Module, dtype: torch.dtype, batch: int, side: int = 224) -> Case:
    """Fresh batch norms let a deep network's values sink to zero, so one training pass gives them real statistics."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    module.to(DEVICE).train()(floats(F32, 8, 3, side, side))
    return Case(ready(module, dtype), several(lambda: (floats(dtype, batch, 3, side, side),)))


def padded_text(module: nn.Module, dtype: torch.dtype, batch: int, length: int) -> Case:
    def draw(batch: int, length: int) -> Inputs:
        mask = torch.ones(batch, length, dtype=torch.int64, device=DEVICE)
        mask[-1, length // 2 :] = 0
        return {"input_ids": tokens(batch, length), "attention_mask": mask}

    calls = [*several(lambda: draw(batch, length)), draw(3, 37), draw(8, 509)]
    return Case(ready(module, dtype), calls, dict.fromkeys(calls[0], {0: Dim.AUTO, 1: Dim.AUTO}))


def with_cache(module: Any, batch: int, length: int, wrapper: Callable[[Any], nn.Module]) -> nn.Module:
    cache = {"batch_size": batch, "max_cache_len": length, "device": DEVICE}
    module.generation_config = hf.GenerationConfig(use_cache=True, cache_implementation="static", cache_config=cache)
    return wrapper(module)


def checked_positions(length: int) -> list[int]:
    """In a long cache, the first steps are followed by some all along it, and by the last ones."""
    if length <= LONGEST_FILLED_CACHE:
        return list(range(length))
    last = range(length - 4, length)
    return [*range(DECODER_STEPS), *range(DECODER_STEPS, last.start, length // 32 - 1), *last]


def next_tokens(batch: int, length: int, position: int) -> dict[str, Tensor]:
    return {"input_ids": tokens(batch, 1), "cache_position": torch.tensor([position], device=DEVICE)}


def decode_step(
    module: nn.Module,
    batch: int = 1,
    length: int = 512,
    positions: tuple[int, ...] = (100,),
    wrapper: Callable[[Any], nn.Module] = hf.TorchExportableModuleWithStaticCache,
    draw: Callable[[int, int, int], Inputs] = next_tokens,
    plain: nn.Module | None = None,
) -> Case:
    """One token for each row, against a static key-value cache that the module keeps as buffers.

    `plain` is the reference for a module that cannot be converted to float32.
    """
    step = partial(draw, batch, length)
    calls = [step(position) for position in checked_positions(length)]
    return Case(
        with_cache(module, batch, length, wrapper),
        calls,
        strict=True,
        reference=lambda _: with_cache(in_float32(plain or module), batch, length, wrapper),
        positions=positions,
        step=step,
        is_slow_to_check=length > LONGEST_FILLED_CACHE,
    )


def llama(layers: int) -> nn.Module:
    """SmolLM2-135M has 30 such layers."""
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152}
    return ready(hf.LlamaForCausalLM(hf.LlamaConfig(num_hidden_layers=layers, **heads, **sizes)), BF16)


def quantized(make_config: Callable[[Any], Any]) -> Case:
    """The reference is the network before it was quantized."""
    from torchao import quantization

    network = ready(nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)), BF16)
    exact = in_float32(network)
    quantization.quantize_(network, make_config(quantization))
    return Case(network, several(lambda: (floats(BF16, 32, 1024),)), reference=lambda _: exact)


@model
def resnet50_f32() -> Case:
    return images(torchvision.models.resnet50(), F32, 8)


@model
def resnet50_f16() -> Case:
    return images(torchvision.models.resnet50(), F16, 1)


@model
def efficientnet_f16() -> Case:
    return images(torchvision.models.efficientnet_b0(), F16, 1)


@model
def vit_bf16() -> Case:
    return images(timm.create_model("vit_base_patch16_224"), BF16, 1)


@model
def deeplab_f16() -> Case:
    return images(torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None), F16, 2, 320)


@model
def minilm_f32() -> Case:
    config = hf.BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
    return padded_text(hf.BertModel(config), F32, 2, 64)


@model
def bert_f16() -> Case:
    return padded_text(hf.BertModel(hf.BertConfig()), F16, 2, 128)


@model
def gpt2_f16() -> Case:
    network = ready(hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=6, use_cache=False)), F16)
    return Case(network, several(lambda: (tokens(1, 128),)))


@model
def llama_decode_bf16() -> Case:
    return decode_step(llama(8))


@model
def t5_f32() -> Case:
    network = ready(hf.T5ForConditionalGeneration(hf.T5Config(num_layers=3, use_cache=False)), F32)
    return Case(network, several(lambda: {"input_ids": tokens(1, 64), "decoder_input_ids": tokens(1, 16)}))


@model
def whisper_encoder_f16() -> Case:
    return Case(ready(hf.WhisperModel(hf.WhisperConfig()).encoder, F16), several(lambda: (floats(F16, 1, 80, 3000),)))


@model
def mixtral_bf16() -> Case:
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "vocab_size": 4096, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
    config = hf.MixtralConfig(use_cache=False, experts_implementation="batched_mm", **heads, **sizes)
    return Case(ready(hf.MixtralForCausalLM(config), BF16), several(lambda: (tokens(1, 32),)))


@model
def int4_weights() -> Case:
    return quantized(lambda q: q.Int4WeightOnlyConfig(group_size=32, int4_packing_format="tile_packed_to_4d"))


@model
def int8_dynamic() -> Case:
    return quantized(lambda q: q.Int8DynamicActivationInt8WeightConfig())


@model
def float8_dynamic() -> Case:
    return quantized(lambda q: q.Float8DynamicActivationFloat8WeightConfig())


@model
def recommender_f32() -> Case:
    class Recommender(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bags = nn.EmbeddingBag(10_000, 64, mode="mean")
            self.head = nn.Sequential(nn.Linear(77, 256), nn.ReLU(), nn.Linear(256, 100))

        def forward(self, dense: Tensor, ids: Tensor, offsets: Tensor) -> Tensor:
            return self.head(torch.cat([dense, self.bags(ids, offsets)], 1)).topk(5).values

    offsets = torch.arange(0, 320, 10, device=DEVICE)
    return Case(ready(Recommender(), F32), several(lambda: (floats(F32, 32, 13), tokens(320), offsets)))


@model
def log_mel_f32() -> Case:
    class LogMel(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("window", torch.hann_window(400))
            self.register_buffer("filters", torch.rand(80, 201))

        def forward(self, audio: Tensor) -> Tensor:
            power = torch.stft(audio, 400, 160, window=self.window, return_complex=True).abs() ** 2
            return (self.filters @ power).clamp(min=1e-10).log10()

    return Case(ready(LogMel(), F32), several(lambda: (floats(F32, 1, 16000),)))


@model
def box_filter_f32() -> Case:
    class BoxFilter(nn.Module):
        def forward(self, boxes: Tensor, scores: Tensor) -> Tensor:
            kept = torch.nonzero(scores > 0.5)[:, 0]
            return boxes[kept] * scores[kept, None].cumsum(0)

    return Case(BoxFilter(), several(lambda: (floats(F32, 8400, 4), floats(F32, 8400))), can_be_captured=False)
