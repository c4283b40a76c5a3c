"""A key-value cache with a slot for each conversation, behind transformers' cache interface."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import Cache, DynamicLayer

KeysAndValues = tuple[Tensor, Tensor]


class Slots(nn.Module):
    """One attention layer's keys and values, each as [slot, head, position, feature]."""

    keys: Tensor
    values: Tensor

    def __init__(self, like: Any, slots: int, context: int) -> None:
        """`like` is a layer of a cache that the model has filled."""
        super().__init__()
        for name in ("keys", "values"):
            filled = getattr(like, name)
            self.register_buffer(name, filled.new_zeros(slots, filled.shape[1], context, filled.shape[3]))

    def fill(self, slot: Tensor, keys: Tensor, values: Tensor) -> KeysAndValues:
        """Starts a slot with one row's keys and values, which are all that this row attends to."""
        context = self.keys.shape[2]
        positions = torch.arange(context, device=slot.device)
        is_new = (positions < keys.shape[2])[:, None]
        # The rest is cleared, since a mask does not hide a NaN that an earlier conversation has left.
        for stored, new in ((self.keys, keys), (self.values, values)):
            stored[slot] = torch.where(is_new, new[:, :, positions.clamp(max=new.shape[2] - 1)], 0)
        return keys, values

    def extend(self, positions: Tensor, keys: Tensor, values: Tensor) -> KeysAndValues:
        """Adds one token to each of the first slots."""
        rows = torch.arange(positions.shape[0], device=positions.device)
        self.keys[rows, :, positions] = keys[:, :, 0]
        self.values[rows, :, positions] = values[:, :, 0]
        return self.first(positions.shape[0])

    def first(self, rows: int) -> KeysAndValues:
        return self.keys[:rows], self.values[:rows]


class _Layer(DynamicLayer):
    def __init__(self, store: Callable[[Tensor, Tensor], KeysAndValues]) -> None:
        super().__init__()
        self._store = store

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> KeysAndValues:
        return self._store(key_states, value_states)


def cache_over(layers: nn.ModuleList, store: Callable[[Slots, Tensor, Tensor], KeysAndValues]) -> Cache:
    """A cache for one call of the model. `store` takes a layer's new keys and values, and gives those to attend to."""
    return Cache(layers=[_Layer(partial(store, layer)) for layer in layers])


def mask_of(positions: Tensor, context: int, window: int | None, model: Any) -> Tensor:
    """What each row's one token adds to its score for each key, as [row, 1, 1, key]."""
    keys, own = torch.arange(context, device=positions.device), positions[:, None]
    attends = keys <= own if window is None else (keys <= own) & (keys > own - window)
    return torch.where(attends, 0, -torch.inf).to(model.dtype)[:, None, None, :]
