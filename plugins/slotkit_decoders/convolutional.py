"""Decoders that broadcast slots over a small grid and enlarge it by transposed convolutions."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

import slotkit
from slotkit.layers import LinearPositions, to_map, widened
from slotkit.options import Count

_SMALLEST_GRID = 8


class _Enlarging(slotkit.Decoder):
    def __init__(
        self, slot_dim: int, outputs: int, grid: tuple[int, int], channels: int, kernel_size: int
    ) -> None:
        super().__init__()
        if kernel_size % 2 == 0:
            raise slotkit.SlotkitError(f"kernel_size must be odd, not {kernel_size}.")
        self.grid = grid
        self.doublings = max(0, int(math.log2(min(grid) / _SMALLEST_GRID)))
        self.positions = LinearPositions(slot_dim)
        layers: list[nn.Module] = []
        width, padding = slot_dim, kernel_size // 2
        for stride in [2] * self.doublings + [1]:
            layers += [
                nn.ConvTranspose2d(width, channels, kernel_size, stride, padding, stride - 1),
                nn.LeakyReLU(inplace=True),
            ]
            width = channels
        self.convolutions = nn.Sequential(*layers, nn.Conv2d(channels, outputs, 3, padding=1))

    def forward(self, grouping: slotkit.Grouping, features: slotkit.Features) -> slotkit.Decoding:
        return self._decode(grouping.slots, features.target.shape[2:])

    def generate(self, slots: Tensor) -> slotkit.Decoding:
        return self._decode(slots, self.grid)

    @abstractmethod
    def _decode(self, slots: Tensor, grid: Sequence[int]) -> slotkit.Decoding: ...

    def _small(self, grid: Sequence[int]) -> list[int]:
        return [math.ceil(side / 2**self.doublings) for side in grid]

    def _broadcast(self, slots: Tensor, grid: Sequence[int]) -> Tensor:
        return slots[:, :, None] + self.positions(self._small(grid))

    def _enlarge(self, cells: Tensor, grid: Sequence[int]) -> Tensor:
        return self.convolutions(to_map(cells, self._small(grid)))[..., : grid[0], : grid[1]]


class BroadcastDecoder(_Enlarging):
    """Slot Attention's decoder: each slot alone gives a picture and a mask, mixed by a softmax.

    Args:
        channels: The convolutions' width.
        kernel_size: Their side.
    """

    def __init__(
        self,
        *,
        slot_dim: int,
        target_dim: int,
        target_grid: tuple[int, int],
        channels: Count = 64,
        kernel_size: Count = 5,
    ) -> None:
        super().__init__(slot_dim, target_dim + 1, target_grid, channels, kernel_size)

    def _decode(self, slots: Tensor, grid: Sequence[int]) -> slotkit.Decoding:
        layers = self._enlarge(self._broadcast(slots, grid).flatten(0, 1), grid)
        layers = widened(layers).unflatten(0, slots.shape[:2])
        masks = layers[:, :, -1].softmax(dim=1)
        reconstruction = (masks[:, :, None] * layers[:, :, :-1]).sum(dim=1)
        return slotkit.Decoding(reconstruction=reconstruction, masks=masks)


class ConvDecoder(_Enlarging):
    """Not additive, and without masks: the slots are pooled into one map before the convolutions.

    Pooling, where one could concatenate, keeps the slots' order and number free.

    Args:
        channels: The convolutions' width.
        kernel_size: Their side.
    """

    def __init__(
        self,
        *,
        slot_dim: int,
        target_dim: int,
        target_grid: tuple[int, int],
        channels: Count = 64,
        kernel_size: Count = 5,
    ) -> None:
        super().__init__(4 * channels, target_dim, target_grid, channels, kernel_size)
        self.widen = nn.Linear(slot_dim, 4 * channels)

    def _decode(self, slots: Tensor, grid: Sequence[int]) -> slotkit.Decoding:
        pooled = F.leaky_relu(self._broadcast(self.widen(slots), grid)).mean(dim=1)
        return slotkit.Decoding(reconstruction=self._enlarge(pooled, grid))
