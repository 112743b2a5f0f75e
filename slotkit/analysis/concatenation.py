"""The mixture over concatenated slots (Kori et al. 2024, Theorem 1)."""

import math

import torch
from torch import Tensor

from slotkit._utils.errors import SlotkitError

MAX_SLOTS = 16
_VALUES_AT_ONCE = 2**22


class ConcatenatedSlots:
    """An image's `K` Gaussian slots in a random order: a mixture of `K!` Gaussians of width `K S`.

    With several images, it is the mean of their mixtures. It works in float64, on the CPU.

    Args:
        means: `K S`, or `M K S`, such as a grouping's.
        variances: The same shape.
    """

    def __init__(self, means: Tensor, variances: Tensor) -> None:
        if means.ndim not in (2, 3) or means.shape != variances.shape:
            raise SlotkitError(
                f"Means and variances must both be K S or M K S, and these are "
                f"{tuple(means.shape)} and {tuple(variances.shape)}."
            )
        self.means, self.variances = (
            x.detach().cpu().double().reshape(-1, *x.shape[-2:]) for x in (means, variances)
        )

    def sample(self, count: int, seed: int = 0) -> Tensor:
        """Independent draws, `count K S`."""
        generator, (images, slots, width) = torch.Generator().manual_seed(seed), self.means.shape
        orders = torch.rand(count, slots, generator=generator).argsort(dim=1)
        chosen = torch.randint(images, (count, 1), generator=generator), orders
        noise = torch.randn(count, slots, width, generator=generator, dtype=torch.float64)
        return self.means[chosen] + self.variances[chosen].sqrt() * noise

    def log_prob(self, slots: Tensor) -> Tensor:
        """The log density of `... K S` slots, which is the same in any order. `K` is at most 16."""
        images, count, width = self.means.shape
        if slots.shape[-2:] != (count, width):
            raise SlotkitError(f"Slots must be ... {count} {width}, not {tuple(slots.shape)}.")
        if count > MAX_SLOTS:
            raise SlotkitError(f"The sum over orders takes up to {MAX_SLOTS} slots, not {count}.")
        pairs = max(1, _VALUES_AT_ONCE // max(2**count, count**2 * width))
        scenes, totals = slots.detach().cpu().double().reshape(-1, count, width), []
        for block in scenes.split(max(1, pairs // images)):
            parts = zip(self.means.split(pairs), self.variances.split(pairs), strict=True)
            sums = [_log_permanent(_log_densities(block, *part)) for part in parts]
            totals.append(torch.cat(sums, dim=1).logsumexp(dim=1))
        return (torch.cat(totals) - math.log(images * math.factorial(count))).view(slots.shape[:-2])


def _log_densities(scenes: Tensor, means: Tensor, variances: Tensor) -> Tensor:
    """Of each scene's slot `j` under each image's Gaussian `k`: `scenes images j k`."""
    squares = (scenes[:, None, :, None] - means[:, None]).square() / variances[:, None]
    return -(squares + (math.tau * variances[:, None]).log()).sum(dim=-1) / 2


def _log_permanent(logs: Tensor) -> Tensor:
    """The log of the sum, over all ways to pair rows with columns, of the product of `exp(logs)`.

    It pairs one row after another, and keeps one sum for each set of columns that are taken. That
    is `K 2^K` steps in place of `K!`.
    """
    count = logs.shape[-1]
    sets = torch.arange(2**count)
    members = (sets[:, None] >> torch.arange(count) & 1).bool()
    sums = logs.new_zeros(*logs.shape[:-2], len(sets))
    for row in range(count):
        reached = sets[members.sum(dim=1) == row + 1]
        columns = members[reached].nonzero()[:, 1].view(len(reached), -1)
        ways = sums[..., reached[:, None] - (1 << columns)] + logs[..., row, columns]
        sums[..., reached] = ways.logsumexp(dim=-1)
    return sums[..., -1]
