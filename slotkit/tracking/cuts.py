"""Noticing where a video cuts to another shot."""

import torch
import torch.nn.functional as F
from torch import Tensor

_SIDE, _LEVELS = 32, 6
# In five DAVIS clips, frames six apart stay under 0.13, and frames of two clips are over 0.2.
_CUT = 0.15


class CutDetector:
    """A cut changes both a frame's colours and their layout. A pan or a flash changes only one."""

    def __init__(self) -> None:
        self._last: tuple[torch.Size, Tensor, Tensor] | None = None

    def is_cut(self, frame: Tensor) -> bool:
        """Whether this `1 3 H W` frame starts a new shot. One of another shape always does."""
        small = F.adaptive_avg_pool2d(frame[0].float().cpu(), _SIDE).clamp(0, 1)
        layout = F.avg_pool2d(small, 4).flatten()
        layout, colours = F.normalize(layout - layout.mean(), dim=0), _histogram(small)
        last, self._last = self._last, (frame.shape, colours, layout)
        if last is None or last[0] != frame.shape:
            return True
        return bool((colours - last[1]).abs().sum() / 2 * (1 - layout @ last[2]) > _CUT)


def _histogram(image: Tensor) -> Tensor:
    """The share of the pixels that has each coarse colour, in the top half and in the bottom."""
    red, green, blue = (image * _LEVELS).long().clamp_max(_LEVELS - 1)
    half = torch.arange(_SIDE)[:, None] * 2 // _SIDE
    bins = ((half * _LEVELS + red) * _LEVELS + green) * _LEVELS + blue
    return bins.flatten().bincount(minlength=2 * _LEVELS**3) / _SIDE**2
