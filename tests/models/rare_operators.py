"""Tiny models for the operators of vocoders, detectors and statistics."""

import torch
from torch import Tensor, fft, nn
from torch.export import Dim
from torch.nn import functional

from cases import Model, calls
from features import Function, Tensors


def inverse_spectra() -> Model:
    """Inverse transforms of any length, with the copies, pads and conjugates around them."""

    def body(_: nn.Module, signals: Tensor, images: Tensor) -> Tensors:
        length = signals.shape[1]
        spectra = fft.rfft(signals)
        correlations = fft.irfft(spectra * fft.rfft(signals + 1).conj(), length)
        low = torch.zeros(2, 6, 5, dtype=torch.complex64, device=images.device)
        low[..., :2] = fft.rfft2(images)[..., :2] * 2
        pairs = torch.complex(images, images.cos())
        shifted = fft.ifft2(torch.cat([pairs, pairs / torch.exp(-pairs)]))
        mirrored = fft.ifft(images).imag + pairs.conj().imag + (pairs.flip(0).conj() + pairs).imag
        return correlations, fft.irfft2(low), fft.irfft(fft.rfft(images), 13), shifted.real + shifted.imag, mirrored

    inputs = ((torch.randn(3, length), torch.randn(2, 6, 8)) for length in (12, 12, 15, 8))
    return Model(Function(body), calls(inputs), ({1: Dim.DYNAMIC(min=4, max=64)}, {}))


def detections() -> Model:
    """Results whose sizes depend on the data."""
    from torchvision import ops

    def body(_: nn.Module, image: Tensor, corners: Tensor, scores: Tensor, labels: Tensor) -> Tensors:
        boxes = torch.cat([corners, corners + 3], 1)
        kept = ops.nms(boxes, scores, 0.3)
        pooled = ops.roi_align(image, [boxes[:5]], 2, aligned=True)
        return kept, pooled, *labels.unique(return_inverse=True, return_counts=True), scores.repeat_interleave(labels)

    def inputs() -> Tensors:
        return torch.randn(1, 2, 9, 9), torch.rand(70, 2) * 8, torch.randn(70), torch.randint(4, (70,))

    return Model(Function(body), calls(inputs() for _ in range(3)))


def ranks_and_samples() -> Model:
    """Operators that replay although they follow their data."""

    def body(_: nn.Module, routes: Tensor, volume: Tensor) -> Tensors:
        counts, rows = routes.float().histc(3, 0, 2).int(), volume.view(-1, 5)
        return (
            torch.repeat_interleave(counts, output_size=len(routes)),
            functional.grid_sample(volume, volume[0, :, :2, :2, :3][None], align_corners=False),
            rows[:3].index_reduce(0, routes[:8], rows[:8], "amax"),
            torch.cdist(rows[:4], rows, p=1).median(1).values,
            rows.kthvalue(2).values + rows.median(),
        )

    return Model(Function(body), calls((torch.randint(most, (70,)), torch.randn(1, 2, 3, 4, 5)) for most in (3, 3, 1)))
