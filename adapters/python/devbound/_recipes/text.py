"""Text generation: the methods `prefill`, `decode` and `sample` over one cache."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim
from transformers import AutoModelForCausalLM
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from .._export.example import Example
from .cache import Slots, cache_over, mask_of
from .decoding import ATTEMPTS, SLOTS, Decoder
from .recipe import Options, Recipe

CONTEXT = 1024


class TextDecoder(Decoder):
    def __init__(self, model: Any, slots: int, context: int) -> None:
        super().__init__(model, slots, context)
        filled = getattr(model(self.some_tokens(1, 2), use_cache=True), "past_key_values", None)
        layers = getattr(filled, "layers", [])
        if not layers or any(type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers):
            raise ValueError("it keeps another state between tokens than keys and values")
        self.cache = nn.ModuleList(Slots(layer, self.slots, context) for layer in layers)
        self._windows = [getattr(layer, "sliding_window", None) for layer in layers]

    def prefill(self, tokens: Tensor, slot: Tensor) -> dict[str, Tensor]:
        """Starts a conversation in that slot. `tokens` is [1, length], and may be padded at its end with -1."""
        cache = cache_over(self.cache, lambda layer, keys, values: layer.fill(slot, keys, values))
        last = (tokens >= 0).sum(-1) - 1
        output = self.model(
            tokens.where(tokens != -1, 0),
            past_key_values=cache,
            use_cache=True,
            logits_to_keep=last,
        )
        if output.logits.shape[1] != 1:
            raise ValueError("it does not take logits_to_keep")
        return self.results(output.logits[:, 0])

    def decode(self, tokens: Tensor, positions: Tensor) -> dict[str, Tensor]:
        """Gives each of the first slots one token, at a position of its own."""
        cache = cache_over(self.cache, lambda layer, keys, values: layer.extend(positions, keys, values))
        output = self.model(
            tokens[:, None],
            attention_mask=self._masks(positions),
            position_ids=positions[:, None],
            past_key_values=cache,
            use_cache=True,
        )
        return self.results(output.logits[:, 0])

    def _masks(self, positions: Tensor) -> Any:
        """A model whose layers differ in their windows takes a mask for each type of layer."""
        masks = {window: mask_of(positions, self.context, window, self.model) for window in set(self._windows)}
        if len(masks) == 1:
            return masks[self._windows[0]]
        types = self.model.config.get_text_config().layer_types
        return {kind: masks[window] for kind, window in zip(types, self._windows, strict=False)}

    def check_against_the_model(self) -> None:
        """The cache and the masks are ours, so they must be shown to give what the model gives by itself."""
        # As in a running batch: the prompt is padded, and an earlier row is at another position.
        slot = min(1, self.slots - 1)
        for length in (min(6, self.context), self.context):
            prefilled, decoded, expected = [], [], []
            for tokens in self.some_tokens(ATTEMPTS, 1, length):
                expected.append(self.model(tokens, use_cache=False, logits_to_keep=2).logits[:, -2:].float())
                prompt = nn.functional.pad(tokens[:, :-1], (0, 1), value=-1)
                prefilled.append(self.prefill(prompt, self.numbers(slot))["logits"])
                rows = [nn.functional.pad(it, (slot, 0)) for it in (tokens[:, -1], self.numbers(length - 1))]
                try:
                    decoded.append(self.decode(*rows)["logits"][slot:])
                except (TypeError, ValueError) as error:
                    raise ValueError(f"it does not take a mask and a position for each row ({error})") from error
            self.assert_same_logits(torch.cat(prefilled), torch.cat(expected)[:, 0])
            self.assert_same_logits(torch.cat(decoded), torch.cat(expected)[:, 1])


def text_generation(options: Options) -> Recipe:
    model = options.load(AutoModelForCausalLM)
    longest = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    decoder = TextDecoder(model, options.max_batch or SLOTS, options.length(CONTEXT, longest))
    decoder.check_against_the_model()

    length = min(12, decoder.context - 1)
    prompt, first = decoder.some_tokens(1, length), decoder.numbers(0)
    shapes = [{1: Dim("length", min=1, max=decoder.context)}, None]
    methods = {"prefill": Example([prompt, first], dynamic_shapes=shapes, compare=decoder.compare)}

    # A padded prompt in the last slot, which then goes on beside the first one to the end of its cache.
    padded = torch.cat([prompt[:, :2], torch.full_like(prompt[:, 2:], -1)], dim=1)
    steps = [("prefill", [prompt, first]), ("prefill", [padded, first + decoder.slots - 1])]
    steps += decoder.decoding_steps([2, 3, decoder.context - 1])
    return Recipe(decoder, methods | decoder.shared_methods(), steps, decoder.metadata())
