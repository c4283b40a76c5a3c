"""Models at the sizes that people deploy. Depth is cut where every layer is alike, to keep exports short."""

from collections.abc import Callable

import torch
import torchvision
import transformers as hf
from architectures import (
    BF16,
    DEVICE,
    F16,
    F32,
    Case,
    decode_step,
    floats,
    images,
    model,
    padded_text,
    ready,
    several,
    tokens,
)
from torch import Tensor, nn


def built_on_device(make: Callable[[], nn.Module], dtype: torch.dtype) -> nn.Module:
    with torch.device(DEVICE):
        return ready(make(), dtype)


def llama_1b(layers: int) -> nn.Module:
    """Llama-3.2-1B has 16 such layers."""
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 128256, "max_position_embeddings": 8192}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    config = hf.LlamaConfig(num_hidden_layers=layers, tie_word_embeddings=True, **heads, **sizes)
    return built_on_device(lambda: hf.LlamaForCausalLM(config), BF16)


@model
def llama_1b_decode_bf16() -> Case:
    return decode_step(llama_1b(16), length=4096, positions=(100, 4000))


@model
def qwen3_8b_4_layers_decode_bf16() -> Case:
    sizes = {"hidden_size": 4096, "intermediate_size": 12288, "vocab_size": 16384}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    config = hf.Qwen3Config(num_hidden_layers=4, **heads, **sizes)
    return decode_step(built_on_device(lambda: hf.Qwen3ForCausalLM(config), BF16), length=4096)


@model
def llama_1b_4_layers_batch16_decode_bf16() -> Case:
    return decode_step(llama_1b(4), batch=16, length=1024)


@model
def bert_large_batch32_f16() -> Case:
    config = hf.BertConfig(hidden_size=1024, num_attention_heads=16, intermediate_size=4096, num_hidden_layers=4)
    return padded_text(hf.BertModel(config), F16, 32, 384)


@model
def resnet50_batch64_f16() -> Case:
    return images(torchvision.models.resnet50(), F16, 64)


@model
def dinov2_batch16_f16() -> Case:
    network = ready(hf.Dinov2Model(hf.Dinov2Config(num_hidden_layers=4)), F16)
    return Case(network, several(lambda: (floats(F16, 16, 3, 224, 224),)))


@model
def sd_unet_f16() -> Case:
    import diffusers

    class Denoiser(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.unet = diffusers.UNet2DConditionModel(
                block_out_channels=(320, 640),
                layers_per_block=1,
                cross_attention_dim=768,
                down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
                up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
            )

        def forward(self, latents: Tensor, step: Tensor, text: Tensor) -> Tensor:
            return self.unet(latents, step, text, return_dict=False)[0]

    step = torch.tensor([500.0], device=DEVICE)
    return Case(ready(Denoiser(), F16), several(lambda: (floats(F16, 2, 4, 64, 64), step, floats(F16, 2, 77, 768))))


@model
def hifigan_f32() -> Case:
    blocks = {"resblock_kernel_sizes": [3, 7], "resblock_dilation_sizes": [[1, 3], [1, 3]]}
    network = hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(initializer_range=0.03, **blocks))
    return Case(ready(network, F32), several(lambda: (floats(F32, 1, 200, 80),)))


@model
def mamba2_bf16() -> Case:
    sizes = {"hidden_size": 768, "num_heads": 24, "head_dim": 64, "vocab_size": 8192, "chunk_size": 64}
    config = hf.Mamba2Config(n_groups=1, num_hidden_layers=2, use_cache=False, **sizes)
    return Case(ready(hf.Mamba2ForCausalLM(config), BF16), several(lambda: (tokens(1, 128),)))


@model
def sampler_f32() -> Case:
    class Sampler(nn.Module):
        """Top-p up to the draw, whose result could not be compared."""

        def forward(self, logits: Tensor) -> tuple[Tensor, Tensor]:
            ordered, places = (logits / 0.7).softmax(-1).sort(descending=True)
            kept = ordered.masked_fill(ordered.cumsum(-1) - ordered > 0.9, 0)
            return kept / kept.sum(-1, keepdim=True), places[:, 0]

    return Case(Sampler(), several(lambda: (3 * floats(F32, 4, 128256),)))


@model
def mask_rcnn_head_f32() -> Case:
    class Head(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.body = nn.Sequential(nn.Conv2d(3, 64, 7, 4, 3), nn.ReLU(), nn.Conv2d(64, 64, 3, 2, 1), nn.ReLU())
            self.classify = nn.Linear(64 * 49, 80)

        def forward(self, image: Tensor, corners: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
            boxes = torch.cat([corners.abs() * 100, corners.abs() * 100 + 60], 1)
            kept = torchvision.ops.nms(boxes, scores, 0.5)
            pooled = torchvision.ops.roi_align(self.body(image), [boxes[:100]], 7, 1 / 8)
            return self.classify(pooled.flatten(1)), boxes[kept]

    calls = several(lambda: (floats(F32, 1, 3, 640, 640), floats(F32, 1000, 2), floats(F32, 1000)))
    return Case(ready(Head(), F32), calls, can_be_captured=False)


@model
def vocos_f32() -> Case:
    class Vocoder(nn.Module):
        window: Tensor

        def __init__(self) -> None:
            super().__init__()
            self.body = nn.Sequential(nn.Conv1d(100, 512, 7, padding=3), nn.GELU(), nn.Conv1d(512, 1026, 1))
            self.register_buffer("window", torch.hann_window(1024))

        def forward(self, mel: Tensor) -> Tensor:
            size, phase = self.body(mel).chunk(2, 1)
            frames = torch.fft.irfft(torch.polar(size.exp(), phase), 1024, 1) * self.window[:, None]
            return nn.functional.fold(frames, (1, 199 * 256 + 1024), (1, 1024), stride=(1, 256))

    return Case(ready(Vocoder(), F32), several(lambda: (floats(F32, 1, 100, 200),)))
