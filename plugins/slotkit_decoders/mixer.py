"""The slot mixer (Sajjadi et al. 2022, arXiv 2206.06922), as VideoSAUR uses it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

import slotkit
from slotkit.layers import LearnedPositions, attention, compete, mlp, to_map
from slotkit.options import Count


class MixerDecoder(slotkit.Decoder):
    """Each position attends to the slots, and an MLP decodes their mixture: once, not once a slot.

    The weights of that mixture are the masks. It reads every slot, active or not.

    Args:
        layers: The transformer blocks that turn each position's code into its query.
        heads: Their attention heads.
        hidden_dim: The width of the MLP's three hidden layers.
        similarities: Also give each position a logit for every position, as the extra
            `similarities`, for `temporal_similarity`.
    """

    replayable = True

    def __init__(
        self,
        *,
        slot_dim: int,
        target_dim: int,
        target_grid: tuple[int, int],
        layers: Count = 3,
        heads: Count = 4,
        hidden_dim: Count = 1024,
        similarities: bool = False,
    ) -> None:
        super().__init__()
        if slot_dim % heads:
            raise slotkit.SlotkitError(f"The {heads} heads must divide slot_dim ({slot_dim}).")
        self.size, self.target_dim = target_grid, target_dim
        self.gives = ("similarities",) * similarities
        self.positions = LearnedPositions(target_grid, slot_dim, std=slot_dim**-0.5)
        self.norm_slots = nn.LayerNorm(slot_dim)
        self.blocks = nn.ModuleList(_CrossBlock(slot_dim, heads) for _ in range(layers))
        self.to_queries, self.to_keys = (
            nn.Sequential(nn.LayerNorm(slot_dim), nn.Linear(slot_dim, slot_dim, bias=False))
            for _ in range(2)
        )
        outputs = target_dim + similarities * math.prod(target_grid)
        self.mlp = mlp([slot_dim, *[hidden_dim] * 3, outputs])

    def forward(self, grouping: slotkit.Grouping, features: slotkit.Features) -> slotkit.Decoding:
        return self._decode(grouping.slots, features.target.shape[2:])

    def generate(self, slots: Tensor) -> slotkit.Decoding:
        return self._decode(slots, self.size)

    def _decode(self, slots: Tensor, size: Sequence[int]) -> slotkit.Decoding:
        codes, memory = self.positions(size), self.norm_slots(slots)
        queries = codes.expand(len(slots), -1, -1)
        for block in self.blocks:
            queries = block(queries, memory)
        logits = self.to_keys(slots) @ self.to_queries(queries).mT
        masks = compete(logits * slots.shape[-1] ** -0.5, 1)
        values = self.mlp(masks.mT.to(slots.dtype) @ slots + codes)
        return slotkit.Decoding(
            reconstruction=to_map(values[..., : self.target_dim], size),
            masks=masks.unflatten(2, size),
            extras=dict.fromkeys(self.gives, values[..., self.target_dim :]),
        )


class _CrossBlock(nn.Module):
    """A pre-norm transformer block whose queries attend to the slots, and not to each other."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.to_queries = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.to_keys_and_values = nn.Linear(width, 2 * width)
        self.from_heads = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), mlp([width, 4 * width, width]))

    def forward(self, queries: Tensor, slots: Tensor) -> Tensor:
        given = (self.to_queries(queries), *torch.chunk(self.to_keys_and_values(slots), 2, dim=-1))
        attended = attention(*(x.unflatten(-1, (self.heads, -1)) for x in given))
        queries = queries + self.from_heads(attended.flatten(2))
        return queries + self.mlp(queries)
