"""Compositional contrast (Brady et al. 2023): how much several slots affect the same output."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

_MAX_DIRECTIONS = 32
_DIRECTIONS_AT_ONCE = 8
# torch itself raises this warning when forward-mode differentiation is first used.
_TORCHS_OWN_WARNING = "`torch.jit.script` is"


def contrast(decode: Callable[[Tensor], Tensor], slots: Tensor, relative: bool = False) -> float:
    """Σ over outputs `p` and pairs of slots `j < l` of `g[j, p] · g[l, p]`, for one image.

    `g[j, p]` is the length of the gradient of output `p` by slot `j`. It is exact for slots up to
    32 wide, and beyond that estimated from 32 random directions.

    Args:
        decode: Maps `B K S` slots to `B ...` outputs.
        slots: `K S`.
        relative: Divide by Σ g², so that the slots' scale cancels: 0 if each output depends on
            one slot, and up to `(K − 1) / 2`.
    """
    return contrasts(decode, slots)[relative]


def contrasts(decode: Callable[[Tensor], Tensor], slots: Tensor) -> tuple[float, float]:
    """Both the absolute and the relative contrast."""
    lengths = torch.stack([_gradient_norms(decode, slots, slot) for slot in range(len(slots))])
    lengths = lengths.cpu().double()  # Apple's GPUs have no float64
    pairs = (lengths[1:] * lengths.cumsum(dim=0)[:-1]).sum().item()
    return pairs, pairs / max(lengths.square().sum().item(), 1e-30)


@torch.no_grad()
def _gradient_norms(decode: Callable[[Tensor], Tensor], slots: Tensor, slot: int) -> Tensor:
    """The norm of each output's gradient with respect to one slot.

    Forward mode needs one pass for each direction. Backward mode would need one for each output.
    """
    width, generator = slots.shape[1], torch.Generator().manual_seed(slot)
    draws = torch.randn(width, min(width, _MAX_DIRECTIONS), generator=generator)
    directions = torch.linalg.qr(draws).Q.T.to(slots) * (width / draws.shape[1]) ** 0.5
    squares = []
    for chunk in directions.split(_DIRECTIONS_AT_ONCE):
        tangents = slots.new_zeros(len(chunk), *slots.shape)
        tangents[:, slot] = chunk
        with forward_ad.dual_level(), sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings():
            warnings.filterwarnings("ignore", _TORCHS_OWN_WARNING)
            outputs = decode(forward_ad.make_dual(slots.repeat(len(chunk), 1, 1), tangents))
            slopes = forward_ad.unpack_dual(outputs).tangent
        squares.append((outputs * 0 if slopes is None else slopes).flatten(1).square().sum(dim=0))
    return torch.stack(squares).sum(dim=0).sqrt()
