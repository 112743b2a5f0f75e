"""Pixel-adaptive mask refinement (Araslanov and Roth 2020, arXiv 2005.08104)."""

import itertools
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

import slotkit
from slotkit.crops import shrunk
from slotkit.layers import widened
from slotkit.options import Count, Positive, Side

_DIRECTIONS = [step for step in itertools.product((-1, 0, 1), repeat=2) if step != (0, 0)]


class Edges(slotkit.Refiner):
    """Repeatedly replaces each pixel's masks by their mean over neighbours of similar colour.

    Args:
        size: Larger images are shrunk to about `size × size` pixels for refinement.
        iterations: Rounds of averaging.
        dilations: A pixel has 8 neighbours at each of these distances.
        tolerance: The colour difference that counts as alike, in local standard deviations.
        smoothing: The radius of a last box blur, which removes specks.
    """

    def __init__(
        self,
        *,
        size: Side = 160,
        iterations: Count = 20,
        dilations: Annotated[tuple[Side, ...], Field(min_length=1)] = (1, 3, 6, 12),
        tolerance: Positive = 0.1,
        smoothing: Annotated[int, Field(ge=0, le=32)] = 2,
    ) -> None:
        super().__init__()
        self.size, self.iterations, self.smoothing = size, iterations, smoothing
        self.dilations, self.tolerance = dilations, tolerance

    def forward(self, images: Tensor, masks: Tensor) -> Tensor:
        size = shrunk(images.shape[2:], self.size / images.shape[2:].numel() ** 0.5)
        images = F.interpolate(widened(images), size, mode="bilinear", antialias=True)
        # On a CPU, refine one image at a time, so that it stays in the processor's cache.
        chunk = 1 if images.is_cpu else len(images)
        pairs = zip(images.contiguous().split(chunk), widened(masks).split(chunk), strict=True)
        return torch.cat([self._refine(*pair) for pair in pairs])

    def _refine(self, images: Tensor, masks: Tensor) -> Tensor:
        """An unused slot's mask is empty, and would stay so. Only the others are worked on."""
        refined = masks.new_zeros(*masks.shape[:2], *images.shape[2:])
        if (is_used := masks.flatten(2).any(dim=2).any(dim=0)).any():
            enlarged = F.interpolate(
                masks[:, is_used].contiguous(), images.shape[2:], mode="bilinear"
            )
            refined[:, is_used] = self._averaged(self._weights(images), enlarged)
        return refined

    def _averaged(self, weights: Tensor, masks: Tensor) -> Tensor:
        for _ in range(self.iterations):
            neighbours, masks = self._neighbours(masks), torch.zeros_like(masks)
            for weight, neighbour in zip(weights, neighbours, strict=True):
                masks.addcmul_(weight, neighbour)
        padded = F.pad(masks, [self.smoothing] * 4, mode="replicate")
        return F.avg_pool2d(padded, 2 * self.smoothing + 1, stride=1)

    def _weights(self, images: Tensor) -> Tensor:
        """Each neighbour's share: `neighbours B 1 H W`."""
        differences = torch.stack(self._neighbours(images)).sub_(images)
        variances = differences.square().mean(dim=0) - differences.mean(dim=0).square()
        scales = self.tolerance * variances.clamp_min(0).sqrt() + 1e-4
        logits = differences.abs_().div_(-scales).mean(dim=2, keepdim=True)
        return logits.softmax(dim=0)

    def _neighbours(self, maps: Tensor) -> list[Tensor]:
        reach, (height, width) = max(self.dilations), maps.shape[2:]
        padded = F.pad(maps, [reach] * 4, mode="replicate")
        return [
            padded.narrow(2, reach + down * far, height).narrow(3, reach + right * far, width)
            for far in self.dilations
            for down, right in _DIRECTIONS
        ]
