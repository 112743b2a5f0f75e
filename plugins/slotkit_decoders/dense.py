"""An additive decoder that is quick to train on small images."""

import math

from torch import Tensor, nn

import slotkit
from slotkit.layers import compete, from_patches, mlp, to_map, widened
from slotkit.options import Count

_CELLS_A_SIDE = 8


class DenseDecoder(slotkit.Decoder):
    """A linear map spreads each slot over a grid, and an MLP turns each cell into a patch.

    The grid is about 8 cells a side. Each slot gives a picture and a mask, mixed as in `broadcast`.

    Args:
        channels: A cell's width.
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
        target_kind: str,
        leaves_ground: bool = False,
        channels: Count = 16,
        hidden_dim: Count = 128,
        layers: Count = 1,
    ) -> None:
        super().__init__()
        self.size, self.ground = target_grid, leaves_ground
        # Or a faint mask times a glaring colour would do as well as a true one.
        self.bound = nn.Sigmoid() if target_kind == "pixels" else nn.Identity()
        self.patch = math.ceil(max(target_grid) / _CELLS_A_SIDE)
        self.grid = [math.ceil(side / self.patch) for side in target_grid]
        self.spread = nn.Linear(slot_dim, math.prod(self.grid) * channels)
        self.mlp = mlp([channels, *[hidden_dim] * layers, (target_dim + 1) * self.patch**2])
        if leaves_ground:  # colours start bright and masks faint, so that the masks do the drawing
            *colours, mask = self.mlp[-1].bias.detach().view(target_dim + 1, -1)
            mask.fill_(-3)
            for colour in colours:
                colour.fill_(3)

    def forward(self, grouping: slotkit.Grouping, features: slotkit.Features) -> slotkit.Decoding:
        if (size := tuple(features.target.shape[2:])) != self.size:
            raise slotkit.SlotkitError(f"dense was built for {self.size}, not {size}.")
        return self.generate(grouping.slots)

    def generate(self, slots: Tensor) -> slotkit.Decoding:
        cells = self.spread(slots).unflatten(-1, (math.prod(self.grid), -1))
        patches = widened(self.mlp(cells)).unflatten(-1, (-1, self.patch**2))
        masks = compete(patches[..., -1:, :], 1, self.ground)
        mixed = (masks * self.bound(patches[..., :-1, :])).sum(dim=1)
        reconstruction, masks = (
            from_patches(to_map(values.flatten(2), self.grid), self.patch, self.size)
            for values in (mixed, masks.transpose(1, 2))
        )
        return slotkit.Decoding(reconstruction=reconstruction, masks=masks)
