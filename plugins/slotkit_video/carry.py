"""A predictor with nothing to train, which moves the last frame's masks with its tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor

import slotkit
from slotkit.layers import (
    coordinates,
    full_precision,
    require_slots_like_tokens,
    to_tokens,
    widened,
)
from slotkit.options import Count, NonNegative, Positive

_WIDTH = 384  # that of a small ViT, whose layers may lie side by side
_LEAST_TOKENS = 0.5  # a slot that carries less than this has lost its object


class Carry(slotkit.Predictor):
    """Each token takes the masks of the most similar tokens near it in the last frame.

    Tokens are compared by the encoder's target, such as a ViT's own features. A slot then starts at
    the mean of the tokens under its carried mask, which is the M step of EM. One that carries
    nothing takes the prior's slot that lies farthest from the others, to find a new object.

    Args:
        neighbours: How many tokens of the last frame each one takes masks from.
        temperature: They weigh `softmax(cosine / temperature)`.
        distance: This times the squared distance, in shares of the frame, is taken off each cosine.
    """

    def __init__(
        self,
        *,
        feature_dim: int,
        slot_dim: int,
        neighbours: Count = 5,
        temperature: Positive = 0.05,
        distance: NonNegative = 1.0,
    ) -> None:
        super().__init__()
        require_slots_like_tokens("carry", feature_dim, slot_dim)
        self.neighbours = neighbours
        self.temperature, self.distance = temperature, distance

    def forward(
        self, previous: slotkit.Grouped, features: slotkit.Features, fresh: Tensor
    ) -> Tensor:
        with full_precision(fresh):
            masks = self._carried(previous, features)
            masks = F.pad(masks, (0, 0, 0, fresh.shape[1] - masks.shape[1]))
            totals = masks.sum(dim=-1, keepdim=True)
            means = masks @ widened(features.tokens) / totals.clamp_min(_LEAST_TOKENS)
            return _refilled(means, totals[..., 0] >= _LEAST_TOKENS, widened(fresh)).to(fresh.dtype)

    @torch.no_grad()
    def _carried(self, previous: slotkit.Grouped, features: slotkit.Features) -> Tensor:
        """The last frame's masks on this frame's tokens, `B K N`."""
        before, grouping = previous
        masks = F.adaptive_avg_pool2d(widened(grouping.masks), before.grid).flatten(2)
        new, old = _descriptors(features), _descriptors(before)
        here, there = (coordinates(x.grid, masks.device).to(masks) for x in (features, before))
        scores = new @ old.mT - self.distance * torch.cdist(here, there).square()
        scores, chosen = scores.topk(min(self.neighbours, old.shape[1]), dim=-1)
        images = torch.arange(len(masks), device=masks.device)[:, None, None]
        shares = (scores / self.temperature).softmax(dim=-1)
        return torch.einsum("bnj,bnjk->bkn", shares, masks.mT[images, chosen])


def _descriptors(features: slotkit.Features) -> Tensor:
    maps = widened(features.target)
    if maps.shape[2:] != features.grid:
        maps = F.adaptive_avg_pool2d(maps, features.grid)
    values = to_tokens(maps)
    # Sums of channels keep the cosines roughly as they are, at a fraction of the work.
    if values.shape[-1] % _WIDTH == 0:
        values = values.unflatten(-1, (-1, _WIDTH)).sum(dim=2)
    return F.normalize(values - values.mean(dim=1, keepdim=True), dim=-1)


def _refilled(slots: Tensor, is_used: Tensor, fresh: Tensor) -> Tensor:
    """`slots`, with each unused one in turn replaced by the fresh slot farthest from the used."""
    with torch.no_grad():
        nearest = torch.cdist(fresh, slots).where(is_used[:, None], torch.inf).amin(dim=-1)
        between, chosen = torch.cdist(fresh, fresh), []
        images = torch.arange(len(slots), device=slots.device)
        for used in is_used.unbind(1):
            chosen.append(nearest.argmax(dim=-1))
            nearest = nearest.where(used[:, None], nearest.minimum(between[images, chosen[-1]]))
    return slots.where(is_used[..., None], fresh[images[:, None], torch.stack(chosen, dim=1)])
