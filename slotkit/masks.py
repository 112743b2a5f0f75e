"""From soft masks to labels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from slotkit.config import Config
from slotkit.parts import Refiner
from slotkit.specs import construct


def build_refiner(config: Config) -> Refiner:
    sizes = {"image_size": config.model.image_size}
    return construct("refiner", config.refiner, sizes, "refiner").eval()


def to_labels(masks: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize `B K h w` masks bilinearly, and give each pixel its slot: `B H W` bytes.

    Where the masks sum to less than 1, the remainder is ground, and takes the label `K`.
    """
    masks, dtype = masks.float(), torch.uint8 if masks.shape[1] < 256 else torch.int32
    ground = 1 - masks.sum(dim=1, keepdim=True)
    layers = torch.cat([masks, ground], dim=1).contiguous(memory_format=torch.channels_last)
    return torch.cat(
        [
            F.interpolate(one, size, mode="bilinear").max(dim=1).indices.to(dtype)
            for one in layers.split(1)
        ]
    )
