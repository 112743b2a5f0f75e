"""Decoders that spread slots over a small grid and enlarge it by transposed convolutions."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import slotkit
from slotkit.layers import LinearPositions, mlp, require_built_size, widened
from slotkit.options import Count
from slotkit_decoders.additive import ActiveSlots, Additive
from slotkit_decoders.enlarger import Enlarger


class BroadcastDecoder(Additive):
    """Slot Attention's decoder: each slot alone gives a picture and a mask, mixed by a softmax.

    Args:
        channels: The convolutions' width.
        kernel_size: The kernels' size. If it is odd, two more convolutions follow at full
            resolution, as in Slot Attention. If it is even, the last upsampling layer gives the
            picture, as in FgSeg.
    """

    replayable = True

    def __init__(
        self,
        *,
        slot_dim: int,
        target_dim: int,
        target_grid: tuple[int, int],
        leaves_ground: bool = False,
        channels: Count = 64,
        kernel_size: Count = 5,
    ) -> None:
        super().__init__(target_grid, leaves_ground, channels)
        self.positions = LinearPositions(slot_dim)
        widths = (slot_dim, channels, target_dim + 1)
        self.convolutions = Enlarger(target_grid, 8, widths, kernel_size)

    def _decode(self, active_slots: ActiveSlots, size: Sequence[int]) -> slotkit.Decoding:
        cells = active_slots.vectors[:, None] + self.positions(self.convolutions.small(size))
        maps = widened(self.convolutions.enlarge(cells, size))
        return active_slots.compose(maps[:, :-1], maps[:, -1])


class ConvDecoder(slotkit.Decoder):
    """Pools all slots into one feature map, and decodes that. It is not additive and has no masks.

    Because the slots are pooled and not concatenated, their order and number do not matter.

    Args:
        channels: The convolutions' width.
        kernel_size: The kernels' size, as in `broadcast`.
        skip_inactive: Leave out the slots that the grouper turned off.
    """

    replayable = True

    def __init__(
        self,
        *,
        slot_dim: int,
        target_dim: int,
        target_grid: tuple[int, int],
        channels: Count = 64,
        kernel_size: Count = 5,
        skip_inactive: bool = True,
    ) -> None:
        super().__init__()
        self.skips_inactive = skip_inactive
        self.size = target_grid
        self.positions = LinearPositions(4 * channels)
        widths = (4 * channels, channels, target_dim)
        self.convolutions = Enlarger(target_grid, 8, widths, kernel_size)
        self.widen = nn.Linear(slot_dim, 4 * channels)

    def forward(self, grouping: slotkit.Grouping, features: slotkit.Features) -> slotkit.Decoding:
        return self._decode(grouping.slots, grouping.active, features.target.shape[2:])

    def generate(self, slots: Tensor, active: Tensor | None = None) -> slotkit.Decoding:
        return self._decode(slots, active, self.size)

    def _decode(
        self, slots: Tensor, active: Tensor | None, size: Sequence[int]
    ) -> slotkit.Decoding:
        cells = self.widen(slots)[:, :, None] + self.positions(self.convolutions.small(size))
        pooled = _pooled(F.leaky_relu(cells), active if self.skips_inactive else None)
        return slotkit.Decoding(reconstruction=self.convolutions.enlarge(pooled, size))


class MirrorDecoder(slotkit.Decoder):
    """A plain auto-encoder's decoder: an MLP gives a map of about 4×4, with no position code.

    It is not additive and has no masks. Several slots' maps are averaged.

    Args:
        hidden_dim: The MLP's width.
        channels: The convolutions' width.
        kernel_size: The kernels' size, as in `broadcast`.
        skip_inactive: Leave out the slots that the grouper turned off.
    """

    replayable = True

    def __init__(
        self,
        *,
        slot_dim: int,
        target_dim: int,
        target_grid: tuple[int, int],
        hidden_dim: Count = 256,
        channels: Count = 64,
        kernel_size: Count = 4,
        skip_inactive: bool = True,
    ) -> None:
        super().__init__()
        self.skips_inactive = skip_inactive
        self.size, self.channels = target_grid, channels
        self.convolutions = Enlarger(target_grid, 4, (channels, channels, target_dim), kernel_size)
        cells = math.prod(self.convolutions.small(target_grid))
        self.mlp = mlp([slot_dim, hidden_dim, cells * channels])

    def forward(self, grouping: slotkit.Grouping, features: slotkit.Features) -> slotkit.Decoding:
        require_built_size("mirror", self.size, features.target.shape[2:])
        return self.generate(grouping.slots, grouping.active)

    def generate(self, slots: Tensor, active: Tensor | None = None) -> slotkit.Decoding:
        pooled = _pooled(F.leaky_relu(self.mlp(slots)), active if self.skips_inactive else None)
        cells = pooled.unflatten(1, (-1, self.channels))
        return slotkit.Decoding(reconstruction=self.convolutions.enlarge(cells, self.size))


def _pooled(values: Tensor, active: Tensor | None) -> Tensor:
    """The mean of `B K ...` over the active slots. If all are active, it equals `mean` exactly."""
    if active is None:
        return values.mean(dim=1)
    active = active.view(*active.shape, *[1] * (values.ndim - 2))
    counts = active.sum(dim=1)
    shares = counts / torch.full_like(counts, active.shape[1])
    return (values.where(active, 0).mean(dim=1) / shares).to(values.dtype)
