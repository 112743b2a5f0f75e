"""Slot Attention's encoder (Locatello et al. 2020)."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import slotkit
from slotkit.images import check_images
from slotkit.layers import LinearPositions, mlp, to_tokens
from slotkit.options import Count, Whole
from slotkit_encoders.targets import pixel_layout


class CNN(slotkit.Encoder):
    """Convolutions, a position code, a layer norm and an MLP. The target is the image.

    Args:
        channels: The convolutions' width.
        layers: The number of convolutions.
        kernel_size: The kernels' size. If it is even, `halvings` must equal `layers`.
        halvings: How many of the convolutions, from the first, have a stride of 2.
        positions: `"add"` adds the position code, as in the paper. `"multiply"` scales the features
            of bias-free convolutions by it, so that black gives the same token everywhere. Objects
            on a black background then separate much sooner in training.
        context: The number of further 3×3 convolutions, at half the tokens' resolution, whose
            result is added to the position code. With `"multiply"` and a `kernel_size` of 1, a
            token then tells the shape around it, while black still gives one token everywhere.
        project: Apply the position code, the layer norm and the MLP. If false, the tokens are the
            last convolution's features.
        grey: Read and reconstruct one channel, the mean of the three.
    """

    replayable = True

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
        context: Whole = 0,
        project: bool = True,
        grey: bool = False,
    ) -> None:
        super().__init__()
        if kernel_size % 2 == 0 and (halvings < layers or image_size % 2**halvings):
            raise slotkit.SlotkitError(
                f"An even kernel_size ({kernel_size}) needs as many halvings as layers, and an "
                "image_size that can be halved so often."
            )
        if halvings > layers:
            raise slotkit.SlotkitError(f"cnn cannot halve {halvings} times in {layers} layers.")
        if context and not project:
            raise slotkit.SlotkitError(
                "The option context joins the position code: set project=true."
            )
        self.adds, self.grey, colours = positions == "add", grey, 1 if grey else 3
        self.convolutions = nn.Sequential()
        for layer in range(layers):
            inputs, stride = channels if layer else colours, 2 if layer < halvings else 1
            convolution = nn.Conv2d(
                inputs, channels, kernel_size, stride, (kernel_size - 1) // 2, bias=self.adds
            )
            # torch's default initialisation shrinks the features at each layer, until they are
            # tiny beside the position code.
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
            self.convolutions.extend([convolution, nn.ReLU(inplace=True)])
        self.project = None
        self.context = _context(colours, channels, halvings, context) if context else None
        if project:
            self.positions = LinearPositions(channels)
            self.project = nn.Sequential(
                nn.LayerNorm(channels, eps=1e-3), mlp([channels, channels, slot_dim])
            )
        self.size_step = 2**halvings
        side = math.ceil(image_size / 2**halvings)
        self.layout = pixel_layout(slot_dim if project else channels, side, colours, image_size)

    def forward(self, images: Tensor) -> slotkit.Features:
        check_images(images)
        target = images.mean(dim=1, keepdim=True) if self.grey else images
        levels = 2 * target - 1 if self.adds else target
        levels = levels.contiguous(memory_format=torch.channels_last)
        maps = self.convolutions(levels)
        grid = (maps.shape[2], maps.shape[3])
        tokens = to_tokens(maps)
        if self.project is not None:
            code = self.positions(grid)
            if self.context is not None:
                around = self.context(levels)
                code = code.to(around.dtype) + to_tokens(F.interpolate(around, grid))
            tokens = self.project(tokens + code if self.adds else tokens * (1 + code))
        return slotkit.Features(tokens=tokens, grid=grid, inputs=images, target=target)


def _context(colours: int, channels: int, halvings: int, layers: int) -> nn.Sequential:
    stride = 2 ** (halvings + 1)
    network = nn.Sequential(nn.Conv2d(colours, channels, 2 * stride + 1, stride, stride))
    for _ in range(layers):
        network.extend([nn.ReLU(inplace=True), nn.Conv2d(channels, channels, 3, padding=1)])
    return network
