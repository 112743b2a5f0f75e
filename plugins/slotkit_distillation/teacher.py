"""The teacher's segments of a photo, with how much each stands out and what it looks like."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import slotkit
from slotkit.layers import Frozen, full_precision, to_tokens, widened
from slotkit.metrics import to_labels
from slotkit.pipeline import build_refiner

_EPSILON = 1e-6


class Teacher(Frozen):
    """Any model with masks, and its refiner if `refine` is set."""

    def __init__(self, model: slotkit.Model, refine: bool) -> None:
        refiner = {"refiner": model.config.refiner if refine else "none"}
        super().__init__(model, model.config.model_settings() | refiner)
        self.refiner = build_refiner(model.config) if refine else None

    def forward(self, images: Tensor, shared: dict[Any, Any]) -> slotkit.Tensors:
        """Labels `B H W`; and for each segment a salience `B K`, an area and a look `B K D`."""
        model: slotkit.Model = self.module
        precomputed = model.precompute(images, shared)
        with full_precision(images):
            features, grouping = model.group(images, precomputed=precomputed)
            masks = widened(grouping.masks)
            fine = masks if self.refiner is None else self.refiner(images, masks)
            labels = to_labels(fine, images.shape[2:], ground=False)
            look = widened(features.target)
            looks = F.normalize(_means_under(masks, look), dim=-1)
            return {
                "segments": labels,
                "salience": _salience(masks, features.extras),
                "areas": masks.mean(dim=(2, 3)),
                "looks": looks.half(),
            }


def _means_under(masks: Tensor, maps: Tensor) -> Tensor:
    """The mean of `B C h w` maps under each mask, `B K C`."""
    shares = F.adaptive_avg_pool2d(masks, (maps.shape[2], maps.shape[3])).flatten(2)
    return F.normalize(shares, p=1, dim=-1) @ to_tokens(maps)


def _salience(masks: Tensor, extras: slotkit.Tensors) -> Tensor:
    """How much each segment stands out, where 1 is the photo's average.

    A model that has learnt `objectness` gives values from 0.7 to 1.3. With neither that nor a map
    of salience, the middle of the photo counts as salient.
    """
    if (logits := extras.get("objectness")) is not None:
        return 0.7 + 0.6 * _means_under(masks, widened(logits).sigmoid()[:, None])[..., 0]
    if (maps := extras.get("salience")) is None:
        down, across = (torch.linspace(0, torch.pi, n).to(masks).sin() for n in masks.shape[2:])
        maps = (down.outer(across) ** 2 + _EPSILON).expand(len(masks), -1, -1)
    values = widened(maps)[:, None]
    return _means_under(masks, values / values.mean(dim=(2, 3), keepdim=True))[..., 0]
