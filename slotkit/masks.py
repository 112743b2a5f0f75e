"""From soft masks to labels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from slotkit.config import Config
from slotkit.parts import Refiner
from slotkit.specs import construct


def build_refiner(config: Config) -> Refiner:
    sizes = {"image_size": config.model.image_size}
    return construct("refiner", config.refiner, sizes, "refiner").eval()


def to_labels(masks: Tensor, size: Sequence[int], *, ground: bool = True) -> Tensor:
    """Resize `B K h w` masks bilinearly, and give each pixel its slot: `B H W` bytes.

    With `ground`, what the masks leave of 1 takes the label `K`.
    """
    masks, dtype = masks.float(), torch.uint8 if masks.shape[1] < 256 else torch.int32
    if ground:
        masks = torch.cat([masks, 1 - masks.sum(dim=1, keepdim=True)], dim=1)
    return torch.cat(
        [
            F.interpolate(one, tuple(size), mode="bilinear").max(dim=1).indices.to(dtype)
            for one in masks.contiguous(memory_format=torch.channels_last).split(1)
        ]
    )


def strangers_labels(masks: Tensor, size: Sequence[int]) -> Tensor:
    """`to_labels` for masks from any code. Logits and attention weights leave no ground."""
    masks = masks.float()
    return torch.cat(
        [
            to_labels(one, size, ground=bool(one.min() >= 0 and 0.5 < one.max() <= 1))
            for one in masks.split(1)
        ]
    )
