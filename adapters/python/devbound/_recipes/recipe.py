"""What a recipe is given, and what it gives to `export`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch.export import Dim

from .._export.example import Example


class Options(NamedTuple):
    source: str
    dtype: Any
    device: Any
    max_batch: int | None
    max_length: int | None

    def length(self, usual: int, longest: int | None) -> int:
        """`longest` is the most tokens that the model takes, if it says."""
        if longest and self.max_length and self.max_length > longest:
            raise ValueError(f"it takes at most {longest} tokens, and max_length is {self.max_length}")
        return self.max_length or min(usual, longest or usual)

    def load(self, auto_class: Any) -> Any:
        model, found = auto_class.from_pretrained(
            self.source, dtype=self.dtype, trust_remote_code=False, output_loading_info=True
        )
        # transformers would fill them with random numbers. Nothing here uses an encoder's pooler by itself.
        is_bare = auto_class.__name__ == "AutoModel"
        if missing := sorted(it for it in found["missing_keys"] if not (is_bare and it.startswith("pooler."))):
            raise ValueError(f"its checkpoint lacks {missing[0]}, which {type(model).__name__} needs")
        return model.to(self.device).eval()


def batch_dim(most: int) -> Any:
    # PyTorch compiles for sizes from 2, so it would take a size of at most 2 to be static.
    return Dim("batch", min=1, max=max(most, 3))


class Recipe(NamedTuple):
    module: Any
    methods: Mapping[str, Example]
    steps: Sequence[tuple[str, Sequence[Any]]] = ()
    metadata: Mapping[str, str] | None = None
