"""Keys or values, with the two products that EM takes of them.

Left to autograd, each product would write a gradient as large as all the points, and those writes
would be most of PSA's time. Each is only an outer product, `leftᵀ · right`, with `K` rows. So the
products hand their two factors back, and one product of them all gives the whole gradient.
Second derivatives are refused.
"""

from typing import Any

import torch
from torch import Tensor

from slotkit.layers import full_precision


class Points:
    """Points less their mean: about another centre, `E[x²] − μ²` cancels badly.

    Args:
        centre: `B 1 S`.
        centred: `B N S`.
        slots: `K`.
        products: How many will be taken.
    """

    def __init__(self, centre: Tensor, centred: Tensor, slots: int, products: int) -> None:
        self.centre = centre
        self._powers, lefts, rights = _Powers.apply(centred, slots * products)
        self._factors = list(zip(lefts.split(slots, 1), rights.split(slots, 1), strict=True))

    def project(self, slopes: Tensor) -> Tensor:
        """`slopes · [x, x²]ᵀ`: from `B K 2S` to `B K N`."""
        return _Product.apply(slopes, self._powers, *self._factors.pop(), False)

    def pool(self, shares: Tensor) -> Tensor:
        """`shares · [x, x²]`: from `B K N` to `B K 2S`."""
        return _Product.apply(shares, self._powers, *self._factors.pop(), True)


class _Powers(torch.autograd.Function):
    """`[x, x²]`, and two placeholders whose gradients are the products' factors."""

    @staticmethod
    def forward(ctx: Any, points: Tensor, rows: int) -> tuple[Tensor, Tensor, Tensor]:
        ctx.save_for_backward(points)
        images, count, width = points.shape
        powers = torch.cat([points, points], dim=-1)
        powers[..., width:].square_()
        ctx.mark_non_differentiable(powers)
        ctx.set_materialize_grads(False)
        lefts, rights = (points.new_empty(images, rows, size) for size in (count, 2 * width))
        return powers, lefts, rights

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, _: None, lefts: Tensor, rights: Tensor) -> tuple[Tensor, None]:
        (points,), (linear, square) = ctx.saved_tensors, rights.chunk(2, dim=-1)
        with full_precision(points):
            return (lefts.mT @ (2 * square)).mul_(points).baddbmm_(lefts.mT, linear), None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, powers: Tensor, _: Tensor, __: Tensor, pools: bool
    ) -> Tensor:
        ctx.save_for_backward(rows, powers)
        ctx.pools = pools
        return rows @ (powers if pools else powers.mT)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, powers = ctx.saved_tensors
        left, right = (rows, gradient) if ctx.pools else (gradient, rows)
        with full_precision(rows):
            return gradient @ (powers.mT if ctx.pools else powers), None, left, right, None
