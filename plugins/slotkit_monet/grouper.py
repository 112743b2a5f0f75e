"""MONet's attention network and component encoder (Burgess et al. 2019, arXiv 1901.11390)."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import slotkit
from slotkit.layers import (
    from_patches,
    full_precision,
    mlp,
    require_built_size,
    to_map,
    to_patches,
    widened,
)
from slotkit.options import Count, Whole

_HALVINGS = 4
_MIN_LOG_MASK = -20.0  # log masks are unbounded below, so they are clamped for the networks


class MONet(slotkit.Grouper):
    """A U-Net takes a share of the remaining scope `K − 1` times, and a VAE encodes each mask.

    On the `pixels` encoder it sees the image, as in the paper. The paper's objective is the loss
    `mixture`, so start from a MONet recipe: without it, the squared error alone trains this.

    Args:
        channels: The first convolutions' width.
        levels: The number of resolutions in the U-Net.
        bottleneck: The width of an MLP over the U-Net's whole coarsest map, which lets it choose
            among objects that are far apart. The paper's is 128; 0 leaves it out.
        masked: Both networks read the tokens times their mask or scope, and that mask. They then
            learn far sooner than from the paper's inputs, the tokens and the log of the mask.
        patch: Both networks read square patches of this many tokens a side as one cell. With 2,
            they do a quarter of the work, and the masks keep their resolution.
    """

    trains_prior = False
    replayable = True

    def __init__(
        self,
        *,
        grid: tuple[int, int],
        feature_dim: int,
        num_slots: int,
        slot_dim: int,
        channels: Count = 32,
        levels: Count = 5,
        bottleneck: Whole = 0,
        masked: bool = False,
        patch: Count = 1,
    ) -> None:
        super().__init__()
        self.grid, self.patch, reads = grid, patch, (feature_dim + 1) * patch**2
        self.masked = masked
        coarsest = math.prod(math.ceil(side / patch / 2 ** (levels - 1)) for side in grid)
        self.attention = UNet((reads, channels, patch**2), levels, coarsest, bottleneck)
        self.attention.requires_grad_(num_slots > 1)
        widths = [reads, channels, channels, 2 * channels, 2 * channels]
        self.encode = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            self.encode.extend([_Convolution(inputs, outputs, 3, 2, 1), nn.ReLU()])
        cells = math.prod(math.ceil(side / patch / 2**_HALVINGS) for side in grid)
        self.encode.extend([nn.Flatten(), mlp([cells * widths[-1], 256, 2 * slot_dim])])

    def forward(self, features: slotkit.Features, slots: Tensor) -> slotkit.Grouping:
        require_built_size("monet", self.grid, features.grid)
        maps = to_patches(to_map(features.tokens, features.grid), self.patch)
        scope, log_masks = torch.zeros_like(widened(maps[:, : self.patch**2])), []
        for _ in range(slots.shape[1] - 1):
            logits = widened(self.attention(self._with_mask(maps, scope)))
            log_masks.append(scope + F.logsigmoid(logits))
            scope = scope + F.logsigmoid(-logits)
        log_masks.append(scope)

        pairs = torch.cat([self._with_mask(maps, log_mask) for log_mask in log_masks])
        posteriors = widened(self.encode(pairs)).unflatten(0, (len(log_masks), -1)).transpose(0, 1)
        means, spreads = posteriors.chunk(2, dim=-1)
        stds = F.softplus(spreads) + 1e-4
        draws = means + stds * self.noise(features, *means.shape[1:]) if self.training else means
        return slotkit.Grouping(
            slots=draws.to(slots.dtype),
            masks=from_patches(torch.cat(log_masks, dim=1), self.patch, self.grid).exp(),
            means=means,
            variances=stds.square(),
        )

    def _with_mask(self, maps: Tensor, log_mask: Tensor) -> Tensor:
        mask = log_mask.clamp_min(_MIN_LOG_MASK).to(maps.dtype)
        if self.masked:
            mask = mask.exp()
            maps = (maps.unflatten(1, (-1, mask.shape[1])) * mask[:, None]).flatten(1, 2)
        return torch.cat([maps, mask], dim=1).contiguous(memory_format=torch.channels_last)


class _Convolution(nn.Conv2d):
    """On a CPU in bfloat16, torch gives a wrong gradient for a kernel over a map of one cell."""

    def forward(self, maps: Tensor) -> Tensor:
        if min(maps.shape[2:]) > 1:
            return super().forward(maps)
        with full_precision(maps):
            return super().forward(maps.to(self.weight.dtype))


class UNet(nn.Module):
    """`sizes` are its input, first and output channels. Its coarsest map has `cells` cells."""

    def __init__(self, sizes: tuple[int, int, int], levels: int, cells: int, bottleneck: int):
        super().__init__()
        inputs, channels, outputs = sizes
        widths = [channels * 2 ** (level // 2) for level in range(levels)]
        self.down = nn.ModuleList(map(_block, [inputs, *widths[:-1]], widths, strict=True))
        self.up = nn.ModuleList(
            _block(widths[level + 1] + widths[level], widths[level])
            for level in reversed(range(levels - 1))
        )
        self.to_logits = nn.Conv2d(channels, outputs, 1)
        values = cells * widths[-1]
        self.middle = mlp([values, bottleneck, bottleneck, values]) if bottleneck else None

    def forward(self, maps: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            maps = block(maps[..., ::2, ::2] if skips else maps)
            skips.append(maps)
        if self.middle is not None:
            maps = maps + self.middle(maps.flatten(1)).view(maps.shape)
        for block, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            maps = block(torch.cat([F.interpolate(maps, skip.shape[2:]), skip], dim=1))
        return self.to_logits(maps)


def _block(inputs: int, outputs: int) -> nn.Module:
    # The paper uses instance norm, which fails on a 1×1 map. One group norms all channels.
    convolution = _Convolution(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(1, outputs), nn.ReLU(inplace=True))
