"""DINOSAUR's MLP decoder (Seitzer et al. 2023, arXiv 2209.14860)."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import slotkit
from slotkit.layers import LearnedPositions, LinearPositions, compete, to_map, widened
from slotkit.options import Count

_POSITION_GAIN = 10.0  # sharp edges need steep ramps, which small weights take long to reach


class MLPDecoder(slotkit.Decoder):
    """Decodes each slot alone at each position, and mixes them by a softmax, which is the mask.

    Args:
        hidden_dim: The hidden layers' width; by default 2048 for tokens and 64 for pixels.
        layers: Hidden layers.
        activation: PSA's identifiability theorem assumes `"leaky_relu"`.
        positions: The position code; by default learned for tokens and linear for pixels.
        sample: In training, decode only this many random positions.
    """

    replayable = True

    def __init__(
        self,
        *,
        slot_dim: int,
        target_dim: int,
        target_grid: tuple[int, int],
        target_kind: str,
        leaves_ground: bool = False,
        hidden_dim: Count | None = None,
        layers: Count = 3,
        activation: Literal["relu", "leaky_relu"] = "relu",
        positions: Literal["learned", "linear"] | None = None,
        sample: Count | None = None,
    ) -> None:
        super().__init__()
        on_tokens = target_kind == "tokens"
        width = hidden_dim or (2048 if on_tokens else 64)
        self.grid, self.sample, self.ground = target_grid, sample, leaves_ground
        learned = positions == "learned" if positions else on_tokens
        self.positions = (
            LearnedPositions(target_grid, slot_dim)
            if learned
            else LinearPositions(slot_dim, _POSITION_GAIN)
        )
        self.first = nn.Linear(slot_dim, width)
        self.hidden = nn.ModuleList(nn.Linear(width, width) for _ in range(layers - 1))
        self.activation = F.relu_ if activation == "relu" else F.leaky_relu_
        self.to_alpha = nn.Linear(width, 1, bias=False)
        self.to_target = nn.Linear(width, target_dim)

    def forward(self, grouping: slotkit.Grouping, features: slotkit.Features) -> slotkit.Decoding:
        grid = features.target.shape[2:]
        if not (self.training and self.sample and self.sample < grid.numel()):
            return self._decode_grid(grouping.slots, grid)
        chosen = torch.randperm(grid.numel(), device=grouping.slots.device)[: self.sample]
        values, _ = self._decode(grouping.slots, self.positions(grid)[chosen])
        values, target = values.mT[:, :, None], features.target.flatten(2)[:, :, None, chosen]
        losses = {"reconstruction": F.mse_loss(widened(values), widened(target))}
        return slotkit.Decoding(reconstruction=values, losses=losses)

    def generate(self, slots: Tensor) -> slotkit.Decoding:
        return self._decode_grid(slots, self.grid)

    def _decode_grid(self, slots: Tensor, grid: Sequence[int]) -> slotkit.Decoding:
        values, masks = self._decode(slots, self.positions(grid))
        return slotkit.Decoding(reconstruction=to_map(values, grid), masks=to_map(masks, grid))

    def _decode(self, slots: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Values `B N C` and masks `B N K` at the positions with these codes."""
        # W(slot + code) = W slot + W code: two small products, not one for each pair.
        hidden = self.first(slots)[:, None] + F.linear(codes, self.first.weight)[:, None]
        pairs = hidden.shape[:3]
        hidden = self.activation(hidden.flatten(0, 2))
        for layer in self.hidden:
            hidden = self.activation(layer(hidden))
        masks = compete(self.to_alpha(hidden).view(pairs), -1, self.ground)
        # Mixing commutes with the last layer, which then runs once.
        mixed = (masks[..., None].to(hidden.dtype) * hidden.view(*pairs, -1)).sum(dim=2)
        values = self.to_target(mixed)
        if self.ground:  # which has no bias either
            values = values - (1 - masks.sum(dim=-1, keepdim=True)) * self.to_target.bias
        return values, masks
