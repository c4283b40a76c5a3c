"""The buffers that a module's methods write."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class State:
    """Remembers their present values."""

    def __init__(self, module: nn.Module, names: Iterable[str]) -> None:
        self._module = module
        self._buffers = {name: module.get_buffer(name) for name in names}
        # A large cache is mostly zeros, which need no copy.
        self._values = {name: buffer.clone() for name, buffer in self._buffers.items() if _has_set_bits(buffer)}

    def __bool__(self) -> bool:
        return bool(self._buffers)

    def names_not_zero(self) -> list[str]:
        return list(self._values)

    def clear(self) -> None:
        for buffer in self._buffers.values():
            buffer.zero_()

    def restore(self) -> None:
        self.clear()
        # A method may have assigned another tensor to a name.
        self._assign(self._buffers)
        for name, value in self._values.items():
            self._buffers[name].copy_(value)

    @contextmanager
    def replaced_by_first(self, convert: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """For a while, the module has converted copies of the remembered values."""
        present = {name: self._module.get_buffer(name) for name in self._buffers}
        try:
            for name, buffer in self._buffers.items():
                first = self._values[name].clone() if name in self._values else torch.zeros_like(buffer)
                self._assign({name: convert(first)})
            yield
        finally:
            self._assign(present)

    def _assign(self, buffers: Mapping[str, Tensor]) -> None:
        for name, buffer in buffers.items():
            owner, _, member = name.rpartition(".")
            setattr(self._module.get_submodule(owner), member, buffer)


def _has_set_bits(buffer: Tensor) -> bool:
    return bool(buffer.contiguous().view(-1).view(torch.uint8).any())
