"""The aggregate posterior (Kori et al. 2024, Lemma 1): the mixture of many images' mixtures."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from slotkit._utils.errors import SlotkitError
from slotkit.analysis.concatenation import ConcatenatedSlots
from slotkit.parts.kinds import Prior
from slotkit.parts.records import Features

_BLOCK = 2048  # the number of points, and of components, processed at once


class AggregatePosterior(Prior):
    """`M K` diagonal Gaussians, each with its mixing weight divided by `M`.

    Get one from [`aggregate_posterior`][slotkit.aggregate_posterior]. Used as a prior, it samples
    each initial slot. It does its float64 work on the CPU, since Apple's GPUs lack that type.

    Attributes:
        means: `M K S`, with each image's slots sorted by decreasing weight.
        variances: `M K S`.
        weights: `M K`, summing to 1 in each image.
        active: `M K`, false for slots that the grouper turned off. Their weight is zero.
        latent_means: `M S`, the mean of each image's q(z | x), if the tokens are stochastic.
            `log_prob` and `sample` then take each Gaussian times that one: see `components`.
        latent_variances: `M S`, likewise.
    """

    means: Tensor
    variances: Tensor
    weights: Tensor
    active: Tensor
    latent_means: Tensor | None
    latent_variances: Tensor | None

    def __init__(
        self,
        means: Tensor,
        variances: Tensor,
        weights: Tensor,
        active: Tensor,
        latent_means: Tensor | None = None,
        latent_variances: Tensor | None = None,
    ) -> None:
        super().__init__()
        buffers = {"means": means, "variances": variances, "weights": weights, "active": active}
        latent = {"latent_means": latent_means, "latent_variances": latent_variances}
        for name, values in (buffers | latent).items():
            self.register_buffer(name, values)

    def components(self) -> tuple[Tensor, Tensor, Tensor]:
        """Its means, variances and weights; for stochastic tokens, by equations 29 to 33."""
        if self.latent_means is None or self.latent_variances is None:
            return self.means, self.variances, self.weights
        centres, spreads = self.latent_means[:, None], self.latent_variances[:, None]
        variances = 1 / (1 / self.variances + 1 / spreads)
        means = variances * (centres / spreads + self.means / self.variances)
        overlaps = torch.distributions.Normal(centres, (self.variances + spreads).sqrt())
        # A uniform Dirichlet prior adds 1 to each component's overlap with q(z | x).
        log_counts = F.softplus(overlaps.log_prob(self.means).sum(dim=-1))
        return means, variances, log_counts.where(self.active, -torch.inf).softmax(dim=1)

    def concatenated(self) -> ConcatenatedSlots:
        """The distribution of a whole scene's slots, by Theorem 1, pooled over the images."""
        return ConcatenatedSlots(self.means, self.variances)

    def forward(self, features: Features, num_slots: int) -> Tensor:
        noise = self.noise(features, num_slots, 1 + self.means.shape[2])
        return self._draw(torch.special.ndtr(noise[..., 0].cpu().double()), noise[..., 1:])

    def sample(self, count: int, seed: int = 0) -> Tensor:
        """Independent draws of one slot, `count S`."""
        generator, device = torch.Generator().manual_seed(seed), self.means.device
        places = torch.rand(count, generator=generator, dtype=torch.float64)
        noise = torch.randn(count, self.means.shape[2], generator=generator)
        return self._draw(places, noise.to(device))

    def compose(self, count: int, seed: int = 0, noise: float = 0.0) -> tuple[Tensor, Tensor]:
        """The slots of new scenes, `count K S`, and which are active, `count K`.

        A scene takes its heaviest slot from one random image, its second from another, and so on.
        Independent draws would be nearly all background, which has nearly all the weight.

        Args:
            count: How many scenes.
            seed: The random seed.
            noise: The share of each slot's standard deviation to add to its mean.
        """
        generator, (images, slots, width) = torch.Generator().manual_seed(seed), self.means.shape
        chosen = torch.randint(images, (count, slots), generator=generator), torch.arange(slots)
        offsets = noise * torch.randn(count, slots, width, generator=generator).to(self.means)
        return self.means[chosen] + self.variances[chosen].sqrt() * offsets, self.active[chosen]

    def log_prob(self, slots: Tensor) -> Tensor:
        """The log density of `... S` slots, in float64 on the CPU, a block of pairs at a time."""
        if slots.shape[-1:] != self.means.shape[2:]:
            raise SlotkitError(f"Slots are {self.means.shape[2]} wide, not {tuple(slots.shape)}.")
        points = slots.cpu().double().reshape(-1, slots.shape[-1])
        powers = torch.cat([points, points.square()], dim=1).split(_BLOCK)
        total = points.new_full(points.shape[:1], -math.inf)
        blocks = (x.flatten(0, 1).split(_BLOCK) for x in self.components())
        for block in zip(*blocks, strict=True):
            means, variances, weights = (values.cpu().double() for values in block)
            used = weights > 0
            means, variances, weights = means[used], variances[used], weights[used]
            slopes = torch.cat([means / variances, -0.5 / variances], dim=1)
            constants = (means**2 / variances + (math.tau * variances).log()).sum(1)
            offsets = weights.log() - constants / 2
            densities = [torch.addmm(offsets, chunk, slopes.T).logsumexp(dim=1) for chunk in powers]
            total = total.logaddexp(torch.cat(densities))
        return (total - math.log(len(self.means))).view(slots.shape[:-1])

    def _draw(self, places: Tensor, noise: Tensor) -> Tensor:
        """Sample the components that lie at the quantiles `places` of the cumulative weights."""
        means, variances, weights = (values.flatten(0, 1) for values in self.components())
        ends = weights.cpu().double().cumsum(dim=0)
        chosen = torch.searchsorted(ends, places * ends[-1]).clamp_max(len(ends) - 1)
        chosen = chosen.to(self.means.device)
        return means[chosen] + variances[chosen].sqrt() * noise
