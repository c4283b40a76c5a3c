"""Whisper: the methods `encode`, `decode` and `sample`, over caches for both kinds of attention."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForSpeechSeq2Seq
from transformers.cache_utils import EncoderDecoderCache

from .._export.example import Example
from .cache import Slots, cache_over, mask_of
from .decoding import ATTEMPTS, SLOTS, Decoder
from .recipe import Options, Recipe


def _rules(config: Any, vocabulary: int) -> Tensor:
    """What to add to the logits after each position. The last row is for all later ones.

    A transcript starts with its language, its task and the token for no timestamps.
    """

    def only(tokens: Any) -> Tensor:
        return torch.full([vocabulary], -torch.inf).index_fill(0, torch.tensor(list(tokens)), 0)

    def all_but(tokens: Any) -> Tensor:
        return torch.zeros(vocabulary).index_fill(0, torch.tensor(tokens, dtype=torch.int64), -torch.inf)

    rows = []
    if getattr(config, "is_multilingual", False):
        rows += [only(config.lang_to_id.values()), only([config.task_to_id["transcribe"]])]
    never, not_first = list(config.suppress_tokens or []), list(config.begin_suppress_tokens or [])
    return torch.stack([*rows, only([config.no_timestamps_token_id]), all_but(never + not_first), all_but(never)])


class SpeechDecoder(Decoder):
    rules: Tensor

    def __init__(self, model: Any, slots: int, context: int, features: Tensor) -> None:
        super().__init__(model, slots, context)
        self.start_token: int = model.generation_config.decoder_start_token_id
        filled = model(features.to(model.dtype), decoder_input_ids=self.some_tokens(1, 1), use_cache=True)
        own, cross = filled.past_key_values.self_attention_cache, filled.past_key_values.cross_attention_cache
        self.cache = nn.ModuleList(Slots(it, self.slots, context) for it in own.layers if it.is_initialized)
        self.heard = nn.ModuleList(Slots(it, self.slots, it.keys.shape[2]) for it in cross.layers if it.is_initialized)
        self.register_buffer("rules", _rules(model.generation_config, self.vocabulary).to(model.device))

    def encode(self, input_features: Tensor, slot: Tensor) -> dict[str, Tensor]:
        """Starts the transcript of one clip in that slot. It gives the results of the start token."""
        cache = EncoderDecoderCache(
            cache_over(self.cache, lambda layer, keys, values: layer.fill(slot, keys, values)),
            cache_over(self.heard, lambda layer, keys, values: layer.fill(slot, keys, values)),
        )
        start = torch.full_like(slot, self.start_token)[:, None]
        features = input_features.to(self.model.dtype)
        output = self.model(features, decoder_input_ids=start, past_key_values=cache, use_cache=True)
        return self.results(output.logits[:, 0].float() + self.rules[0])

    def decode(self, tokens: Tensor, positions: Tensor) -> dict[str, Tensor]:
        """Gives each of the first slots one token, at a position of its own."""
        rows = tokens.shape[0]
        heard = cache_over(self.heard, lambda layer, *_: layer.first(rows))
        for layer, slots in zip(heard.layers, self.heard, strict=True):
            layer.keys, layer.values = slots.first(rows)
        own = cache_over(self.cache, lambda layer, keys, values: layer.extend(positions, keys, values))
        cache = EncoderDecoderCache(own, heard)
        cache.is_updated = dict.fromkeys(range(len(self.heard)), True)
        # The layers ask only whether the encoder's output is there, since the cache has its keys and values.
        unread = tokens.new_zeros(rows, 1, self.model.config.d_model, dtype=self.model.dtype)
        output = self.model(
            encoder_outputs=(unread,),
            decoder_input_ids=tokens[:, None],
            decoder_attention_mask=mask_of(positions, self.context, None, self.model),
            decoder_position_ids=positions[:, None],
            past_key_values=cache,
            use_cache=True,
        )
        return self.results(output.logits[:, 0].float() + self.rules[positions.clamp(max=len(self.rules) - 1)])

    def check_against_the_model(self, features: Tensor) -> None:
        """The caches are ours, so they must be shown to give what the model gives by itself."""
        # As in a running batch: an earlier row has no clip, and is at another position.
        slot = min(1, self.slots - 1)
        ours, expected = [], []
        for drawn in self.some_tokens(ATTEMPTS, len(self.rules)):
            tokens = torch.cat([self.numbers(self.start_token), drawn])
            output = self.model(features.to(self.model.dtype), decoder_input_ids=tokens[None], use_cache=False)
            expected.append(output.logits[:, -1].float() + self.rules[-1])
            self.encode(features, self.numbers(slot))
            for position in range(1, len(tokens)):
                rows = [nn.functional.pad(it, (slot, 0)) for it in (tokens[position, None], self.numbers(position))]
                logits = self.decode(*rows)["logits"][slot:]
            ours.append(logits)
        self.assert_same_logits(torch.cat(ours), torch.cat(expected))


def speech_recognition(options: Options) -> Recipe:
    model = options.load(AutoModelForSpeechSeq2Seq)
    config = model.config
    if config.model_type != "whisper":
        raise ValueError("Whisper is the only architecture that this task takes")
    frames = 2 * config.max_source_positions
    features = torch.randn(1, config.num_mel_bins, frames, generator=torch.Generator().manual_seed(0))
    features = (features / 4).to(model.device)
    context = options.length(config.max_target_positions, config.max_target_positions)
    decoder = SpeechDecoder(model, options.max_batch or SLOTS, context, features)
    decoder.check_against_the_model(features)

    first = decoder.numbers(0)
    methods = {"encode": Example([features, first], compare=decoder.compare)}
    steps = [("encode", [features, first]), ("encode", [-features, first + decoder.slots - 1])]
    steps += decoder.decoding_steps(range(1, len(decoder.rules) + 1))
    languages = {name.strip("<|>"): it for name, it in getattr(model.generation_config, "lang_to_id", {}).items()}
    return Recipe(decoder, methods | decoder.shared_methods(), steps, decoder.metadata(languages=languages))
