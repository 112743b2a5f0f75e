"""Slot Attention's encoder (Locatello et al. 2020)."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

import slotkit
from slotkit.images import check_images
from slotkit.layers import LinearPositions, mlp, to_tokens
from slotkit.options import Count, Whole


class CNN(slotkit.Encoder):
    """Convolutions, a position code, a layer norm and an MLP. The target is the image.

    Args:
        channels: The convolutions' width.
        layers: How many there are.
        kernel_size: Their side.
        halvings: How many of them, from the first, have a stride of 2.
        positions: `"add"` is the paper's position code. `"multiply"` scales the features of
            bias-free convolutions by it, so that black looks the same everywhere: on a black
            ground, objects separate much sooner.
    """

    def __init__(
        self,
        *,
        image_size: int,
        slot_dim: int,
        channels: Count = 64,
        layers: Count = 4,
        kernel_size: Count = 5,
        halvings: Whole = 0,
        positions: Literal["add", "multiply"] = "add",
    ) -> None:
        super().__init__()
        if kernel_size % 2 == 0:
            raise slotkit.SlotkitError(f"kernel_size must be odd, not {kernel_size}.")
        if halvings > layers:
            raise slotkit.SlotkitError(f"cnn cannot halve {halvings} times in {layers} layers.")
        self.adds = positions == "add"
        self.convolutions = nn.Sequential()
        for layer in range(layers):
            inputs, stride = channels if layer else 3, 2 if layer < halvings else 1
            convolution = nn.Conv2d(
                inputs, channels, kernel_size, stride, kernel_size // 2, bias=self.adds
            )
            # torch's default shrinks the signal at each layer, until the position code drowns it.
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
            self.convolutions.extend([convolution, nn.ReLU(inplace=True)])
        self.positions = LinearPositions(channels)
        self.project = nn.Sequential(
            nn.LayerNorm(channels, eps=1e-3), mlp([channels, channels, slot_dim])
        )
        self.size_step = 2**halvings
        side = math.ceil(image_size / 2**halvings)
        self.layout = slotkit.Layout(
            feature_dim=slot_dim,
            grid=(side, side),
            target_dim=3,
            target_grid=(image_size, image_size),
            target_kind="pixels",
        )

    def forward(self, images: Tensor) -> slotkit.Features:
        check_images(images)
        levels = 2 * images - 1 if self.adds else images
        maps = self.convolutions(levels.contiguous(memory_format=torch.channels_last))
        grid = (maps.shape[2], maps.shape[3])
        cells, code = to_tokens(maps), self.positions(grid)
        tokens = self.project(cells + code if self.adds else cells * (1 + code))
        return slotkit.Features(tokens=tokens, grid=grid, inputs=images, target=images)
