"""Matrix products between slots and many points, with a faster backward pass for groupers.

An iterative grouper multiplies the same `B N S` points by a few slots, twice in each iteration.
With plain autograd, each product writes a gradient as large as all the points, and those writes
take most of the grouper's time. But each such gradient has the form `leftᵀ · right`, where both
factors have only `K` rows. So each product's backward pass returns just its two factors, and a
single product of all the stacked factors gives the points' gradient. Second derivatives are not
supported.
"""

from typing import Any

import torch
from torch import Tensor

from slotkit.layers import full_precision

_MANY_POINTS = 8192


class Products:
    """Products with the powers of `B N S` points: `x`, or with `squares`, `[x, x²]`.

    Args:
        points: `B N S`.
        rows: `K`, the rows of each product.
        count: How many calls of `project` and `pool` there will be, in total.
        squares: Whether the powers are `2S` wide, or `S`.
    """

    def __init__(self, points: Tensor, rows: int, count: int, *, squares: bool = False) -> None:
        lefts, rights = _Factors.apply(points, rows * count, squares)
        self._factors = list(zip(lefts.split(rows, 1), rights.split(rows, 1), strict=True))
        self._powers = points.detach()
        if squares:
            self._powers = torch.cat([self._powers] * 2, dim=-1)
            self._powers[..., points.shape[-1] :].square_()

    def project(self, slopes: Tensor) -> Tensor:
        """`slopes · powersᵀ`, `B K N`."""
        return _Product.apply(slopes.to(self._powers), self._powers, *self._factors.pop(), False)

    def pool(self, shares: Tensor) -> Tensor:
        """`shares · powers`, from `B K N`."""
        return _Product.apply(shares.to(self._powers), self._powers, *self._factors.pop(), True)


class _Factors(torch.autograd.Function):
    """Returns two empty tensors, whose gradients collect the factors from every product."""

    @staticmethod
    def forward(ctx: Any, points: Tensor, rows: int, squares: bool) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(points)
        ctx.squares, (images, count, width) = squares, points.shape
        rights = points.new_empty(images, rows, 2 * width if squares else width)
        return points.new_empty(images, rows, count), rights

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, lefts: Tensor, rights: Tensor) -> tuple[Tensor, None, None]:
        with full_precision(lefts):
            if not ctx.squares:
                return lefts.mT @ rights, None, None
            (points,), (linear, square) = ctx.saved_tensors, rights.chunk(2, dim=-1)
            return (lefts.mT @ (2 * square)).mul_(points).baddbmm_(lefts.mT, linear), None, None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, powers: Tensor, _: Tensor, __: Tensor, pools: bool
    ) -> Tensor:
        ctx.save_for_backward(rows, powers)
        ctx.pools = pools
        return rows @ powers if pools else _projected(rows, powers)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, powers = ctx.saved_tensors
        left, right = (rows, gradient) if ctx.pools else (gradient, rows)
        with full_precision(rows):
            of_rows = _projected(gradient, powers) if ctx.pools else gradient @ powers
        return of_rows, None, left, right, None


def _projected(rows: Tensor, powers: Tensor) -> Tensor:
    """`rows · powersᵀ`. With very many points, a CPU computes the transpose faster."""
    if powers.is_cpu and powers.shape[1] >= _MANY_POINTS:
        return (powers @ rows.mT).mT.contiguous()
    return rows @ powers.mT
