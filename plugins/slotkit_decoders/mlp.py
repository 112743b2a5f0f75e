"""DINOSAUR's MLP decoder (Seitzer et al. 2023, arXiv 2209.14860)."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import slotkit
from slotkit.layers import LearnedPositions, LinearPositions, compete, in_chunks, to_map
from slotkit.options import Count
from slotkit_decoders.additive import ActiveSlots, Additive

_POSITION_GAIN = 10.0  # scales the position code up, so that sharp edges are learned sooner


class MLPDecoder(Additive):
    """Decodes each slot alone at each position, and mixes them by a softmax, which is the mask.

    Args:
        hidden_dim: The hidden layers' width; by default 2048 for tokens and 64 for pixels.
        layers: Hidden layers.
        activation: PSA's identifiability theorem assumes `"leaky_relu"`.
        positions: The position code; by default learned for tokens and linear for pixels.
        sample: In training, decode only this many random positions.
        top_slots: At each position, decode only this many slots: those with the most of the
            grouper's attention there (Didolkar et al. 2024). `generate` has none, and decodes all.
    """

    replayable = True

    def __init__(
        self,
        *,
        slot_dim: int,
        target_dim: int,
        target_grid: tuple[int, int],
        target_kind: str,
        leaves_ground: bool = False,
        hidden_dim: Count | None = None,
        layers: Count = 3,
        activation: Literal["relu", "leaky_relu"] = "relu",
        positions: Literal["learned", "linear"] | None = None,
        sample: Count | None = None,
        top_slots: Count | None = None,
    ) -> None:
        on_tokens = target_kind == "tokens"
        width = hidden_dim or (2048 if on_tokens else 64)
        super().__init__(target_grid, leaves_ground, width)
        self.sample, self.target = sample, slotkit.Target.named(target_kind)
        self.top_slots = top_slots
        learned = positions == "learned" if positions else on_tokens
        self.positions = (
            LearnedPositions(target_grid, slot_dim)
            if learned
            else LinearPositions(slot_dim, _POSITION_GAIN)
        )
        self.first = nn.Linear(slot_dim, width)
        self.hidden = nn.ModuleList(nn.Linear(width, width) for _ in range(layers - 1))
        self.activation = F.relu_ if activation == "relu" else F.leaky_relu_
        self.to_alpha = nn.Linear(width, 1, bias=False)
        self.to_target = nn.Linear(width, target_dim)

    def forward(self, grouping: slotkit.Grouping, features: slotkit.Features) -> slotkit.Decoding:
        slots, size = grouping.slots, features.target.shape[2:]
        is_sampled = self.training and self.sample and self.sample < size.numel()
        top = self.top_slots if self.top_slots and self.top_slots < slots.shape[1] else None
        if not (is_sampled or top):
            return super().forward(grouping, features)
        chosen: Tensor | slice = slice(None)
        if is_sampled:
            chosen = torch.randperm(size.numel(), device=slots.device)[: self.sample]
        codes = self.positions(size)[chosen]
        if top:
            ranked = _attention_at(grouping, size)[:, :, chosen].topk(top, dim=1)
            decode, widest = partial(self._decode_top, codes), top * len(codes) * self._width
            values, masks = in_chunks(decode, slots, *ranked, values=widest)
        else:
            values, masks = self._decode_at(ActiveSlots(slots, grouping.active, self.ground), codes)
        if not is_sampled:
            return _as_maps(values, masks, size)
        values, target = values.mT[:, :, None], features.target.flatten(2)[:, :, None, chosen]
        losses = {"reconstruction": self.target.loss(values, target)}
        return slotkit.Decoding(reconstruction=values, losses=losses)

    def _decode(self, active_slots: ActiveSlots, size: Sequence[int]) -> slotkit.Decoding:
        return _as_maps(*self._decode_at(active_slots, self.positions(size)), size)

    def _decode_at(self, active_slots: ActiveSlots, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Values `B N C` and masks `B K N` at the positions with these codes."""
        hidden, logits = self._hidden_and_logits(self.first(active_slots.vectors)[:, None], codes)
        masks = active_slots.masks(logits)
        return self._values(active_slots.mix(masks[..., None], hidden), masks), masks

    def _decode_top(
        self, codes: Tensor, slots: Tensor, attention: Tensor, indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The same, from the `B T N` attention and indices of each position's top slots."""
        first = self.first(slots)
        # A product with one-hot rows, since the gradient of a gather adds up in no fixed order.
        picks = indices[..., None] == torch.arange(slots.shape[1], device=slots.device)
        first = (picks.flatten(1, 2).to(first.dtype) @ first).unflatten(1, indices.shape[1:])
        hidden, logits = self._hidden_and_logits(first, codes)
        shares = compete(logits.where(attention >= 0, -torch.inf), 1, self.ground)[..., None]
        masks = (shares * picks).sum(dim=1).mT
        return self._values((shares.to(hidden.dtype) * hidden).sum(dim=1), masks), masks

    def _hidden_and_logits(self, first: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The last hidden layer and the mask's logit, from the slots' share of the first layer."""
        # W(slot + code) = W slot + W code: two small products, not one for each pair.
        hidden = first + F.linear(codes, self.first.weight)
        pairs = hidden.shape[:-1]
        hidden = self.activation(hidden.flatten(0, -2))
        for layer in self.hidden:
            hidden = self.activation(layer(hidden))
        return hidden.unflatten(0, pairs), self.to_alpha(hidden).view(pairs)

    def _values(self, mixed: Tensor, masks: Tensor) -> Tensor:
        """Mixing commutes with the last layer, which then runs once."""
        values = self.to_target(mixed)
        if self.ground:  # the background is zero, so take the bias out of its share
            values = values - (1 - masks.sum(dim=1))[..., None] * self.to_target.bias
        return values


def _attention_at(grouping: slotkit.Grouping, size: Sequence[int]) -> Tensor:
    """The grouper's masks at the target's positions, `B K N`, with -1 for inactive slots."""
    masks = grouping.masks.detach()
    if masks.shape[2:] != size:
        masks = F.interpolate(masks, tuple(size), mode="bilinear")
    masks = masks.flatten(2)
    return masks if grouping.active is None else masks.where(grouping.active[..., None], -1)


def _as_maps(values: Tensor, masks: Tensor, size: Sequence[int]) -> slotkit.Decoding:
    return slotkit.Decoding(reconstruction=to_map(values, size), masks=masks.unflatten(2, size))
