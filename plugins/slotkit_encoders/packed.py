"""A frozen ViT block for x86 processors, on oneDNN's products with weights in its own layout."""

from typing import Any

import torch
from timm.layers import Attention, LayerScale, Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from slotkit.layers import attention, full_precision


def can_pack(block: nn.Module, dtype: torch.dtype) -> bool:
    """Whether this is timm's plainest block, on a processor that suits oneDNN in this type."""
    if not (torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()):
        return False
    if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return False
    if type(block) is not Block or type(block.attn) is not Attention or type(block.mlp) is not Mlp:
        return False
    unused = (block.attn.q_norm, block.attn.k_norm, block.attn.norm, block.mlp.norm)
    return (
        all(isinstance(norm, nn.Identity) for norm in unused)
        and getattr(block.attn, "gate", None) is None
        and type(block.mlp.act) is nn.GELU
        and block.attn.qkv.weight.dtype == torch.float32
    )


class PackedBlock(nn.Module):
    """Computes what timm's block does. Products are in `dtype`, and the residual sum in float32."""

    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.heads, mlp = block.attn.num_heads, block.mlp
        self.norms = nn.ModuleList([block.norm1, block.norm2])
        self.qkv = _Linear(block.attn.qkv, dtype)
        self.proj = _Linear(block.attn.proj, dtype, _layer_scale(block.ls1))
        self.fc1 = _Linear(mlp.fc1, dtype, gelu=mlp.act.approximate)
        self.fc2 = _Linear(mlp.fc2, dtype, _layer_scale(block.ls2))

    def forward(self, tokens: Tensor) -> Tensor:
        with full_precision(tokens):
            tokens = tokens.float()
            heads = self.qkv(self.norms[0](tokens)).unflatten(-1, (3, self.heads, -1))
            tokens = tokens + self.proj(attention(*heads.unbind(2)).flatten(2))
            return tokens.add_(self.fc2(self.fc1(self.norms[1](tokens))))


def _layer_scale(module: nn.Module) -> Tensor | None:
    return module.gamma if isinstance(module, LayerScale) else None


class _Linear:
    """A linear layer times any `scales` of its outputs, and then any GELU, in one pass."""

    def __init__(
        self, linear: nn.Linear, dtype: torch.dtype, scales: Tensor | None = None, gelu: str = ""
    ) -> None:
        weight = linear.weight.detach()
        bias = weight.new_zeros(len(weight)) if linear.bias is None else linear.bias.detach()
        if scales is not None:
            weight, bias = weight * scales.detach()[:, None], bias * scales.detach()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), None)
        self.bias, self.gelu = bias.to(dtype), gelu

    def __call__(self, values: Tensor) -> Tensor:
        values, activation = values.to(self.bias.dtype), "gelu" if self.gelu else "none"
        return torch.ops.mkldnn._linear_pointwise(
            values, self.weight, self.bias, activation, [], self.gelu
        )
