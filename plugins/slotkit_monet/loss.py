"""The terms of MONet's loss that span its attention and its decoder."""

import math

import torch
import torch.nn.functional as F

import slotkit
from slotkit.layers import widened
from slotkit.options import NonNegative, Positive

_EPSILON = 1e-8


class Mixture(slotkit.Loss):
    """Each pixel's negative log likelihood under the slots' pictures, weighted by the attention.

    A second term pulls the decoder's masks towards the attention. Both are summed over pixels. It
    needs a decoder that gives each slot's picture: `broadcast` or `dense`.

    Args:
        stds: The pictures' standard deviation for the first slot, and for the others.
        mask_weight: The paper's gamma, on KL(attention ‖ decoder's masks).
    """

    replayable = True

    def __init__(
        self, *, stds: tuple[Positive, Positive] = (0.09, 0.11), mask_weight: NonNegative = 0.5
    ) -> None:
        super().__init__()
        self.stds, self.mask_weight = stds, mask_weight

    def forward(self, output: slotkit.Output, precomputed: slotkit.Tensors) -> slotkit.Tensors:
        decoding, target = output.decoding, widened(output.features.target)
        if decoding is None or decoding.layers is None or decoding.masks is None:
            raise slotkit.SlotkitError("The loss mixture needs the decoder broadcast or dense.")
        attention = widened(output.grouping.masks)
        if attention.shape[2:] != target.shape[2:]:
            attention = F.interpolate(attention, target.shape[2:], mode="bilinear")
        log_attention = (attention + _EPSILON).log()

        is_first = torch.arange(attention.shape[1], device=target.device)[:, None, None] == 0
        stds = torch.where(is_first, *self.stds)
        squares = (decoding.layers - target[:, None]).square().sum(dim=2)
        log_normal = -squares / (2 * stds**2) - target.shape[1] * (stds * math.tau**0.5).log()
        likelihood = (log_attention + log_normal).logsumexp(dim=1)
        divergence = attention * (log_attention - (decoding.masks + _EPSILON).log())
        return {
            "mixture": -likelihood.sum() / len(target),
            "mask_kl": self.mask_weight * divergence.sum() / len(target),
        }
