"""Architectures on which nothing was tuned, to show what the passes do for a model that they have not met."""

import timm
import torchvision
import transformers as hf
from architectures import BF16, F16, Case, floats, images, llama, model, ready, several, tokens
from torch import Tensor, nn

NAMES = "convnext_batch8_f16", "swin_batch8_bf16", "video_resnet_f16", "wav2vec2_f16", "llama_prefill_bf16"


@model
def convnext_batch8_f16() -> Case:
    # The default scale of each block's result, 1e-6, would hide any error in it.
    return images(timm.create_model("convnext_tiny", ls_init_value=0.5), F16, 8)


@model
def swin_batch8_bf16() -> Case:
    return images(timm.create_model("swin_tiny_patch4_window7_224"), BF16, 8)


@model
def video_resnet_f16() -> Case:
    return Case(ready(torchvision.models.video.r3d_18(), F16), several(lambda: (floats(F16, 2, 3, 16, 112, 112),)))


@model
def wav2vec2_f16() -> Case:
    network = hf.Wav2Vec2Model(hf.Wav2Vec2Config(num_hidden_layers=4))
    return Case(ready(network, F16), several(lambda: (floats(F16, 4, 80_000),)))


@model
def llama_prefill_bf16() -> Case:
    class Prefill(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = llama(4)

        def forward(self, prompt: Tensor) -> Tensor:
            return self.network(prompt, use_cache=False).logits

    return Case(ready(Prefill(), BF16), several(lambda: (tokens(2, 500),)))
