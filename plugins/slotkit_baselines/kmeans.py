"""Lloyd's algorithm, for a batch of images at once."""

import torch
from torch import Tensor

import slotkit
from slotkit.layers import full_precision, require_slots_like_tokens, widened
from slotkit.options import Count


class KMeans(slotkit.Grouper):
    """Hard clusters of each image's tokens, starting from the prior's slots.

    Args:
        iterations: Rounds of assigning tokens and moving centres.
    """

    trains_prior = False
    replayable = True

    def __init__(self, *, feature_dim: int, slot_dim: int, iterations: Count = 10) -> None:
        super().__init__()
        require_slots_like_tokens("kmeans", feature_dim, slot_dim)
        self.iterations = iterations

    def forward(self, features: slotkit.Features, slots: Tensor) -> slotkit.Grouping:
        tokens, centres = widened(features.tokens), widened(slots)
        labels = torch.arange(slots.shape[1], device=slots.device)[:, None]
        with full_precision(tokens):
            for _ in range(self.iterations):
                lengths = centres.square().sum(dim=-1, keepdim=True)
                distances = torch.baddbmm(lengths, centres, tokens.mT, alpha=-2)
                members = (distances.min(dim=1, keepdim=True).indices == labels).to(tokens.dtype)
                sizes = members.sum(dim=-1, keepdim=True)
                centres = torch.where(sizes > 0, members @ tokens / sizes.clamp_min(1), centres)
        return slotkit.Grouping(
            slots=centres.to(slots.dtype), masks=members.unflatten(-1, features.grid)
        )
