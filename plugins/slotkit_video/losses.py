"""Losses over the frames of clips."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

import slotkit
from slotkit.layers import full_precision, widened
from slotkit.options import NonNegative, Positive


class SlotContrast(slotkit.Loss):
    """InfoNCE between the slots of consecutive frames (Manasyan et al. 2025, arXiv 2412.14295).

    Each slot must pick out itself one frame earlier, among all slots of all clips in the batch.
    With several processes or `train.accumulate`, those are the clips of its own piece.

    Args:
        weight: The loss's weight.
        temperature: The cosines are divided by this.
    """

    replayable = True

    def __init__(self, *, weight: NonNegative = 0.5, temperature: Positive = 0.1) -> None:
        super().__init__()
        self.weight, self.temperature = weight, temperature

    def forward(self, output: slotkit.Output, precomputed: slotkit.Tensors) -> slotkit.Tensors:
        slots = _by_clip(F.normalize(widened(output.slots), dim=-1), output)
        slots = rearrange(slots, "b t k s -> t (b k) s")
        with full_precision(slots):
            logits = slots[1:] @ slots[:-1].mT / self.temperature
        own = logits.log_softmax(dim=-1).diagonal(dim1=1, dim2=2)
        return {"slot_contrast": -self.weight * own.mean()}


class TemporalSimilarity(slotkit.Loss):
    """VideoSAUR's loss (Zadaianchuk et al. 2023, arXiv 2306.04829): predict where each patch goes.

    The target is a softmax of the cosines between a patch's key and the next frame's keys, with
    negative ones left out. It needs `dino` with `keys`, and `mixer` with `similarities`.

    Args:
        weight: The loss's weight.
        temperature: The cosines are divided by this: 0.25 on YouTube-VIS, and 0.075 on MOVi-C.
    """

    needs = ("keys", "similarities")
    replayable = True

    def __init__(self, *, weight: NonNegative = 0.1, temperature: Positive = 0.25) -> None:
        super().__init__()
        self.weight, self.temperature = weight, temperature

    def forward(self, output: slotkit.Output, precomputed: slotkit.Tensors) -> slotkit.Tensors:
        assert output.decoding is not None
        keys = widened(output.features.extras["keys"].detach()).flatten(1, 2)
        keys = _by_clip(F.normalize(keys, dim=-1), output)
        with full_precision(keys):
            cosines = keys[:, :-1] @ keys[:, 1:].mT
        # A finite floor gives a uniform target to a patch whose cosines are all negative.
        floor = torch.finfo(cosines.dtype).min
        target = (cosines / self.temperature).where(cosines >= 0, floor).softmax(dim=-1)
        logits = _by_clip(widened(output.decoding.extras["similarities"]), output)[:, :-1]
        entropy = F.cross_entropy(logits.flatten(0, 2), target.flatten(0, 2))
        return {"temporal_similarity": self.weight * entropy}


def _by_clip(values: Tensor, output: slotkit.Output) -> Tensor:
    if output.frames < 2:
        raise slotkit.SlotkitError("A loss over time needs clips. Set train.frames to 2 or more.")
    return values.unflatten(0, (-1, output.frames))
