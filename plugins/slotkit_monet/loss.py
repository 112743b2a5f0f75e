"""MONet's objective, which spans its attention, its latents and its decoder."""

import math

import torch
import torch.nn.functional as F

import slotkit
from slotkit.layers import widened
from slotkit.options import NonNegative, Positive, Whole

_EPSILON = 1e-8


class Mixture(slotkit.Loss):
    """Each pixel's negative log likelihood under the slots' pictures, weighted by the attention.

    Two KL terms pull the decoder's masks towards the attention, and Gaussian slots towards N(0, I).
    All are sums over an image. It needs each slot's picture, as `broadcast` and `dense` give it.

    Args:
        stds: The pictures' standard deviation for the first slot, and for the others.
        kl_weight: The paper's β, on the slots' KL divergence.
        mask_weight: The paper's gamma, on KL(attention ‖ decoder's masks).
        mask_warmup: That weight rises from 0 over this many steps, along a parabola. At full
            weight from the start, the attention stays soft until the decoder can place objects.
    """

    replayable = True

    def __init__(
        self,
        *,
        stds: tuple[Positive, Positive] = (0.09, 0.11),
        kl_weight: NonNegative = 0.5,
        mask_weight: NonNegative = 0.5,
        mask_warmup: Whole = 0,
    ) -> None:
        super().__init__()
        self.stds, self.kl_weight, self.mask_weight = stds, kl_weight, mask_weight
        self.mask_warmup = mask_warmup
        self.warmth: torch.Tensor
        self.register_buffer("warmth", torch.ones(()), persistent=False)

    def set_step(self, step: int) -> None:
        self.warmth.fill_(min(1.0, (step + 1) / (self.mask_warmup + 1)) ** 2)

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
        sums = {
            "mixture": -likelihood.sum(),
            "mask_kl": self.warmth * self.mask_weight * divergence.sum(),
        }
        means, variances = output.grouping.means, output.grouping.variances
        if means is not None and variances is not None:
            kl = (means.square() + variances - 1 - variances.log()).sum()
            sums["kl"] = self.kl_weight * kl / 2
        return {name: value / len(target) for name, value in sums.items()}
