"""An additive decoder that is quick to train on small images."""

import math
from collections.abc import Sequence

from torch import nn

import slotkit
from slotkit.layers import from_patches, mlp, require_built_size, to_map, widened
from slotkit.options import Count
from slotkit_decoders.additive import ActiveSlots, Additive

_CELLS_A_SIDE = 8


class DenseDecoder(Additive):
    """A linear map spreads each slot over a grid, and an MLP turns each cell into a patch.

    The grid is about 8 cells a side. Each slot gives a picture and a mask, mixed as in `broadcast`.

    Args:
        channels: The number of features in each cell of the grid.
        hidden_dim: The MLP's width.
        layers: The number of its hidden layers.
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
        channels: Count = 16,
        hidden_dim: Count = 128,
        layers: Count = 1,
    ) -> None:
        super().__init__(target_grid, leaves_ground, target_dim + 1)
        # Colours are bounded. Otherwise a faint mask times a very bright colour would reconstruct
        # the image as well as the correct mask does.
        self.bound = nn.Sigmoid() if target_kind == "pixels" else nn.Identity()
        self.patch = math.ceil(max(target_grid) / _CELLS_A_SIDE)
        self.grid = [math.ceil(side / self.patch) for side in target_grid]
        self.spread = nn.Linear(slot_dim, math.prod(self.grid) * channels)
        self.mlp = mlp([channels, *[hidden_dim] * layers, (target_dim + 1) * self.patch**2])
        if leaves_ground:
            # Colours start bright and masks faint, so that the masks learn the objects' shapes.
            biases = self.mlp.get_parameter(f"{2 * layers}.bias").detach().view(target_dim + 1, -1)
            biases[-1] = -3
            biases[:-1] = 3 * (target_kind == "pixels")

    def _decode(self, active_slots: ActiveSlots, size: Sequence[int]) -> slotkit.Decoding:
        require_built_size("dense", self.size, size)
        cells = self.spread(active_slots.vectors).unflatten(-1, (math.prod(self.grid), -1))
        maps = widened(from_patches(to_map(self.mlp(cells), self.grid), self.patch, size))
        return active_slots.compose(self.bound(maps[:, :-1]), maps[:, -1])
