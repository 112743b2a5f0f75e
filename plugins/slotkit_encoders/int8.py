"""A frozen block whose linear layers multiply 8-bit integers, at twice the rate of floats."""

import copy

import torch
from torch import Tensor, nn

# A processor without VNNI instructions adds pairs of products in 16 bits. Full 8-bit weights could
# overflow that, so weights use 7 bits.
_WEIGHT_LEVELS = 63


def in_int8(block: nn.Module) -> nn.Module:
    """A copy of the block with `Int8Linear` layers."""
    linears = {id(m): Int8Linear(m) for m in block.modules() if isinstance(m, nn.Linear)}
    return copy.deepcopy(block, memo=linears)


class Int8Linear(nn.Module):
    """Quantises each token separately, so that no result depends on the rest of the batch."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        self.scales = weight.abs().amax(dim=1).clamp_min(1e-12) / _WEIGHT_LEVELS
        levels = (weight / self.scales[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach()
        self.offsets = torch.stack([levels.sum(dim=1) * self.scales, bias])

    def forward(self, values: Tensor) -> Tensor:
        rows = values.flatten(0, -2)
        low = rows.amin(dim=1, keepdim=True)
        step = (rows.amax(dim=1, keepdim=True) - low).clamp_min_(1e-6) / 254
        low = (low / step).floor_() * step  # make 0 an exact level, as most values are near it
        levels = (rows - (low - step / 2)).div_(step).to(torch.int16).to(torch.uint8)
        products = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, self.packed, self.scales, self.zeros, None, 1.0, 0, torch.float32,
            "none", [], "",
        )  # fmt: skip
        # W(step · levels + low) + b
        torch.addcmul(self.offsets[1], products, step, out=products).addcmul_(low, self.offsets[0])
        return products.unflatten(0, values.shape[:-1])
