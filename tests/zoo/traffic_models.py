"""Models with dynamic shapes, and seeded requests for them."""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass, replace

import architectures
import torch
import torchvision
import transformers as hf
from architectures import DEVICE, F16, Case, Inputs, floats, images, llama, padded_text, tokens
from torch import Tensor, nn
from torch.export import Dim

Sizes = tuple[int, ...]


@dataclass
class Traffic:
    make: Callable[[], Case]
    # The values of each dynamic size.
    ranges: tuple[range, ...]
    inputs_of: Callable[..., Inputs]

    def case(self) -> Case:
        torch.manual_seed(0)
        return self.make()

    def draw(self, count: int, seed: int) -> list[Sizes]:
        return random.Random(seed).choices(list(itertools.product(*self.ranges)), k=count)

    def inputs(self, number: int, sizes: Sizes) -> Inputs:
        """Every process gets the same values for the request of that number."""
        torch.manual_seed(number)
        return self.inputs_of(*sizes)


class Prefill(nn.Module):
    """Gives the logits of the token that follows a prompt."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, prompt: Tensor) -> Tensor:
        return self.network(prompt, use_cache=False, logits_to_keep=1).logits


def minilm() -> Case:
    config = hf.BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
    return padded_text(hf.BertModel(config), F16, 2, 64)


def llama_prefill() -> Case:
    return Case(Prefill(llama(8)).eval(), [prompt(128)], ({1: Dim.AUTO},))


def resnet18() -> Case:
    return replace(images(torchvision.models.resnet18(), F16, 1), dynamic_shapes=({2: Dim.AUTO, 3: Dim.AUTO},))


def texts(batch: int, length: int) -> Inputs:
    """A batch is padded to its longest text."""
    lengths = torch.randint(1, length + 1, (batch, 1), device=DEVICE)
    lengths[0] = length
    mask = torch.arange(length, device=DEVICE) < lengths
    return {"input_ids": tokens(batch, length), "attention_mask": mask.long()}


def prompt(length: int) -> Inputs:
    return (tokens(1, length),)


def picture(height: int, width: int) -> Inputs:
    return (floats(F16, 1, 3, height, width),)


BATCHES_AND_LENGTHS = range(2, 9), range(16, 385)
SIDES = range(128, 320, 4)

TRAFFIC = {
    "bert_f16": Traffic(architectures.bert_f16, BATCHES_AND_LENGTHS, texts),
    "minilm_f16": Traffic(minilm, BATCHES_AND_LENGTHS, texts),
    "llama_prefill_bf16": Traffic(llama_prefill, (range(16, 2048),), prompt),
    "resnet18_any_size_f16": Traffic(resnet18, (SIDES, SIDES), picture),
}
