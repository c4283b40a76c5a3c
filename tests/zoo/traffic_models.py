"""Models with dynamic shapes, and seeded requests for them."""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass, replace

import architectures
import torch
import torchvision
import transformers as hf
from architectures import BF16, DEVICE, F16, Case, Inputs, floats, images, llama, padded_text, tokens
from torch import Tensor, nn
from torch.export import Dim

Sizes = tuple[int, ...]
DECODER_LAYERS = 8


@dataclass
class Traffic:
    make: Callable[[], Case]
    # The values of each dynamic size.
    ranges: tuple[range, ...]
    inputs_of: Callable[..., Inputs]
    # Which dimension of the first input each of those is.
    dimensions: tuple[int, ...]
    output_type: torch.dtype = F16

    def to_prepare(self, is_whole: bool = True) -> str:
        """The whole range, or only its first shape."""
        pairs = zip(self.dimensions, (it if is_whole else it[:1] for it in self.ranges), strict=True)
        return "; ".join(f"input0[{dim}] = {sizes[0]}..{sizes[-1]} by {sizes.step}" for dim, sizes in pairs)

    def draw(self, count: int, seed: int) -> list[Sizes]:
        """Two in five are sure to differ from each other, as far as the range has shapes."""
        shapes, chance = list(itertools.product(*self.ranges)), random.Random(seed)
        requests = chance.sample(shapes, min(2 * count // 5, len(shapes)))
        requests += chance.choices(shapes, k=count - len(requests))
        chance.shuffle(requests)
        return requests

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


class GrowingCache(nn.Module):
    """Takes a token and each layer's keys and values, and gives the logits and the same with that token's."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, token: Tensor, past: list[Tensor]) -> list[Tensor]:
        cache = hf.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.network(token, past_key_values=cache, use_cache=True).logits
        return [logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))]


class Selection(nn.Module):
    def forward(self, scores: Tensor) -> Tensor:
        return scores[scores > 0]


def growing_cache() -> Case:
    """The network of the zoo's `llama_decode_bf16`, whose cache is static."""
    shapes = None, [{2: Dim.AUTO}] * (2 * DECODER_LAYERS)
    return Case(GrowingCache(llama(DECODER_LAYERS)).eval(), [token_and_past(100)], shapes)


def resnet50_and_selection() -> Case:
    network = architectures.resnet50_f16()
    return replace(network, module=nn.Sequential(network.module, Selection()))


def selection() -> Case:
    return Case(Selection(), [(floats(F16, 1, 1000),)])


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


def token_and_past(length: int) -> Inputs:
    return tokens(1, 1), [floats(BF16, 1, 3, length, 64) for _ in range(2 * DECODER_LAYERS)]


def picture(height: int, width: int) -> Inputs:
    return (floats(F16, 1, 3, height, width),)


BATCHES_AND_LENGTHS = range(2, 9), range(16, 385)
SIDES = range(128, 320, 4)

TRAFFIC = {
    "bert_f16": Traffic(architectures.bert_f16, BATCHES_AND_LENGTHS, texts, (0, 1)),
    "minilm_f16": Traffic(minilm, BATCHES_AND_LENGTHS, texts, (0, 1)),
    "llama_prefill_bf16": Traffic(llama_prefill, (range(16, 2048),), prompt, (1,), BF16),
    "resnet18_any_size_f16": Traffic(resnet18, (SIDES, SIDES), picture, (2, 3)),
}

# These are timed from C alone.
OTHERS = {
    "growing_cache": growing_cache,
    "llama_decode_bf16": architectures.llama_decode_bf16,
    "resnet50_and_selection": resnet50_and_selection,
    "resnet50_f16": architectures.resnet50_f16,
    "selection": selection,
}


def seeded_case(name: str) -> Case:
    torch.manual_seed(0)
    return TRAFFIC[name].make() if name in TRAFFIC else OTHERS[name]()
