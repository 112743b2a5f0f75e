"""An additive decoder for small objects, which draws each one in a window around its centre."""

from collections.abc import Sequence

import attrs
import torch
from torch import Tensor, nn

import slotkit
from slotkit.layers import full_precision, mlp, widened
from slotkit.options import Count, NonNegative, Positive
from slotkit_decoders.additive import ActiveSlots, Additive

_LOGIT_GAIN = 5.0  # scales the masks' logits up, so that sharp edges are learned sooner


class WindowDecoder(Additive):
    """Each slot gives a colour, a centre, and a small picture of its mask, which is placed there.

    An outline that is learned in one place then serves in every other, as in AIR (Eslami et al.
    2016). Outside its window a slot has one colour and one logit, which suits a plain background.

    Training places each window at the centre of the grouper's mask, and the loss `centre` teaches
    the slot that place. In evaluation the picture depends on the slots alone.

    Args:
        side: The window's side, as a share of the image's. It must cover the largest object.
        cells: The window's resolution.
        hidden_dim: The width of the MLP that draws it.
        flat: Give each slot one colour. Otherwise the window holds colours too.
        centre_weight: The weight of the loss `centre`.
    """

    replayable = True

    def __init__(
        self,
        *,
        slot_dim: int,
        target_dim: int,
        target_grid: tuple[int, int],
        leaves_ground: bool = False,
        side: Positive = 0.3,
        cells: Count = 28,
        hidden_dim: Count = 128,
        flat: bool = True,
        centre_weight: NonNegative = 1.0,
    ) -> None:
        super().__init__(target_grid, leaves_ground, target_dim + 1)
        self.side, self.cells, self.centre_weight = side, cells, centre_weight
        self.to_centre = nn.Linear(slot_dim, 2)
        self.mlp = nn.Sequential(
            mlp([slot_dim, hidden_dim, hidden_dim], nn.LeakyReLU), nn.LeakyReLU()
        )
        self.to_plain = nn.Linear(hidden_dim, target_dim + 1)
        self.to_window = nn.Linear(hidden_dim, cells**2 * (1 if flat else target_dim + 1))
        for layer in (self.to_centre, self.to_window):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, grouping: slotkit.Grouping, features: slotkit.Features) -> slotkit.Decoding:
        masks, size = widened(grouping.masks), features.target.shape[2:]
        areas = masks.sum(dim=(2, 3))[..., None]
        with full_precision(masks):
            sides = (_cell_centres(side, masks) for side in masks.shape[2:])
            centres = masks.flatten(2) @ torch.cartesian_prod(*sides) / (areas + 0.01)
        # A slot with less than one token has no centre to learn.
        error = (self._centres(grouping.slots) - centres.detach()).square()
        losses = {"centre": self.centre_weight * (areas.detach().clamp_max(1) * error).mean()}
        if not self.training:
            return attrs.evolve(super().forward(grouping, features), losses=losses)
        active_slots = ActiveSlots(grouping.slots, grouping.active, self.ground)
        return attrs.evolve(
            self._draw(active_slots, active_slots.listed(centres), size), losses=losses
        )

    def _centres(self, slots: Tensor) -> Tensor:
        """`(y, x)` from -0.5 to 0.5. In bfloat16 they would be coarser than a tenth of a pixel."""
        with full_precision(slots):
            return 0.25 * widened(self.to_centre(slots.to(self.to_centre.weight.dtype)))

    def _decode(self, active_slots: ActiveSlots, size: Sequence[int]) -> slotkit.Decoding:
        return self._draw(active_slots, self._centres(active_slots.vectors), size)

    def _draw(
        self, active_slots: ActiveSlots, centres: Tensor, size: Sequence[int]
    ) -> slotkit.Decoding:
        hidden = self.mlp(active_slots.vectors)
        windows = widened(self.to_window(hidden)).unflatten(1, (-1, self.cells, self.cells))
        plain = widened(self.to_plain(hidden))[..., None, None]
        rows, columns = map(self._tents, centres.unbind(1), size, strict=True)
        with full_precision(windows):
            placed = rows[:, None] @ windows @ columns[:, None].mT
        colours = plain[:, 1:] + placed[:, 1:] if placed.shape[1] > 1 else plain[:, 1:]
        logits = _LOGIT_GAIN * (plain[:, 0] + placed[:, 0])
        return active_slots.compose(colours.expand(-1, -1, *size), logits)

    def _tents(self, centres: Tensor, length: int) -> Tensor:
        """The weights of linear interpolation from a window's cells to pixels, `A length cells`."""
        pixels = _cell_centres(length, centres)
        places = (pixels - centres[:, None]) * (self.cells / self.side) + (self.cells - 1) / 2
        cells = torch.arange(self.cells, device=centres.device)
        return (1 - (places[..., None] - cells).abs()).relu()


def _cell_centres(length: int, like: Tensor) -> Tensor:
    return (torch.arange(length, device=like.device, dtype=like.dtype) + 0.5) / length - 0.5
