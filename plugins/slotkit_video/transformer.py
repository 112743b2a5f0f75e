"""SAVi's predictor (Kipf et al. 2022, arXiv 2111.12594)."""

import torch
from torch import Tensor, nn

import slotkit
from slotkit.options import Count


class Transformer(slotkit.Predictor):
    """Transformer blocks in which the last frame's slots attend to each other.

    Args:
        layers: The number of blocks.
        heads: Attention heads.
        hidden_dim: The MLP's width; by default four times `slot_dim`.
        norm_first: Norm each branch's input, as VideoSAUR does. SAVi norms the sums.
        zero_start: Start every branch at zero, so that with `norm_first` an untrained predictor
            changes nothing. It suits PSA, whose slots are points among the tokens.
    """

    replayable = True

    def __init__(
        self,
        *,
        slot_dim: int,
        layers: Count = 1,
        heads: Count = 4,
        hidden_dim: Count | None = None,
        norm_first: bool = True,
        zero_start: bool = False,
    ) -> None:
        super().__init__()
        if slot_dim % heads:
            raise slotkit.SlotkitError(f"The {heads} heads must divide slot_dim ({slot_dim}).")
        self.blocks = nn.Sequential()
        for _ in range(layers):
            sizes = (slot_dim, heads, hidden_dim or 4 * slot_dim)
            block = nn.TransformerEncoderLayer(*sizes, 0.0, batch_first=True, norm_first=norm_first)
            for layer in (block.self_attn.out_proj, block.linear2) * zero_start:
                nn.init.zeros_(layer.weight)
                nn.init.zeros_(layer.bias)
            self.blocks.append(block)

    def forward(
        self, previous: slotkit.Grouped, features: slotkit.Features, fresh: Tensor
    ) -> Tensor:
        predicted = self.blocks(previous[1].slots.to(fresh.dtype)).to(fresh.dtype)
        return torch.cat([predicted, fresh[:, predicted.shape[1] :]], dim=1)
