"""A decoder for sets, in which a token's place says nothing about it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import slotkit
from slotkit.layers import mlp, to_map
from slotkit.options import Count, Whole


class AttendedDecoder(slotkit.Decoder):
    """A piecewise affine MLP turns each slot into one value, and the grouper's masks place them.

    `generate` has no masks to go by, and gives each slot an equal run of positions.

    Args:
        hidden_dim: The MLP's width.
        layers: Its hidden layers.
    """

    replayable = True

    def __init__(
        self,
        *,
        slot_dim: int,
        target_dim: int,
        target_grid: tuple[int, int],
        hidden_dim: Count = 32,
        layers: Whole = 1,
    ) -> None:
        super().__init__()
        self.size = target_grid
        self.mlp = mlp([slot_dim, *[hidden_dim] * layers, target_dim], nn.LeakyReLU)

    def forward(self, grouping: slotkit.Grouping, features: slotkit.Features) -> slotkit.Decoding:
        masks, values = grouping.masks, self.mlp(grouping.slots)
        if masks.shape[2:] != features.target.shape[2:]:
            masks = F.interpolate(masks, features.target.shape[2:], mode="bilinear")
        mixed = torch.einsum("bkhw,bkc->bchw", masks.to(values.dtype), values)
        return slotkit.Decoding(reconstruction=mixed)

    def generate(self, slots: Tensor) -> slotkit.Decoding:
        count = self.size[0] * self.size[1]
        owners = torch.arange(count, device=slots.device) * slots.shape[1] // count
        return slotkit.Decoding(reconstruction=to_map(self.mlp(slots)[:, owners], self.size))
