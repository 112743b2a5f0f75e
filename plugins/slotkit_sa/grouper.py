"""Slot Attention (Locatello et al. 2020, arXiv 2006.15055)."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

import slotkit
from slotkit.initialisers import Init, initialise
from slotkit.layers import SlotUpdate, compete, in_chunks
from slotkit.options import Count, Whole
from slotkit.products import Products

_EPSILON = 1e-8


class SlotAttention(slotkit.Grouper):
    """Slots compete for tokens by a softmax, and a GRU updates each from what it won.

    Args:
        iterations: Rounds of attention.
        later_iterations: Rounds in a clip's later frames, which start from a predictor's slots; by
            default as many as in the first.
        heads: Attention heads. They compete with each other too, as in SLATE.
        hidden_dim: The residual MLP's width; by default twice `slot_dim`. 0 leaves it out.
        gradient: `"full"` flows through every round. `"implicit"` only through the last (Chang
            et al. 2022), which leaves the prior untrained. `"bilevel"` also passes it straight
            to the initial slots (Jia et al. 2023).
        epsilon: What 1e-8 is added to in the weighted mean. With the `"weights"`, a slot that wins
            nothing reads the mean token. With their `"sum"`, as in FT-DINOSAUR, it reads zero.
        init: How the weights start: as in `"torch"`, with DINOSAUR's `"zero_biases"`, or by
            SPOT's `"xavier"`.
    """

    replayable = True

    def __init__(
        self,
        *,
        feature_dim: int,
        slot_dim: int,
        iterations: Count = 3,
        later_iterations: Count | None = None,
        heads: Count = 1,
        hidden_dim: Whole | None = None,
        gradient: Literal["full", "implicit", "bilevel"] = "full",
        epsilon: Literal["weights", "sum"] = "weights",
        init: Init = "torch",
    ) -> None:
        super().__init__()
        if slot_dim % heads:
            raise slotkit.SlotkitError(f"The {heads} heads must divide slot_dim ({slot_dim}).")
        self.iterations, self.heads, self.gradient = iterations, heads, gradient
        self.later_iterations = later_iterations or iterations
        self.trains_prior, self.epsilon = gradient != "implicit", epsilon
        self.norm_tokens = nn.LayerNorm(feature_dim)
        self.norm_slots = nn.LayerNorm(slot_dim)
        self.to_queries = nn.Linear(slot_dim, slot_dim, bias=False)
        self.to_keys = nn.Linear(feature_dim, slot_dim, bias=False)
        self.to_values = nn.Linear(feature_dim, slot_dim, bias=False)
        self.update = SlotUpdate(slot_dim, 2 * slot_dim if hidden_dim is None else hidden_dim)
        initialise(self, init)

    def forward(self, features: slotkit.Features, slots: Tensor) -> slotkit.Grouping:
        values = 2 * features.tokens.shape[1:].numel()  # the tokens and their gradient
        rounds = self.later_iterations if features.previous else self.iterations
        slots, attention = in_chunks(
            partial(self._iterate, rounds), features.tokens, slots, values=values
        )
        masks = attention.unflatten(1, (-1, self.heads)).sum(dim=2)
        return slotkit.Grouping(slots=slots, masks=masks.unflatten(-1, features.grid))

    def _iterate(self, rounds: int, tokens: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        normed, start, device = self.norm_tokens(tokens), slots, tokens.device.type
        if torch.is_autocast_enabled(device):
            normed = normed.to(torch.get_autocast_dtype(device))
        products = Products(normed, slots.shape[1] * self.heads, 2 * rounds)
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.gradient == "full"):
            for _ in range(rounds - 1):
                slots, _ = self._attend(products, slots)
        if self.gradient == "implicit":
            slots = slots.detach()
        elif self.gradient == "bilevel":
            slots = slots.detach() + (start - start.detach())
        return self._attend(products, slots)

    def _attend(self, tokens: Products, slots: Tensor) -> tuple[Tensor, Tensor]:
        """One round. W_k is applied to the queries and W_v to the means, not to all N tokens."""
        key_weights = self.to_keys.weight.unflatten(0, (self.heads, -1))
        value_weights = self.to_values.weight.unflatten(0, (self.heads, -1))
        queries = self.to_queries(self.norm_slots(slots)).unflatten(-1, (self.heads, -1))
        queries = torch.einsum("bkhs,hsd->bkhd", queries * queries.shape[-1] ** -0.5, key_weights)
        attention = compete(tokens.project(queries.flatten(1, 2)), 1, self.leaves_ground)
        weights = attention + _EPSILON if self.epsilon == "weights" else attention
        total = weights.sum(dim=-1, keepdim=True)
        means = tokens.pool(weights / (total + _EPSILON if self.epsilon == "sum" else total))
        updates = torch.einsum(
            "bkhd,hsd->bkhs", means.unflatten(1, (-1, self.heads)), value_weights
        )
        return self.update(updates.flatten(2), slots), attention
