"""A frozen ViT block for x86 processors, on oneDNN's products with weights in its own layout."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Attention, LayerScale, Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from slotkit.layers import full_precision

_LOGITS_AT_ONCE = 2**20  # so many attention logits stay in a core's cache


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
        attention, mlp = block.attn, block.mlp
        self.heads, self.dtype = attention.num_heads, dtype
        self.norms = nn.ModuleList([block.norm1, block.norm2])
        scales = torch.ones(3, attention.qkv.out_features // 3)
        scales[0] = attention.scale
        self.qkv = _Linear(attention.qkv, dtype, scales.flatten())
        self.proj = _Linear(attention.proj, dtype, _layer_scale(block.ls1))
        self.fc1 = _Linear(mlp.fc1, dtype, gelu=mlp.act.approximate)
        self.fc2 = _Linear(mlp.fc2, dtype, _layer_scale(block.ls2))

    def forward(self, tokens: Tensor) -> Tensor:
        with full_precision(tokens):
            tokens = tokens.float()
            heads = self.qkv(self.norms[0](tokens)).unflatten(-1, (3, self.heads, -1))
            attended = self._attend(*heads.permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2)
            tokens = tokens + self.proj(attended)
            return tokens.add_(self.fc2(self.fc1(self.norms[1](tokens))))

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Attention over `B heads N width` tensors, whose queries are already scaled."""
        if self.dtype == torch.float32:
            return F.scaled_dot_product_attention(queries, keys, values, scale=1.0)
        # In bfloat16, torch's fused attention is no faster than in float32, and plain products are.
        # The softmax ignores the keys' mean, and without it the logits keep more of their digits.
        keys = keys - keys.mean(dim=2, keepdim=True)
        step = max(1, _LOGITS_AT_ONCE // keys.shape[2] ** 2)
        pieces = (x.flatten(0, 1).split(step) for x in (queries, keys, values))
        results = [(q @ k.mT).softmax(dim=-1) @ v for q, k, v in zip(*pieces, strict=True)]
        return torch.cat(results).unflatten(0, queries.shape[:2])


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
