"""The tensors of a call: PyTorch's on a GPU, and NumPy's on the simulator, which PyTorch cannot use."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def for_call(tensor: Tensor) -> Any:
    if torch.cuda.is_available():
        return tensor.cuda()
    if tensor.dtype != torch.bfloat16:
        return tensor.numpy()
    import ml_dtypes

    return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)


def from_call(result: Any) -> Tensor:
    if isinstance(result, Tensor):
        return result.cpu()
    if result.dtype.name == "bfloat16":
        return torch.from_numpy(result.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(result)
