"""Noise that depends on a seed and an image alone: not on its batch, process or device."""

import torch
from torch import Tensor

_LOW_32_BITS = 2**32 - 1


def image_noise(inputs: Tensor, seed: int, shape: tuple[int, ...]) -> Tensor:
    """Standard normal values, `B *shape`, drawn by hashing each input with a counter."""
    levels = (inputs.detach().flatten(1).float() * 255).round().long()
    places = torch.arange(levels.shape[1], device=inputs.device)
    factors = _scramble(places + 1) >> 8 | 1  # small enough that the sum stays inside int64
    keys = _scramble((levels * factors).sum(1) + seed * 0x9E3779B1 % 2**32)
    counters = _scramble(torch.arange(1, torch.Size(shape).numel() + 1, device=inputs.device))
    bits = _scramble(keys[:, None] ^ counters) >> 9
    uniform = (bits + 0.5) / 2**23
    return (2**0.5 * torch.erfinv(2 * uniform - 1)).unflatten(1, shape)


def _scramble(values: Tensor) -> Tensor:
    """A 32-bit mixing function whose products stay inside int64."""
    values = values & _LOW_32_BITS
    for _ in range(3):
        values = ((values >> 16) ^ values) * 0x45D9F3B & _LOW_32_BITS
    return (values >> 16) ^ values
