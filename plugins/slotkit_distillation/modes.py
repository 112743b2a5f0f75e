"""Initial slots at the peaks of the tokens' density."""

import torch
import torch.nn.functional as F
from torch import Tensor

import slotkit
from slotkit.layers import full_precision, require_slots_like_tokens, widened
from slotkit.options import NonNegative, Positive

_LEAST_LOGIT = -30  # lower ones would give denormal floats, which are slow


class Modes(slotkit.Prior):
    """Each time, the token with the greatest product of density and distance from those chosen.

    `farthest` picks outliers, such as a token on an outline, and so wastes slots on them.

    Args:
        sharpness: A token's density is the sum of `exp(sharpness × (cosine − 1))` over all tokens.
        density: The power of the density in the product. Higher values favour large regions.
    """

    replayable = True

    def __init__(
        self,
        *,
        feature_dim: int,
        slot_dim: int,
        sharpness: Positive = 60.0,
        density: NonNegative = 0.5,
    ) -> None:
        super().__init__()
        require_slots_like_tokens("modes", feature_dim, slot_dim)
        self.sharpness, self.density = sharpness, density

    def forward(self, features: slotkit.Features, num_slots: int) -> Tensor:
        tokens = features.tokens
        images = torch.arange(tokens.shape[0], device=tokens.device)
        with torch.no_grad(), full_precision(tokens):
            points = F.normalize(widened(tokens), dim=-1)
            distances = (1 - points @ points.mT).clamp_min(0)
            closeness = (-self.sharpness * distances).clamp_min_(_LEAST_LOGIT).exp_()
            worth = closeness.sum(dim=-1) ** self.density
            nearest, chosen = torch.full_like(worth, 2), []
            for _ in range(num_slots):
                chosen.append((worth * nearest).argmax(dim=-1))
                nearest = nearest.minimum(distances[images, chosen[-1]])
        return tokens[images[:, None], torch.stack(chosen, dim=1)]
