"""SLATE's discrete VAE (Singh et al. 2022, arXiv 2110.11405)."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import slotkit
from slotkit.images import check_images
from slotkit.layers import (
    LearnedPositions,
    LinearPositions,
    from_patches,
    mlp,
    one_hot,
    to_map,
    to_patches,
    to_tokens,
    widened,
)
from slotkit.options import Count, Positive


class DVAE(slotkit.Encoder):
    """Turns each patch into one code. The codes are embedded as the tokens, and are the target.

    Its loss `dvae` is the squared error of the image decoded from a soft Gumbel sample, and nothing
    else trains it. Training embeds a hard sample, and evaluation the likeliest code.

    Args:
        codes: The vocabulary's size.
        patch: The patches' side.
        channels: The width of the MLPs from patches to codes and back.
        layers: Their hidden layers.
        temperatures: The Gumbel-softmax's, at the start and after `cooling` steps of a cosine.
        cooling: See `temperatures`.
        embedding: `"table"` is the paper's: a learned vector for each code, plus one for each
            place. `"patch"` embeds the patch that the code stands for, and multiplies by the
            position code as `cnn` can, so that like codes start out alike.
    """

    replayable = True
    temperature: Tensor

    def __init__(
        self,
        *,
        image_size: int,
        slot_dim: int,
        codes: Count = 1024,
        patch: Count = 4,
        channels: Count = 64,
        layers: Count = 2,
        temperatures: tuple[Positive, Positive] = (1.0, 0.1),
        cooling: Count = 30_000,
        embedding: Literal["table", "patch"] = "table",
    ) -> None:
        super().__init__()
        self.patch, self.size, self.size_step = patch, (image_size, image_size), patch
        self.temperatures, self.cooling = temperatures, cooling
        self.register_buffer("temperature", torch.tensor(temperatures[0]), persistent=False)
        grid, pixels = (math.ceil(image_size / patch),) * 2, 3 * patch**2
        self.vae = nn.ModuleDict(
            {
                "encoder": mlp([pixels, *[channels] * layers, codes]),
                "decoder": mlp([codes, *[channels] * layers, pixels]),
            }
        )
        self.by_patch = embedding == "patch"
        self.embed = nn.Linear(pixels if self.by_patch else codes, channels, bias=False)
        nn.init.normal_(self.embed.weight, std=pixels**-0.5 if self.by_patch else 1)
        self.positions = (
            LinearPositions(channels) if self.by_patch else LearnedPositions(grid, channels)
        )
        self.project = nn.Sequential(
            nn.LayerNorm(channels, eps=1e-2), mlp([channels, channels, slot_dim])
        )
        self.layout = slotkit.Layout(
            feature_dim=slot_dim, grid=grid, target_dim=codes, target_grid=grid, target_kind="codes"
        )

    def set_step(self, step: int) -> None:
        (first, last), progress = self.temperatures, min(1.0, step / self.cooling)
        self.temperature.fill_(last + (first - last) * (1 + math.cos(math.pi * progress)) / 2)

    def forward(self, images: Tensor) -> slotkit.Features:
        check_images(images)
        maps = to_patches(images, self.patch)
        grid, patches = (maps.shape[2], maps.shape[3]), to_tokens(maps)
        scores = widened(self.vae["encoder"](patches))
        if self.training:
            scores = scores - (-torch.rand_like(scores).clamp_min(1e-20).log()).log()  # Gumbel
        hard = one_hot(scores).to(images.dtype)
        soft = (scores / self.temperature).softmax(dim=-1) if self.training else hard
        error = F.mse_loss(widened(self.vae["decoder"](soft.to(images.dtype))), widened(patches))

        if self.by_patch:
            tokens = self.embed(self.vae["decoder"](hard).detach()) * (1 + self.positions(grid))
        else:
            tokens = self.embed(hard) + self.positions(grid)
        return slotkit.Features(
            tokens=self.project(tokens),
            grid=grid,
            inputs=images,
            target=to_map(hard, grid),
            losses={"dvae": error},
        )

    def to_inputs(self, targets: Tensor) -> Tensor:
        codes = one_hot(to_tokens(targets)).to(self.temperature.dtype)
        patches = to_map(self.vae["decoder"](codes), targets.shape[2:])
        size = self.size if targets.shape[2:] == self.layout.grid else (None, None)
        return from_patches(patches, self.patch, size)
