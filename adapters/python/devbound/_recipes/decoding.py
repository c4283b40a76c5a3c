"""What the recipes for text and for speech share: choosing tokens, and the file's notes for `Generator`."""

import json
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .._export.comparing import assert_close, largest_finite, tolerance_for
from .._export.example import Example
from .._generation import METADATA_PREFIX, VERSION
from .recipe import batch_dim

SLOTS = 16
# How many sequences a check of the cache tries.
ATTEMPTS = 5


def _running_sums(rows: Tensor) -> Tensor:
    """In two levels. Inductor splits one long `cumsum` among blocks, and PyTorch 2.11 fails to compile that here."""
    width = 256
    blocks = nn.functional.pad(rows, (0, -rows.shape[1] % width)).unflatten(1, (-1, width)).cumsum(-1)
    before = nn.functional.pad(blocks[:, :, -1], (1, -1)).cumsum(-1)
    return (blocks + before[:, :, None]).flatten(1)[:, : rows.shape[1]]


class Decoder(nn.Module):
    def __init__(self, model: Any, slots: int, context: int) -> None:
        super().__init__()
        self.model = model
        # See `batch_dim`.
        self.slots = 3 if slots == 2 else slots
        self.context = context
        self.vocabulary: int = model.get_output_embeddings().weight.shape[0]

    @staticmethod
    def results(logits: Tensor) -> dict[str, Tensor]:
        logits = logits.float()
        return {"next_tokens": logits.argmax(-1), "logits": logits}

    def sample(
        self, logits: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, uniform: Tensor
    ) -> dict[str, Tensor]:
        """Each row has settings of its own, and a number from [0, 1) that decides its draw.

        A temperature of 0 takes the best token, and a `top_k` of 0 sets no limit.
        """
        ordered, tokens = logits.sort(dim=-1, descending=True, stable=True)
        ranks = torch.arange(logits.shape[1], device=logits.device)
        count = torch.where(temperature > 0, torch.where(top_k > 0, top_k, logits.shape[1]), 1)
        weights = ((ordered - ordered[:, :1]) / temperature.clamp(min=1e-6)[:, None]).exp()
        weights = weights.where(ranks < count[:, None], 0)
        sums = _running_sums(weights)
        # The last token that is kept always has weight, whatever the rounding of the sums.
        is_kept = (sums - weights < top_p[:, None] * sums[:, -1:]) & (weights > 0)
        last = ranks.where(is_kept, 0).amax(-1, keepdim=True)
        drawn = (sums <= uniform[:, None] * sums.gather(1, last)).sum(-1, keepdim=True).minimum(last)
        return {"next_tokens": tokens.gather(1, drawn)[:, 0]}

    def some_tokens(self, *shape: int) -> Tensor:
        """The same on each export, and the caller's random numbers are left alone."""
        drawn = torch.randint(self.vocabulary, shape, generator=torch.Generator().manual_seed(sum(shape)))
        return drawn.to(self.model.device)

    def numbers(self, *values: float) -> Tensor:
        return torch.tensor(values, device=self.model.device)

    def compare(self, actual: list[Any], expected: list[Any], tolerance: float) -> None:
        """Rounding may decide between tokens whose logits are nearly equal."""
        (tokens, logits), (_, expected_logits) = actual, expected
        assert_close("the logits", logits, expected_logits, tolerance)
        assert_close("the best token's logit", logits.gather(1, tokens[:, None])[:, 0], logits.amax(-1), 0)

    def assert_same_logits(self, ours: Tensor, models: Tensor) -> None:
        """Each is [attempt, token]. Rounding can throw one attempt far off, and a fault throws off most."""
        shares = (ours - models).abs().nan_to_num(0, torch.inf).amax(-1) / largest_finite(models)
        if ours.isnan().any() or shares.median() > tolerance_for(self.parameters()):
            raise ValueError(f"with a cache in slots, its logits are off by {shares.median():.1%} of the largest")

    def for_each_slot(self, *rows: Tensor, compare: Any = None) -> Example:
        """Of a method whose inputs all have a row for each of the first slots."""
        if self.slots == 1:
            return Example([it[:1] for it in rows], compare=compare)
        dim = batch_dim(self.slots)
        return Example(rows, dynamic_shapes=[{0: dim}] * len(rows), compare=compare)

    def shared_methods(self) -> dict[str, Example]:
        logits = 4 * torch.randn(3, self.vocabulary, generator=torch.Generator().manual_seed(0))
        temperature, top_k = self.numbers(0.8, 0.0, 1.3), self.numbers(0, 0, 20)
        top_p, uniform = self.numbers(0.9, 1.0, 1.0), self.numbers(0.7, 0.5, 0.9)
        positions = self.numbers(3, 0, 1).clamp(max=self.context - 1)
        return {
            "decode": self.for_each_slot(self.some_tokens(3), positions, compare=self.compare),
            "sample": self.for_each_slot(logits.to(self.model.device), temperature, top_k, top_p, uniform),
        }

    def decoding_steps(self, positions: Iterable[int]) -> list[tuple[str, list[Tensor]]]:
        """For all slots, and then for one row. As steps, those must work or the export fails."""
        tokens = self.some_tokens(self.slots)
        steps = [("decode", [tokens, torch.full_like(tokens, position)]) for position in positions]
        return steps + [(name, [it[:1] for it in example.args]) for name, example in self.shared_methods().items()]

    def metadata(self, **more: Any) -> dict[str, str]:
        stop = self.model.generation_config.eos_token_id
        notes = {
            "version": VERSION,
            "slots": self.slots,
            "context": self.context,
            "vocabulary": self.vocabulary,
            "stop_tokens": [] if stop is None else [stop] if isinstance(stop, int) else list(stop),
        }
        return {METADATA_PREFIX + name: json.dumps(value) for name, value in (notes | more).items()}
