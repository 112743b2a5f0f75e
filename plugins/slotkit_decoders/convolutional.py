"""Decoders that spread slots over a small grid and enlarge it by transposed convolutions."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

import slotkit
from slotkit.layers import LinearPositions, compete, mlp, to_map, widened
from slotkit.options import Count


class _Enlarging(slotkit.Decoder):
    replayable = True

    def __init__(self, grid: tuple[int, int], smallest: int, kernel_size: int) -> None:
        super().__init__()
        self.grid, self.kernel_size = grid, kernel_size
        self.doublings = max(1 - kernel_size % 2, int(math.log2(min(grid) / smallest)))

    def _convolutions(self, inputs: int, channels: int, outputs: int) -> nn.Sequential:
        size, is_odd = self.kernel_size, self.kernel_size % 2
        strides = [2] * self.doublings + [1] * is_odd
        widths = [inputs, *[channels] * (len(strides) - 1), channels if is_odd else outputs]
        layers: list[nn.Module] = []
        for width, wider, stride in zip(widths, widths[1:], strides, strict=False):
            layers += [
                nn.ConvTranspose2d(
                    width, wider, size, stride, (size - 1) // 2, is_odd * (stride - 1)
                ),
                nn.LeakyReLU(inplace=True),
            ]
        if is_odd:
            return nn.Sequential(*layers, nn.Conv2d(channels, outputs, 3, padding=1))
        return nn.Sequential(*layers[:-1])

    def forward(self, grouping: slotkit.Grouping, features: slotkit.Features) -> slotkit.Decoding:
        return self._decode(grouping.slots, features.target.shape[2:])

    def generate(self, slots: Tensor) -> slotkit.Decoding:
        return self._decode(slots, self.grid)

    @abstractmethod
    def _decode(self, slots: Tensor, grid: Sequence[int]) -> slotkit.Decoding: ...

    def _small(self, grid: Sequence[int]) -> list[int]:
        return [math.ceil(side / 2**self.doublings) for side in grid]

    def _enlarge(self, cells: Tensor, grid: Sequence[int]) -> Tensor:
        return self.convolutions(to_map(cells, self._small(grid)))[..., : grid[0], : grid[1]]


class BroadcastDecoder(_Enlarging):
    """Slot Attention's decoder: each slot alone gives a picture and a mask, mixed by a softmax.

    Args:
        channels: The convolutions' width.
        kernel_size: Their side. With an odd one, two more convolutions follow at full size, as
            in Slot Attention. With an even one the last doubling gives the picture, as in FgSeg.
    """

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
        super().__init__(target_grid, 8, kernel_size)
        self.ground = leaves_ground
        self.positions = LinearPositions(slot_dim)
        self.convolutions = self._convolutions(slot_dim, channels, target_dim + 1)

    def _decode(self, slots: Tensor, grid: Sequence[int]) -> slotkit.Decoding:
        cells = slots.flatten(0, 1)[:, None] + self.positions(self._small(grid))
        layers = widened(self._enlarge(cells, grid)).unflatten(0, slots.shape[:2])
        masks = compete(layers[:, :, -1], 1, self.ground)
        reconstruction = (masks[:, :, None] * layers[:, :, :-1]).sum(dim=1)
        return slotkit.Decoding(reconstruction=reconstruction, masks=masks)


class ConvDecoder(_Enlarging):
    """Not additive, and without masks: the slots are pooled into one map before the convolutions.

    Pooling, where one could concatenate, keeps the slots' order and number free.

    Args:
        channels: The convolutions' width.
        kernel_size: Their side, as in `broadcast`.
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
        super().__init__(target_grid, 8, kernel_size)
        self.positions = LinearPositions(4 * channels)
        self.convolutions = self._convolutions(4 * channels, channels, target_dim)
        self.widen = nn.Linear(slot_dim, 4 * channels)

    def _decode(self, slots: Tensor, grid: Sequence[int]) -> slotkit.Decoding:
        cells = self.widen(slots)[:, :, None] + self.positions(self._small(grid))
        return slotkit.Decoding(reconstruction=self._enlarge(F.leaky_relu(cells).mean(dim=1), grid))


class MirrorDecoder(_Enlarging):
    """A plain auto-encoder's decoder: an MLP gives a map of about 4×4, with no position code.

    It is not additive and has no masks. Several slots' maps are averaged.

    Args:
        hidden_dim: The MLP's width.
        channels: The convolutions' width.
        kernel_size: Their side, as in `broadcast`.
    """

    def __init__(
        self,
        *,
        slot_dim: int,
        target_dim: int,
        target_grid: tuple[int, int],
        hidden_dim: Count = 256,
        channels: Count = 64,
        kernel_size: Count = 4,
    ) -> None:
        super().__init__(target_grid, 4, kernel_size)
        self.channels = channels
        self.mlp = mlp([slot_dim, hidden_dim, math.prod(self._small(target_grid)) * channels])
        self.convolutions = self._convolutions(channels, channels, target_dim)

    def _decode(self, slots: Tensor, grid: Sequence[int]) -> slotkit.Decoding:
        if tuple(grid) != self.grid:
            raise slotkit.SlotkitError(f"mirror was built for {self.grid}, not {tuple(grid)}.")
        cells = F.leaky_relu(self.mlp(slots)).mean(dim=1).unflatten(1, (-1, self.channels))
        return slotkit.Decoding(reconstruction=self._enlarge(cells, grid))
