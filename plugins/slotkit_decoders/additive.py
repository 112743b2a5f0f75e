"""What additive decoders share: each active slot is decoded alone, and masks mix the results."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

import slotkit
from slotkit.layers import compete, in_chunks, is_recording


class ActiveSlots:
    """Gathers a batch's `A` active slots into one list, `A S`, and mixes their results by image.

    A compiled or CUDA-graph step needs fixed shapes. There every slot is decoded, and the inactive
    ones are masked out afterwards.
    """

    def __init__(self, slots: Tensor, active: Tensor | None, ground: bool) -> None:
        self._shape, self._active, self._ground = slots.shape[:2], active, ground
        self._rows = None if active is None or is_recording() else active.flatten().nonzero()[:, 0]
        self.vectors = self.listed(slots)

    def spread(self, values: Tensor) -> Tensor:
        """`A ...` as `B K ...`, with zeros for the slots that were skipped."""
        if self._rows is not None:
            blank = values.new_zeros(self._shape.numel(), *values.shape[1:])
            values = blank.index_copy(0, self._rows, values)
        return values.unflatten(0, self._shape)

    def masks(self, logits: Tensor) -> Tensor:
        """`B K ...` from `A ...` logits."""
        logits = self.spread(logits)
        if self._active is not None:
            active = self._active.view(*self._shape, *[1] * (logits.ndim - 2))
            logits = logits.where(active, -torch.inf)
        return compete(logits, 1, self._ground)

    def mix(self, masks: Tensor, values: Tensor) -> Tensor:
        """`B ...` from `B K ...` masks and the `A ...` values that they broadcast against."""
        weighted = self.listed(masks).to(values.dtype) * values
        if self._rows is None:
            return weighted.unflatten(0, self._shape).sum(dim=1)
        blank = weighted.new_zeros(self._shape[0], *weighted.shape[1:])
        return blank.index_add_(0, self._rows // self._shape[1], weighted)

    def compose(self, layers: Tensor, logits: Tensor) -> slotkit.Decoding:
        """The decoding of each slot's own `A C H W` picture, with `A H W` logits for its mask."""
        masks = self.masks(logits)
        mixed = self.mix(masks[:, :, None], layers)
        return slotkit.Decoding(reconstruction=mixed, masks=masks, layers=self.spread(layers))

    def listed(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1) if self._rows is None else values.flatten(0, 1)[self._rows]


class Additive(slotkit.Decoder):
    skips_inactive = True

    def __init__(self, size: tuple[int, int], ground: bool, width: int) -> None:
        """`width` is how many values its widest layer holds for each slot and position."""
        super().__init__()
        self.size, self.ground, self._width = size, ground, width

    def forward(self, grouping: slotkit.Grouping, features: slotkit.Features) -> slotkit.Decoding:
        return self._in_chunks(grouping.slots, grouping.active, features.target.shape[2:])

    def generate(self, slots: Tensor, active: Tensor | None = None) -> slotkit.Decoding:
        return self._in_chunks(slots, active, self.size)

    def _in_chunks(
        self, slots: Tensor, active: Tensor | None, size: Sequence[int]
    ) -> slotkit.Decoding:
        def decode(slots: Tensor, active: Tensor | None = None) -> list[Tensor]:
            found = self._decode(ActiveSlots(slots, active, self.ground), size)
            return [x for x in (found.reconstruction, found.masks, found.layers) if x is not None]

        given = [slots] if active is None else [slots, active]
        found = in_chunks(decode, *given, values=slots.shape[1] * size[0] * size[1] * self._width)
        return slotkit.Decoding(
            reconstruction=found[0], masks=found[1], layers=found[2] if found[2:] else None
        )

    @abstractmethod
    def _decode(self, active_slots: ActiveSlots, size: Sequence[int]) -> slotkit.Decoding: ...
